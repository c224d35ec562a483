"""Each way of getting ggml into a build. The slow tests compile ggml and libadm afresh."""

import json
import os
import re
import shlex
import shutil
import sys

import pytest

from tests.support.cases import DATA, ROOT
from tests.support.commands import BIN, BRIDGE, ENVIRONMENT, run, succeeds, through_pkg_config

TINY = DATA / "format_3/tiny.gguf"
REFERENCE = DATA / "format_1/tiny.npz"  # of the same model
UNOPTIMISED = ["-DCMAKE_BUILD_TYPE=Debug", "-DCMAKE_C_FLAGS_DEBUG=", "-DCMAKE_CXX_FLAGS_DEBUG="]
HOST = """
#include <adm.h>
#include <ggml-backend.h>
int main(int argc, char** argv) {
    adm_model* model = NULL;
    adm_sample_options options;
    float image[3 * 8 * 8];
    adm_sample_options_init(&options, sizeof options);
    options.steps = 2;
    return argc != 2 || !ggml_backend_reg_by_name("CPU") || adm_model_load(argv[1], NULL, &model) ||
           adm_sample(model, &options, image, 3 * 8 * 8);
}
"""
STATIC_USER = f"""
cmake_minimum_required(VERSION 3.21)
project(user C)
enable_testing()
find_package(adm 0.2 REQUIRED)
add_executable(draw "{ROOT}/examples/plain_c/main.c")
target_link_libraries(draw PRIVATE adm::adm)
add_test(NAME draw COMMAND draw "{TINY}")
adm_add_gguf(tiny SOURCE "{TINY}" REFERENCE "{REFERENCE}")
"""


@pytest.fixture(scope="module")
def ggml():
    cache = (BIN.parent / "CMakeCache.txt").read_text()
    return re.search(r"^ggml_SOURCE_DIR:STATIC=(.*)$", cache, re.MULTILINE)[1]


def parent(folder, before, after=""):
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.21)\nproject(parent C CXX)\n"
        f'{before}\nadd_subdirectory("{ROOT}" adm)\n{after}\n'
    )
    return folder


def configure(source, folder, *options):
    return run(["cmake", "-S", source, "-B", folder], *options)


def build(source, folder, *options):
    configured = configure(source, folder, *UNOPTIMISED, *options)
    assert configured.returncode == 0, configured.stderr
    succeeds(["cmake", "--build", folder, "--parallel", os.cpu_count()], timeout=1200)
    return " ".join((configured.stdout + configured.stderr).split())


def test_a_parent_with_no_build_type_gets_optimised_kernels_and_keeps_its_own_flags(tmp_path, ggml):
    options = [
        f"-DADM_GGML_DIR={ggml}",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        f"-DPython_EXECUTABLE={sys.executable}",
        "-DCMAKE_DISABLE_FIND_PACKAGE_adm=ON",
    ]
    assert configure(ROOT / "examples/plain_c", tmp_path, *options).returncode == 0
    commands = json.loads((tmp_path / "compile_commands.json").read_text())
    plain = [entry["file"] for entry in commands if " -O3 " not in entry["command"]]
    assert plain == [str(ROOT / "examples/plain_c/main.c")]


def test_an_old_ggml_of_a_parent_is_refused(tmp_path):
    old = "add_library(ggml STATIC IMPORTED)\nset_target_properties(ggml PROPERTIES VERSION 0.9.4)"
    assert "ggml is 0.9.4" in configure(parent(tmp_path, old), tmp_path / "build").stderr


def test_a_folder_that_is_not_ggml_is_refused(tmp_path):
    stderr = configure(ROOT, tmp_path, f"-DADM_GGML_DIR={DATA}").stderr
    assert "holds no include/ggml.h" in " ".join(stderr.split())


def check_static_install(built, folder):
    """Installed and then moved, it serves a project that knows only C, and a bare compiler."""
    prefix = folder / "static"
    succeeds(["cmake", "--install", built, "--prefix", folder / "first"])
    (folder / "first").rename(prefix)
    assert [path.name for path in prefix.rglob("libadm.*")] == ["libadm.a"]
    for other in prefix.rglob("libggml*"):  # a parent installs these, and they must not be needed
        other.unlink()
    (folder / "user").mkdir()
    (folder / "user/CMakeLists.txt").write_text(STATIC_USER)
    found = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DPython_EXECUTABLE={sys.executable}"]
    build(folder / "user", folder / "user/build", *found)
    tested = succeeds(["ctest", "--test-dir", folder / "user/build"])
    assert tested.stdout.count(" Passed ") == 2
    return through_pkg_config(prefix, folder)


@pytest.mark.slow
def test_a_parents_ggml_is_reused_by_a_shared_and_a_static_library(tmp_path, ggml):
    (tmp_path / "host.c").write_text(HOST)
    before = f'set(BUILD_SHARED_LIBS OFF)\nadd_subdirectory("{ggml}" ggml)\n'
    before += "if(NOT STATIC)\nunset(BUILD_SHARED_LIBS)\nunset(BUILD_SHARED_LIBS CACHE)\nendif()"
    host = "add_executable(host host.c)\ntarget_link_libraries(host PRIVATE adm::adm ggml)"
    source, built = parent(tmp_path, before, host), tmp_path / "build"
    for is_static in (False, True):  # the second build compiles only adm.cpp again
        assert "Using the parent project's ggml" in build(source, built, f"-DSTATIC={is_static}")
        assert any(built.rglob("libadm.a")) == is_static
        assert len(list(tmp_path.rglob("libggml-base.*"))) == 1
        succeeds([built / "host", TINY])
    succeeds([check_static_install(built, tmp_path), TINY])


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="asks glibc what it loads")
def test_an_installed_ggml_loads_no_module_from_the_working_directory(tmp_path, ggml):
    prefix, modules = tmp_path / "prefix", tmp_path / "prefix/modules"
    (tmp_path / "CMakeLists.txt").write_text(
        f'cmake_minimum_required(VERSION 3.21)\nproject(p C CXX)\nadd_subdirectory("{ggml}" ggml)\n'
    )
    as_modules = ["-DGGML_BACKEND_DL=ON", "-DGGML_NATIVE=OFF", f"-DGGML_BACKEND_DIR={modules}"]
    where = [f"-DCMAKE_INSTALL_PREFIX={prefix}", "-DCMAKE_INSTALL_RPATH=$ORIGIN"]
    build(tmp_path, tmp_path / "ggml", "-DBUILD_SHARED_LIBS=ON", *as_modules, *where)
    succeeds(["cmake", "--install", tmp_path / "ggml"])

    system = ["-DADM_SYSTEM_GGML=ON", f"-DCMAKE_PREFIX_PATH={prefix}"]
    log = build(ROOT, tmp_path / "adm", *system, "-DCMAKE_DISABLE_FIND_PACKAGE_PNG=ON")
    assert "adm-run is left out" in log
    succeeds(["cmake", "--install", tmp_path / "adm", "--prefix", tmp_path / "elsewhere"])

    (tmp_path / "libggml-cpu-planted.so").write_bytes((modules / "libggml-cpu.so").read_bytes())
    watching = {
        "ADM_LIBRARY": str(next(tmp_path.glob("elsewhere/*/libadm.so"))),
        "LD_DEBUG": "files",
    }
    verify = [*BRIDGE, "verify", TINY, REFERENCE]
    loaded = succeeds(verify, cwd=tmp_path, env=ENVIRONMENT | watching).stderr
    assert str(modules / "libggml-cpu.so") in loaded
    assert "planted" not in loaded

    build(ROOT, tmp_path / "adm", "-DBUILD_SHARED_LIBS=OFF")
    beside_ggml = ENVIRONMENT | {"LD_LIBRARY_PATH": str(next(prefix.glob("*/libggml.so")).parent)}
    succeeds([check_static_install(tmp_path / "adm", tmp_path), TINY], env=beside_ggml)


@pytest.mark.parametrize("name", ["ggml_dsv4_hc_post", "ggml_of_another_name"])
def test_a_ggml_without_the_folded_norms_operation_compiles(tmp_path, ggml, name):
    headers = shutil.copytree(f"{ggml}/include", tmp_path / "include")
    (headers / "ggml.h").write_text(
        (headers / "ggml.h").read_text().replace("ggml_dsv4_hc_post", name)
    )
    before = "add_library(ggml INTERFACE)\n"
    before += f"target_include_directories(ggml INTERFACE $<BUILD_INTERFACE:{headers}>)"
    options = ["-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", "-DCMAKE_UNITY_BUILD=OFF", *UNOPTIMISED]
    configured = configure(parent(tmp_path, before), tmp_path / "build", *options)
    assert ("lacks ggml_dsv4_hc_post" in configured.stdout) == (name != "ggml_dsv4_hc_post")
    commands = json.loads((tmp_path / "build/compile_commands.json").read_text())
    (found,) = (c for c in commands if c["file"].endswith("folded_norm.cpp"))
    succeeds(shlex.split(found["command"]), "-fsyntax-only", cwd=found["directory"])
