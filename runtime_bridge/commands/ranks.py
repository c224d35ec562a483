"""The processes that share a run under mpiexec. Without it there is one."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from convert import ConvertError
from convert.plumbing.terminal import say
from runtime_bridge.binding.records import default_threads, list_devices
from runtime_bridge.errors import BridgeError

Result = TypeVar("Result")

# Our own word, and what Open MPI, MPICH and its relatives, and Slurm's srun tell their processes.
_SIZE_VARIABLES = ("ADM_RANKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_WAY_ROUND = "or set ADM_RANKS=1 if this command is meant to run on its own"
# A launcher that hears of an abort drops the output that it has not yet passed on.
_SECONDS_TO_FORWARD_OUTPUT = 1


def _launched() -> int:
    sizes = {name: os.environ.get(name, "") for name in _SIZE_VARIABLES}
    # The shell of `srun --pty` is the task, and hands its count down to each command typed there.
    if "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid()):
        tasks = sizes.pop("SLURM_STEP_NUM_TASKS")
        if sizes["PMI_SIZE"] == tasks and "MPI_LOCALNRANKS" not in os.environ:  # no mpiexec since
            del sizes["PMI_SIZE"]
    return next((int(size) for size in sizes.values() if size.isdecimal()), 1)


def refuse_several_ranks() -> None:
    if _launched() > 1:
        raise BridgeError(
            f"only `sample` shares its work under mpiexec; run this command once, {_WAY_ROUND}"
        )


def _join_world() -> tuple[Any, Any]:
    """All ranks, and those on this machine."""
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise BridgeError(
            f"without mpi4py each of the {_launched()} ranks would do the same work; install it, "
            f"with `pip install mpi4py`, {_WAY_ROUND}"
        ) from error
    if MPI.COMM_WORLD.size != _launched():
        raise BridgeError(
            "the ranks do not see each other; launch them with the mpiexec of mpi4py's own MPI, "
            + _WAY_ROUND
        )
    return MPI.COMM_WORLD, MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)


class Ranks:
    def __init__(self) -> None:
        self._world: Any
        self._machine: Any
        self._world, self._machine = _join_world() if _launched() > 1 else (None, None)
        self.size: int = self._world.size if self._world else 1
        self.rank: int = self._world.rank if self._world else 0

    def own_device(self, device: str) -> str:
        """The ranks of a machine take its GPUs in turn."""
        if self._machine is None or device == "cpu" or ":" in device:
            return device
        names = [found.name for found in list_devices()]
        kind = names[0].partition(":")[0] if device == "auto" else device
        alike = [name for name in names if name.partition(":")[0] == kind] or [device]
        return str(alike[self._machine.rank % len(alike)])

    def own_threads(self) -> int | None:
        """An equal share of the cores that this rank has in common with others."""
        if self._machine is None:
            return None
        cores = (
            os.sched_getaffinity(0)
            if hasattr(os, "sched_getaffinity")
            else set(range(os.cpu_count() or 1))
        )
        sharers = sum(bool(cores & theirs) for theirs in self._machine.allgather(cores))
        return max(1, default_threads() // sharers)

    def from_first(self, action: Callable[[], Result]) -> Result:
        """What `action` gives on rank 0, which runs it once every rank has come this far."""
        if self._world is None:
            return action()
        self._world.barrier()
        result: Result = self._world.bcast(action() if self.rank == 0 else None)
        return result

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """A rank that just left would keep the others waiting for ever."""
        try:
            yield
        except BaseException as error:
            if self._world is not None:
                expected = isinstance(error, BridgeError | ConvertError)
                try:
                    say([f"error: {error}" if expected else f"rank {self.rank} stopped: {error!r}"])
                    time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
                finally:
                    self._world.Abort(status := getattr(error, "exit_status", 1))
                    os._exit(status)  # MPICH's Abort can return before the launcher acts
            raise
