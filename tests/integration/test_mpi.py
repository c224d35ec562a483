"""Two real ranks. Needs mpi4py, and mpiexec, which the mpich package supplies."""

import os
import signal
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.integration.test_resume import SAMPLE
from tests.support.commands import contents, run, start, succeeds, wait_until

MPIEXEC = [Path(sys.executable).with_name("mpiexec"), "-n", 2]
pytestmark = pytest.mark.skipif(
    not (find_spec("mpi4py") and MPIEXEC[0].exists()), reason="needs MPI"
)


def descendants(pid):
    children = [
        int(child)
        for path in Path(f"/proc/{pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]
    return children + [below for child in children for below in descendants(child)]


def test_two_ranks_with_one_killed_equal_a_single_run(tmp_path, converted):
    model, target = converted("updown_class_cond"), tmp_path / "samples.npz"
    succeeds(SAMPLE, model, "-o", tmp_path / "single.npz")
    command = [*MPIEXEC, *SAMPLE, model, "-o", target, "--batch-size", 2]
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
    succeeds(SAMPLE, model, "-o", tmp_path)
    whole = contents(tmp_path)
    for path in tmp_path.glob("seed_*[147].png"):
        path.unlink()
    assert "after 28 of 40" in succeeds(MPIEXEC, *SAMPLE, model, "-o", tmp_path).stderr
    assert contents(tmp_path) == whole


def test_a_refusal_on_one_rank_ends_them_all(tmp_path, converted):
    result = run(
        MPIEXEC, *SAMPLE, converted("digits16_diffusion"), "-o", tmp_path / "missing/a.npz"
    )
    assert result.returncode != 0
    assert "cannot be written" in result.stderr
