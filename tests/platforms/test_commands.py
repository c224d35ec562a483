"""What differs by system. scripts/test_windows.sh runs this under Wine."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from runtime_bridge import Model
from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import (
    BRIDGE,
    CONVERT,
    contents,
    pixels_of,
    refusal,
    start,
    succeeds,
    wait_until,
)

NAME = "Größe 模型 🙂"
IS_WINDOWS = sys.platform == "win32"


@pytest.fixture(autouse=True)
def _in_processes_of_their_own(monkeypatch):
    monkeypatch.setattr("tests.support.commands.IN_PROCESS", [])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("models") / NAME).mkdir()
    source = shutil.copy(DIGITS, folder / f"{NAME}.pt")
    succeeds(CONVERT, source, target := folder / f"{NAME}.gguf", "--config", DIGITS_FLAGS)
    return target


def test_the_tuned_kernels_give_pytorchs_numbers(model):
    succeeds(BRIDGE, "verify", model, DIGITS.with_suffix(".npz"))
    assert Model(model, "cpu").info.kernels not in ("portable", "generic")


def test_a_picture_of_ours_is_replaced_and_no_other_file(tmp_path, sampler_command, model):
    command = [*sampler_command, model, "--steps", 3, "-o", target := tmp_path / f"{NAME}.png"]
    succeeds(command)
    succeeds(command, "--seed", 1)
    expected = np.uint8((Model(model).sample(seed=1, steps=3)[0].clip(-1, 1) + 1) * 127.5)
    np.testing.assert_array_equal(pixels_of(target), expected.transpose(1, 2, 0))
    target.write_text("notes")
    assert "--overwrite" in refusal(command)
    assert contents(tmp_path) == {target.name: b"notes"}


def test_a_loaded_models_file_can_be_replaced(tmp_path, model):
    loaded = Model(target := Path(shutil.copy(model, tmp_path)))
    succeeds(CONVERT, DIGITS, target, "--config", DIGITS_FLAGS, "--type", "q8_0")
    assert (loaded.info.weight_type, Model(target).info.weight_type) == ("f16", "q8_0")


def test_ctrl_c_leaves_whole_files_from_which_a_run_carries_on(tmp_path, sampler_command, model):
    folder = tmp_path / NAME
    words = [*sampler_command, model, "-o", folder, "--steps", 4]
    # On Windows, Ctrl-C goes to every process of a console, so this one gets a console of its own.
    own_console = {"creationflags": subprocess.CREATE_NEW_CONSOLE} if IS_WINDOWS else {}
    process = start(words, "--num-samples", 99999, **own_console)
    wait_until((folder / "seed_000001.png").exists, process)
    if IS_WINDOWS:
        press = (
            "import ctypes; k = ctypes.windll.kernel32; k.FreeConsole(); "
            f"k.AttachConsole({process.pid}); k.SetConsoleCtrlHandler(None, 1); "
            "k.GenerateConsoleCtrlEvent(0, 0)"
        )
        succeeds([sys.executable, "-c", press])
    else:
        os.kill(process.pid, signal.SIGINT)
    assert "interrupted" in process.communicate(timeout=60)[1]
    assert process.returncode == 130
    assert all(pixels_of(path).shape == (16, 16, 3) for path in folder.iterdir())
    assert "carrying on after 2 of 2" in succeeds(words, "--num-samples", 2).stderr
