"""The installed package, through the example project."""

import os
import re
import shutil
import sys

import pytest

import convert
from runtime_bridge.binding.library import library
from tests.support.cases import DATA, DIGITS, DIGITS_FLAGS, ROOT
from tests.support.commands import BIN, ENVIRONMENT, program, refusal, succeeds, through_pkg_config


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed prefix")
    succeeds(["cmake", "--install", BIN.parent, "--prefix", folder])
    return folder


class Project:
    """A user's project, built where the checkout is not on Python's path."""

    def __init__(self, source, prefix, *options):
        self.folder = source / "build"
        self.environment = {k: v for k, v in ENVIRONMENT.items() if k != "PYTHONPATH"}
        found = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DPython_EXECUTABLE={sys.executable}"]
        succeeds(["cmake", "-S", source, "-B", self.folder], *found, *options, env=self.environment)

    def converts(self):
        built = succeeds(["cmake", "--build", self.folder], env=self.environment)
        return bool(re.search(r"Converting \w+\.gguf", built.stdout))

    def passed(self):
        tested = succeeds(["ctest", "--test-dir", self.folder], env=self.environment)
        return tested.stdout.count(" Passed ")


def test_the_example_finds_the_package_converts_once_and_verifies(tmp_path, prefix):
    for part in ("examples", "models", "tests/data/trained"):  # and no source to fall back on
        shutil.copytree(ROOT / part, tmp_path / part)
    project = Project(tmp_path / "examples/plain_c", prefix)
    assert (project.converts(), project.converts()) == (True, False)
    os.utime(tmp_path / "models/digits16_diffusion.pt")
    assert project.converts()
    lists = tmp_path / "examples/plain_c/CMakeLists.txt"
    lists.write_text(lists.read_text().replace("q8_0", "f16"))
    assert project.converts()
    assert project.passed() == 2


@pytest.mark.parametrize("generator", ["Unix Makefiles", "Ninja"])
def test_an_input_that_only_the_converter_knows_of(tmp_path, prefix, generator):
    flags = shutil.copy(DIGITS_FLAGS, tmp_path / "my model.flags")
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(user C)\nfind_package(adm 0.1 REQUIRED)\n"
        f'adm_add_gguf(digits SOURCE "{DIGITS}" FLAGS --config "{flags}")\n'
    )
    project = Project(tmp_path, prefix, "-G", generator)
    (project.folder / "convert.py").write_text("raise SystemExit('not ours')")
    assert (project.converts(), project.converts()) == (True, False)
    os.utime(flags)
    assert (project.converts(), project.converts()) == (True, False)


def test_a_python_without_the_dependencies_is_named():
    bare = [sys.executable, "-S", ROOT / "cmake/run_module.py", ROOT, "convert"]
    assert f"{sys.executable} lacks" in refusal(bare, "--version")


def test_the_installed_runner_finds_its_library(tmp_path, prefix):
    program("adm-run")
    succeeds([prefix / "bin/adm-run", DATA / "format_3/tiny.gguf", "-o", tmp_path / "a.png"])
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.skipif(not shutil.which("pkg-config"), reason="needs pkg-config")
def test_pkg_config_finds_the_library(tmp_path, prefix):
    folder = str(next(prefix.rglob("adm.pc")).parents[1])
    beside = ENVIRONMENT | {"LD_LIBRARY_PATH": folder, "DYLD_LIBRARY_PATH": folder}
    succeeds([through_pkg_config(prefix, tmp_path), DATA / "format_3/tiny.gguf"], env=beside)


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
