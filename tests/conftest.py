import functools
import os
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import convert
from convert import measurement
from runtime_bridge import Classifier, Model
from tests.support import cases, torch_files
from tests.support.commands import BRIDGE, program

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _measuring_each_file_once():
    """Many tests convert the same model, and `adm check` takes a second to give the same report."""
    reports, check = {}, measurement._check

    def remembered(path, doubt):
        checker = measurement._BRIDGE, os.getenv("ADM_LIBRARY")
        key = hash(path.read_bytes()), tuple(doubt.measurable), doubt.may_be_weak, checker
        if key not in reports:
            reports[key] = check(path, doubt)
        return reports[key]

    with mock.patch.object(measurement, "_check", remembered):
        yield


@pytest.fixture(params=["python", "adm-run"])
def sampler_command(request):
    return [*BRIDGE, "sample"] if request.param == "python" else program("adm-run")


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """The checkpoint of a reference case, by the case's name."""
    folder = tmp_path_factory.mktemp("checkpoints")

    @functools.cache
    def path_of(name):
        if "checkpoint" in cases.case(name):
            return cases.ROOT / "models" / cases.case(name)["checkpoint"]
        return torch_files.save(torch_files.tensors(cases.weights(name)), folder / f"{name}.pt")

    return path_of


@pytest.fixture(scope="session")
def converted(tmp_path_factory, checkpoint):
    """The GGUF file of a reference case."""
    folder = tmp_path_factory.mktemp("converted")

    @functools.cache
    def path_of(name, weight_type="f32"):
        target = folder / f"{name}.{weight_type}.gguf"
        convert.to_gguf(
            checkpoint(name), target, weight_type, flags=cases.case(name)["flags"], measure=False
        )
        return target

    return path_of


@pytest.fixture(scope="module")
def model(converted):
    return Model(converted("digits16_diffusion"), "cpu")


@pytest.fixture(scope="module")
def guide(converted):
    return Classifier(converted("digits16_classifier"), "cpu")
