"""guided-diffusion's own outputs, through both implementations of the operations."""

import pytest

from runtime_bridge import Classifier, Model
from tests.support import cases
from tests.support.cases import PASS_TOLERANCE, SAMPLE_TOLERANCE, relative_error
from tests.support.devices import DEVICE, KERNELS, THREADS

RUNS = [(name, i) for name in cases.LOCAL for i in range(len(cases.case(name)["samples"]))]


@pytest.mark.parametrize("kernels", KERNELS)
@pytest.mark.parametrize("weight_type", PASS_TOLERANCE)
@pytest.mark.parametrize("name", cases.LOCAL)
def test_one_pass(converted, name, weight_type, kernels):
    data, path = cases.reference(name), converted(name, weight_type)
    tolerance = max(PASS_TOLERANCE[weight_type], 0 if DEVICE == "cpu" else cases.GPU_TOLERANCE)
    x, t = data["x"], data["t"]
    if cases.case(name)["kind"] == "classifier":
        classifier = Classifier(path, DEVICE, THREADS.get(kernels), kernels)
        assert relative_error(classifier.logits(x, t), data["logits"]) <= tolerance
        assert (
            relative_error(classifier.gradient(x, t, data["y"]), data["gradient"]) <= 3 * tolerance
        )
    else:
        out = Model(path, DEVICE, THREADS.get(kernels), kernels).forward(
            x, t, data.get("y"), data.get("low_res")
        )
        assert relative_error(out, data["out"]) <= tolerance


@pytest.mark.parametrize(("name", "index"), RUNS)
def test_a_sampling_run(converted, name, index):
    data, options = cases.reference(name), dict(cases.case(name)["samples"][index])
    if "classifier" in options:
        options["classifier"] = Classifier(converted("digits16_classifier"), "cpu")
    if "low_res" in data:
        options["low_res"] = data["low_res"][:1]
    images = Model(converted(name), "cpu").sample(**options)
    assert relative_error(images, data[f"sample_{index}"]) <= SAMPLE_TOLERANCE
