"""Two real ranks. Needs mpi4py, and mpiexec, which the mpich package supplies."""

import os
import signal
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.commands import LONG_RUN, contents, run, start, succeeds, wait_until

MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-n", 2]
pytestmark = pytest.mark.skipif(
    not (find_spec("mpi4py") and MPIEXEC[0].exists()), reason="needs MPI"
)


def descendants(pid):
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):  # it has ended meanwhile
            children += map(int, path.read_text().split())
    return children + [below for child in children for below in descendants(child)]


def test_two_ranks_with_one_killed_equal_a_single_run(tmp_path, converted):
    model, target = converted("updown_class_cond"), tmp_path / "samples.npz"
    succeeds(LONG_RUN, model, "-o", tmp_path / "single.npz")
    command = [*MPIEXEC, *LONG_RUN, model, "-o", target, "--batch-size", 2]
    journal = tmp_path / "samples.npz.unfinished"
    with start(command) as launcher:
        wait_until(
            lambda: (journal / "0-2.npz").exists() and (journal / "2-4.npz").exists(), launcher
        )
        ranks = [pid for pid in descendants(launcher.pid) if not descendants(pid)]
        assert len(ranks) == 2
        os.kill(ranks[1], signal.SIGKILL)
        launcher.communicate()
    assert (launcher.returncode != 0, target.exists()) == (True, False)

    assert "carrying on after" in succeeds(command).stderr
    assert target.read_bytes() == (tmp_path / "single.npz").read_bytes()


def test_two_ranks_fill_the_gaps_of_a_folder(tmp_path, converted):
    model = converted("digits16_diffusion")
    succeeds(LONG_RUN, model, "-o", tmp_path)
    whole = contents(tmp_path)
    for path in tmp_path.glob("seed_*[147].png"):
        path.unlink()
    assert "after 28 of 40" in succeeds(MPIEXEC, *LONG_RUN, model, "-o", tmp_path).stderr
    assert contents(tmp_path) == whole


def test_a_refusal_on_one_rank_ends_them_all(tmp_path, converted):
    result = run(
        MPIEXEC, *LONG_RUN, converted("digits16_diffusion"), "-o", tmp_path / "missing/a.npz"
    )
    assert result.returncode != 0
    assert "cannot be written" in result.stderr


def unlike(first, second):
    return [MPIEXEC[0], "-n", 1, *first, ":", "-n", 1, *second]


@pytest.mark.parametrize(
    ("first", "second", "alone"),
    [
        (["--batch-size", 16], ["--batch-size", 4, "--threads", 1], []),
        ([], ["--kernels", "generic"], ["--kernels", "generic"]),  # as an older CPU would offer
    ],
)
def test_ranks_settle_what_they_can(tmp_path, converted, first, second, alone):
    command = [*LONG_RUN, converted("digits16_diffusion"), "-o"]
    succeeds(command, tmp_path / "one", *alone)
    succeeds(unlike([*command, tmp_path / "two", *first], [*command, tmp_path / "two", *second]))
    assert contents(tmp_path / "two") == contents(tmp_path / "one")


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        (["--seed", 99], 1, "another seed"),
        (["--steps", 7], 1, "another steps"),
        (["--kernels", "portable"], 1, "another kernels"),
        (["-o", "elsewhere"], 1, "the same folder"),
        (["--bogus"], 2, "--bogus"),
        (["--zoom", 2], 2, "--zoom is for viewing"),
    ],
)
def test_ranks_that_disagree_do_no_work(tmp_path, converted, words, status, cause):
    command = [*LONG_RUN, converted("digits16_diffusion"), "-o", "out", "--kernels", "generic"]
    result = run(unlike(command, [*command, *words]), cwd=tmp_path, timeout=60)
    assert (result.returncode, result.stderr.count("error: ")) == (status, 1)
    assert cause in result.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_rank_that_waits_for_another_hears_sigterm(tmp_path, converted):
    command = [*LONG_RUN, converted("digits16_diffusion"), "-o", tmp_path]
    with start(unlike(command, ["sleep", 100])) as launcher:

        def waiting():
            maps = {pid: Path(f"/proc/{pid}/maps").read_text() for pid in descendants(launcher.pid)}
            return [pid for pid, text in maps.items() if "mpi4py" in text]

        wait_until(waiting, launcher)
        (rank,) = waiting()
        os.kill(rank, signal.SIGTERM)
        try:
            wait_until(lambda: launcher.poll() is not None or rank not in waiting(), launcher)
        finally:
            launcher.terminate()
