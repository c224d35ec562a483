"""Runs the command lines as a user would.

Starting Python takes longer than most of our commands do, so those run in the test's own process.
Any option but `cwd`, such as `env=ENVIRONMENT`, asks for a process of their own.
"""

import io
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import convert.cli
import runtime_bridge.cli
from tests.support.cases import ROOT

BIN = Path(os.environ.get("ADM_BIN", ROOT / "build" / "bin"))
_CACHE = tempfile.TemporaryDirectory()  # no test may write into the user's own
os.environ["ADM_CACHE_DIR"] = _CACHE.name
ENVIRONMENT = os.environ | {
    "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.getenv("PYTHONPATH")])),
    "PYTHONDONTWRITEBYTECODE": "",  # or each process would compile the packages again
    "OPENBLAS_NUM_THREADS": "1",  # starting more takes a third of the time of importing NumPy
}
CONVERT = [sys.executable, "-m", "convert"]
BRIDGE = [sys.executable, "-m", "runtime_bridge"]
RECORD = [*BRIDGE, "record"]
IN_PROCESS = [CONVERT, BRIDGE]
LONG_RUN = [*BRIDGE, "sample", "--device", "cpu", "--num-samples", 40, "--steps", 10]


def program(name):
    name += ".exe" * (sys.platform == "win32")
    if not (BIN / name).exists() and not os.environ.get("CI"):
        pytest.skip(f"{name} is not built")
    return [BIN / name]


def _run_here(words, cwd="."):
    main = {"convert": convert.cli.main, "runtime_bridge": runtime_bridge.cli.main}[words[2]]
    streams = [io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2)]
    with ExitStack() as stack:
        for name in {"SIGINT", "SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
            stack.callback(signal.signal, number := signal.Signals[name], signal.getsignal(number))
        stack.callback(os.chdir, os.getcwd())
        os.chdir(cwd)
        stack.enter_context(mock.patch.dict(os.environ, ENVIRONMENT, clear=True))
        stack.enter_context(mock.patch.object(sys, "argv", words[2:]))
        stack.enter_context(redirect_stdout(streams[0]))
        stack.enter_context(redirect_stderr(streams[1]))
        try:
            status = main(f"python -m {words[2]}")
        except SystemExit as leaving:  # argparse's
            status = leaving.code
    texts = (io.TextIOWrapper(io.BytesIO(s.buffer.getvalue()), "utf-8").read() for s in streams)
    return subprocess.CompletedProcess(words, status, *texts)


def run(command, *args, **options):
    words = [*map(str, command), *map(str, args)]
    if words[:3] in IN_PROCESS and options.keys() <= {"cwd"}:
        return _run_here(words, **options)
    options = {"env": ENVIRONMENT, "capture_output": True, "timeout": 300} | options
    options.setdefault("errors", "replace" if options.get("text", True) else None)
    return subprocess.run(words, check=False, **options)


def succeeds(command, *args, **options):
    result = run(command, *args, **options)
    assert result.returncode == 0, result.stderr
    return result


def refusal(command, *args, status=1, **options):
    """The message of a command that must fail cleanly."""
    result = run(command, *args, **options)
    assert result.returncode == status, result.stderr
    assert result.stderr.count("error: ") == 1, result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr


def start(command, *args, **options):
    words = [*map(str, command), *map(str, args)]
    # A shell's background job ignores Ctrl-C, and would hand that down.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(
            words, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True, **options
        )
    finally:
        signal.signal(signal.SIGINT, before)


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.005)


def through_pkg_config(prefix, folder):
    """The plain C example, built with only what pkg-config says of an installed libadm."""
    search = ENVIRONMENT | {"PKG_CONFIG_LIBDIR": str(next(prefix.rglob("adm.pc")).parent)}
    flags = shlex.split(succeeds(["pkg-config", "--cflags", "--libs", "adm"], env=search).stdout)
    succeeds(["cc", ROOT / "examples/plain_c/main.c", "-o", folder / "draw"], *flags)
    return folder / "draw"


def pixels_of(path):
    with Image.open(path) as image:
        return np.asarray(image)


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


def failures(model, reference):
    """The checks of `adm verify` that fail."""
    report = json.loads(run(BRIDGE, "verify", model, reference, "--json").stdout)
    assert len(report["checks"]) >= 4
    return [check["name"] for check in report["checks"] if not check["passed"]]


def restoring(model, task):
    return [*BRIDGE, task, model.path, "--steps", 3, "--device", "cpu"]
