"""Models in other processes, and commands in a cluster's shell."""

import pickle
import sys

import numpy as np
import pytest

from runtime_bridge import Classifier, Model
from tests.support.commands import ENVIRONMENT, refusal, succeeds

FORKING = """
import os, signal, sys, threading
from runtime_bridge import BridgeError, Model

busy, idle = Model(sys.argv[1], "cpu"), Model(sys.argv[1], "cpu")
started = threading.Event()
options = {"height": 1024, "width": 1024, "progress": lambda *_: started.set()}
threading.Thread(target=busy.sample, kwargs=options, daemon=True).start()
started.wait()  # the first pass has begun, and takes minutes
if os.fork() == 0:
    signal.alarm(60)
    try:
        busy.sample(steps=1)
    except BridgeError as error:
        print(error)
    busy.close()
    print(idle.sample(steps=1).shape, Model(sys.argv[1], "cpu").sample(steps=1).shape, flush=True)
    os._exit(0)
os._exit(os.wait()[1] != 0)
"""
SLURM_SHELL = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PTY_PORT": "40123", "SLURM_TASK_PID": "1"}


def test_a_fork_during_a_run_gives_an_error_for_that_model_alone(converted):
    lines = succeeds([sys.executable, "-c", FORKING], converted("digits16_diffusion")).stdout
    assert "forked; load it again" in lines
    assert lines.endswith("(1, 3, 16, 16) (1, 3, 16, 16)\n")


def test_a_model_pickles_as_its_path_and_options(tmp_path, converted, monkeypatch):
    path = converted("digits16_diffusion")
    monkeypatch.chdir(path.parent)
    originals = Model(path.name, "cpu", 3, "portable"), Classifier(converted("digits16_classifier"))
    monkeypatch.chdir(tmp_path)
    model, guide = pickle.loads(pickle.dumps(originals))
    assert (model.info, guide.info) == tuple(original.info for original in originals)
    np.testing.assert_array_equal(
        model.sample(steps=2, classifier=guide), originals[0].sample(steps=2, classifier=guide)
    )


@pytest.mark.parametrize(
    "variables", [SLURM_SHELL, SLURM_SHELL | {"PMI_SIZE": "4"}, {"PMI_SIZE": "4", "ADM_RANKS": "1"}]
)
def test_a_command_that_is_on_its_own_runs(tmp_path, converted, sampler_command, variables):
    options = [converted("digits16_diffusion"), "-o", tmp_path / "a.png", "--steps", 1]
    succeeds(sampler_command, *options, env=ENVIRONMENT | variables)
    assert (tmp_path / "a.png").exists()


def test_mpiexec_in_that_shell_still_counts(tmp_path, converted):
    variables = ENVIRONMENT | SLURM_SHELL | {"PMI_SIZE": "4", "MPI_LOCALNRANKS": "4"}
    command = [sys.executable, "-m", "runtime_bridge", "edit", "a.gguf", "a.png", "-o", "b.png"]
    assert "ADM_RANKS=1" in refusal(command, env=variables)
