"""The processes that share a run under mpiexec. Without it there is one."""

import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from convert import ConvertError
from convert.plumbing.atomic import writing
from convert.plumbing.errors import UsageError
from convert.plumbing.terminal import say
from runtime_bridge.binding.records import cpu_kernels, default_threads, list_devices
from runtime_bridge.errors import BridgeError
from runtime_bridge.files.provenance import differences

Result = TypeVar("Result")

# What Open MPI, MPICH and its relatives, and Slurm's srun tell their processes.
_SIZE_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS")
_WAY_ROUND = "or set ADM_RANKS=1 if this command is meant to run on its own"
# A launcher that hears of an abort drops the output that it has not yet passed on.
_SECONDS_TO_FORWARD_OUTPUT = 1


def _size_in(*names: str) -> int:
    """The first count that these variables hold, or 0."""
    sizes = (os.environ.get(name, "") for name in names)
    return next((int(size) for size in sizes if size.isdecimal()), 0)


def _launched() -> int:
    names = list(_SIZE_VARIABLES)
    # The shell of `srun --pty` is the task, and hands its count down to each command typed there.
    if "SLURM_PTY_PORT" in os.environ and os.environ.get("SLURM_TASK_PID") != str(os.getpid()):
        tasks = _size_in(names.pop())
        if _size_in("PMI_SIZE") == tasks and "MPI_LOCALNRANKS" not in os.environ:
            names.remove("PMI_SIZE")  # no mpiexec since
    by_torchrun = _size_in("WORLD_SIZE") if "RANK" in os.environ else 0
    return _size_in("ADM_RANKS") or max(1, _size_in(*names), by_torchrun)


def refuse_several_ranks() -> None:
    if _launched() > 1:
        raise BridgeError(
            "only `sample` shares its work among the processes of mpiexec, and not for an "
            f"animation; run this command once, {_WAY_ROUND}"
        )


@cache
def _join_world() -> tuple[Any, Any]:
    """All ranks, and those on this machine."""
    # Starting MPI waits for every rank, and meanwhile no handler of Python's can run.
    handlers = {n: signal.signal(n, signal.SIG_DFL) for n in (signal.SIGINT, signal.SIGTERM)}
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise BridgeError(
            f"each of the {_launched()} processes would do the same work; install mpi4py, with "
            f"`pip install mpi4py`, and start them with mpiexec, {_WAY_ROUND}"
        ) from error
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if MPI.COMM_WORLD.size != _launched():
        raise BridgeError(
            f"the {_launched()} processes do not see each other, so each would do the same work; "
            f"start them with the mpiexec of mpi4py's own MPI, not with torchrun, {_WAY_ROUND}"
        )
    return MPI.COMM_WORLD, MPI.COMM_WORLD.Split_type(MPI.COMM_TYPE_SHARED)


class Ranks:
    """Every rank must call the same methods in the same order."""

    def __init__(self) -> None:
        self._world: Any
        self._machine: Any
        self._world, self._machine = _join_world() if _launched() > 1 else (None, None)
        self.size: int = self._world.size if self._world else 1
        self.rank: int = self._world.rank if self._world else 0

    def wait(self) -> None:
        """Until every rank has come this far. MPI's own waiting spins, and hears no signal."""
        arrival = self._world and self._world.Ibarrier()
        while arrival and not arrival.Test():
            time.sleep(0.002)

    def gathered(self, own: Result) -> list[Result]:
        self.wait()
        return self._world.allgather(own) if self._world else [own]

    def from_first(self, action: Callable[[], Result]) -> Result:
        """What `action` gives on rank 0, which runs it once every rank has come this far."""
        self.wait()
        return self.gathered([action()] if self.rank == 0 else [])[0][0]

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

    def common_kernels(self, device: str, asked: str | None) -> str | None:
        """The fastest that every rank can run and none has ruled out, if there are such."""
        named = asked or os.environ.get("ADM_KERNELS") or "auto"
        own = cpu_kernels() if named == "auto" and device == "cpu" else [named]
        offers = self.gathered(own)
        return next((name for name in offers[0] if all(name in o for o in offers)), asked)

    def agree(self, settings: Mapping[str, str]) -> None:
        """Refuse a run whose ranks would not make parts of one and the same."""
        first, *others = self.gathered(settings)
        for rank, theirs in enumerate(others, 1):
            if changed := differences(first, theirs):
                self._refuse(
                    f"rank {rank} has another {changed} than rank 0; give every rank the same "
                    "command, files and kind of device"
                )

    def require_shared(self, folder: Path) -> None:
        """Equal paths can lead to different places, as on each machine's own disk."""
        if self._world is None:
            return
        with ExitStack() as stack, writing(folder):

            def leave_mark() -> str:
                mark = tempfile.NamedTemporaryFile(prefix=".", suffix=".part", dir=folder)  # noqa: SIM115
                return Path(stack.enter_context(mark).name).name

            seen = self.gathered((folder / self.from_first(leave_mark)).exists())
        if not all(seen):
            self._refuse(
                f"{folder}: rank {seen.index(False)} does not see the same folder as rank 0; "
                "give every rank the same output, on a disk that they share"
            )

    def _refuse(self, message: str) -> None:
        """For what all ranks have found, so that it is said once."""
        if self.rank == 0:
            raise BridgeError(message)
        self.wait()  # until rank 0 ends the run

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """A rank that just left would keep the others waiting for ever."""
        try:
            yield
        except BaseException as error:
            if self._world is None:
                raise
            status = 2 if isinstance(error, UsageError) else getattr(error, "exit_status", 1)
            try:
                if isinstance(error, SystemExit):  # argparse has had its say
                    status = error.code
                elif isinstance(error, BridgeError | ConvertError):
                    say([f"error: {error}"])
                else:
                    say([f"rank {self.rank} stopped: {error!r}"])
                sys.stdout.flush()
                time.sleep(_SECONDS_TO_FORWARD_OUTPUT)
            finally:
                self._world.Abort(status)
                os._exit(status)  # MPICH's Abort can return before the launcher acts
