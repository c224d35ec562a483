"""These run on the device that ADM_TEST_DEVICE names, and otherwise on the CPU."""

import numpy as np
import pytest

import convert
from runtime_bridge import BridgeError, Classifier, Model, list_devices
from tests.support import cases, edm_files, torch_files
from tests.support.cases import GPU_TOLERANCE, relative_error
from tests.support.commands import BRIDGE, succeeds
from tests.support.devices import DEVICE, KERNELS, THREADS

TOLERANCE = 1e-4 if DEVICE == "cpu" else GPU_TOLERANCE
PRECISION = "exact" if DEVICE == "cpu" else None


def test_auto_takes_the_first_device_that_is_listed(tmp_path, converted):
    names = [line.split("\t")[0] for line in succeeds(BRIDGE, "--list-devices").stdout.splitlines()]
    assert names == [device.name for device in list_devices()]
    assert names[-1] == "cpu"
    assert any(name.startswith(DEVICE) for name in names)
    report = succeeds(
        BRIDGE, "sample", converted("digits16_diffusion"), "-o", tmp_path / "a.png", "--steps", 1
    )
    assert f" s on {names[0]}" in report.stderr


def test_an_absent_device_is_never_replaced(converted):
    with pytest.raises(BridgeError, match=r"no vulkan:99 device, only .*cpu; .*-DGGML_VULKAN=ON"):
        Model(converted("digits16_diffusion"), "vulkan:99")


# The images are tiny, since the device may be a software one.
@pytest.mark.parametrize(
    ("name", "weight_type"),
    [
        ("updown_class_cond", "q4_0"),
        ("conv_resample", "bf16"),
        ("upsampler", "q5_0"),
        ("grey", "f32"),
    ],
)
def test_a_pass_equals_the_portable_cpus(converted, name, weight_type):
    data, path = cases.reference(name), converted(name, weight_type)
    inputs = data["x"][..., :16, :8], data["t"], data.get("y"), data.get("low_res")
    ours, expected = (
        Model(path, DEVICE, precision=PRECISION).forward(*inputs),
        Model(path, "cpu", 1, "portable").forward(*inputs),
    )
    assert relative_error(ours, expected) <= TOLERANCE


@pytest.mark.parametrize("kernels", [k for k in KERNELS if (DEVICE, k) != ("cpu", "portable")])
def test_a_guided_run_equals_the_portable_cpus(converted, kernels):
    """It starts below the noisiest step, whose estimate is the network's error times 20,000."""

    def images(device, kernels):
        options = device, THREADS.get(kernels), kernels, PRECISION
        guide = Classifier(converted("digits16_classifier", "f16"), *options)
        model = Model(converted("digits16_diffusion", "f16"), *options)
        assert model.info.device.startswith(device)
        return model.sample(
            respacing="ddim4", sampler="ddpm", labels=7, classifier=guide, classifier_scale=3
        )

    assert relative_error(images(DEVICE, kernels), images("cpu", "portable")) <= TOLERANCE


@pytest.mark.parametrize("kernels", KERNELS)
def test_an_overflow_on_the_device_is_an_error(tmp_path, kernels):
    """Each weight is finite, and so is the input."""
    weights = cases.weights("grey")
    for name in ("out.0.weight", "out.2.weight"):
        weights[name] = weights[name] * np.float32(1e25)
    source = torch_files.save(torch_files.tensors(weights), tmp_path / "a.pt")
    flags = cases.case("grey")["flags"]
    convert.to_gguf(source, tmp_path / "a.gguf", "f32", flags=flags, measure=False)
    model = Model(tmp_path / "a.gguf", DEVICE, THREADS.get(kernels), kernels)
    x = model.noise(height=8, width=8)
    for call in (
        lambda: model.forward(x, 5),
        lambda: model.denoise(x, 1),
        lambda: model.vjp(x, 5, x),
        lambda: model.sample(height=8, width=8),
    ):
        with pytest.raises(BridgeError, match=r"a\.gguf: the network gave NaN or infinity"):
            call()


def test_a_batch_too_large_for_the_device_suggests_a_smaller_one(converted):
    with pytest.raises(BridgeError, match="smaller batch"):
        Model(converted("digits16_diffusion"), DEVICE, kernels="portable").sample(
            4, height=2048, width=2048, batch_size=4
        )


@pytest.mark.parametrize("kind", ["adm", "ncsn++"])
def test_a_denoiser_and_its_gradient_are_the_cpus(tmp_path, kind):
    convert.to_gguf(
        edm_files.save(tmp_path / "a.pkl", edm_files.weights(kind, 32)), path := tmp_path / "a.gguf"
    )
    x, cotangent = np.random.default_rng(0).standard_normal((2, 2, 3, 8, 8))

    def results(model):
        model.denoise_vjp(-x, 1, cotangent, 0)  # so that the next two run as halves of one graph
        return model.denoise(x, 2, 3), model.denoise_vjp(x, 2, 1e-20 * cotangent, 3) * 1e20

    for ours, expected in zip(
        results(Model(path, DEVICE, precision=PRECISION)),
        results(Model(path, "cpu", 1, "portable")),
        strict=True,
    ):
        assert relative_error(ours, expected) < max(TOLERANCE, 3e-4)
