"""The installed package, through the example project."""

import os
import re
import shutil
import sys

import pytest

import convert
from runtime_bridge.library import library
from tests.support.cases import ROOT
from tests.support.commands import BIN, ENVIRONMENT, succeeds


def test_the_example_finds_the_package_converts_once_and_verifies(tmp_path):
    options = {"cwd": tmp_path, "env": {k: v for k, v in ENVIRONMENT.items() if k != "PYTHONPATH"}}
    succeeds(["cmake", "--install", BIN.parent, "--prefix", tmp_path / "prefix"], **options)
    for part in ("examples", "models", "tests/data/trained"):  # and no source to fall back on
        shutil.copytree(ROOT / part, tmp_path / part)
    configure = [
        "cmake",
        "-S",
        "examples/plain_c",
        "-B",
        "build",
        f"-DPython_EXECUTABLE={sys.executable}",
    ]
    succeeds(configure, f"-DCMAKE_PREFIX_PATH={tmp_path / 'prefix'}", **options)

    def converts():
        return "Converting digits.gguf" in succeeds(["cmake", "--build", "build"], **options).stdout

    assert (converts(), converts()) == (True, False)
    os.utime(tmp_path / "models/digits16_diffusion.pt")
    assert converts()
    lists = tmp_path / "examples/plain_c/CMakeLists.txt"
    lists.write_text(lists.read_text().replace("q8_0", "f16"))
    assert converts()
    assert succeeds(["ctest", "--test-dir", "build"], **options).stdout.count(" Passed ") == 2


@pytest.mark.skipif(sys.platform != "linux", reason="reads ELF")
def test_only_the_c_api_is_exported():
    exported = succeeds(["nm", "--dynamic", "--defined-only", BIN / "libadm.so"]).stdout.split()[
        2::3
    ]
    declared = re.findall(r"ADM_API [^(]*?(adm_\w+)\(", (ROOT / "cpp/include/adm.h").read_text())
    assert sorted(exported) == sorted(declared)


def test_every_part_has_one_version():
    assert library().adm_version().decode() == convert.__version__
    assert f'version = "{convert.__version__}"' in (ROOT / "pyproject.toml").read_text()
