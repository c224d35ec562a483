"""Whole networks, against PyTorch's stored outputs or the portable kernels."""

import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convert
from runtime_bridge import Classifier, Model
from tests.support import cases, edm_files, synthetic
from tests.support.cases import PASS_TOLERANCE, relative_error
from tests.support.interpreter import Trial, distance
from tests.support.random_programs import networks

TOLERANCE = PASS_TOLERANCE["f16"]  # a real GPU is allowed five times as much
H100_MULTIPROCESSORS = "132"
CIFAR = "ddpm-cifar10-32"


@pytest.fixture(params=["sm_90a", pytest.param("sm_80", marks=pytest.mark.thorough)])
def gpu(request, monkeypatch):
    """The one that models open from now on. A network's pass is several times slower on sm_80."""
    monkeypatch.setenv("ADM_EMULATED_GPU", request.param)
    return request.param


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    path = tmp_path_factory.mktemp("cifar") / "a.gguf"
    convert.to_gguf(f"hf:{cases.case(CIFAR)['hub']}", path, "f16", measure=False)
    return path


def beside_portable(results, path):
    """Pairs of ours and the expected."""
    ours = results(Model(path, "cpu", 1, "cuda"))
    return zip(ours, results(Model(path, "cpu", 1, "portable")), strict=True)


def gradient_tolerance(name):
    """Random weights magnify the rounding of activations, which can also switch a ReLU. So those
    networks are held to what a real GPU is."""
    return 3 * (cases.GPU_TOLERANCE if "tensors" in cases.case(name) else TOLERANCE)


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("name", cases.LOCAL)
def test_a_reference(gpu, converted, name):
    data, path = cases.reference(name), converted(name, "f16")
    x, t = data["x"], data["t"]
    if cases.case(name)["kind"] == "classifier":
        classifier = Classifier(path, "cpu", 1, "cuda")
        assert relative_error(classifier.logits(x, t), data["logits"]) <= TOLERANCE
        gradient = classifier.gradient(x, t, data["y"])
        assert relative_error(gradient, data["gradient"]) <= gradient_tolerance(name)
    else:
        out = Model(path, "cpu", 1, "cuda").forward(x, t, data.get("y"), data.get("low_res"))
        assert relative_error(out, data["out"]) <= TOLERANCE


def test_the_kernels_pass_their_check_at_loading(gpu, converted):
    assert Model(converted("digits16_diffusion"), "cpu", 1, "auto").info.kernels == "cuda"


def test_trained_cifar_10(gpu, cifar, monkeypatch):
    """Its layers are split as they are on an H100."""
    monkeypatch.setenv("ADM_EMULATED_MULTIPROCESSORS", H100_MULTIPROCESSORS)
    data = cases.reference(CIFAR)
    out = Model(cifar, "cpu", 1, "cuda").forward(data["x"], data["t"])
    assert relative_error(out, data["out"]) <= TOLERANCE


@pytest.mark.thorough
def test_the_gradient_of_trained_cifar_10(gpu, cifar):
    x, t = (cases.reference(CIFAR)[key][:1] for key in "xt")
    [pair] = beside_portable(lambda model: [model.vjp(x, t, normal(x.shape))], cifar)
    assert relative_error(*pair) <= gradient_tolerance(CIFAR)


@pytest.mark.parametrize("kind", ["adm", "ddpm++"])
def test_an_edm_denoiser_and_its_gradient(gpu, tmp_path, kind):
    source = edm_files.save(tmp_path / "a.pkl", edm_files.weights(kind, 32))
    convert.to_gguf(source, path := tmp_path / "a.gguf", "f16")
    x, cotangent = normal((2, 3, 3, 8, 8))
    sigmas, labels = [0.02, 2, 80], [0, 3, 4]

    def results(model):
        return model.denoise(x, sigmas, labels), model.denoise_vjp(x, sigmas, cotangent, labels)

    denoised, gradient = beside_portable(results, path)
    for image in range(len(x)):  # their sizes differ by orders of magnitude
        assert relative_error(*(both[image] for both in denoised)) <= TOLERANCE
        assert relative_error(*(both[image] for both in gradient)) <= 3 * TOLERANCE


@pytest.mark.parametrize(
    "name", ["updown_class_cond", "conv_resample", "additive_non_square", "digits16_diffusion"]
)
def test_a_unets_gradient(gpu, converted, name):
    data = cases.reference(name)
    x, t, y = data["x"][..., :16, :12], data["t"], data.get("y")
    cotangent = normal(x.shape)

    def results(model):
        alone = model.vjp(x, t, cotangent, y)
        model.forward(-x, t, y)  # so that the next runs only the graph's second half
        return alone, model.vjp(-x, t, cotangent, y)

    for ours, expected in beside_portable(results, converted(name, "f16")):
        assert relative_error(ours, expected) <= gradient_tolerance(name)


def test_neither_the_order_nor_the_generation_changes_a_bit(converted, monkeypatch):
    """Both generations' tensor cores are emulated with one order of sums."""
    x, first_seed = normal((3, 3, 8, 12)), int(os.environ.get("ADM_EMULATED_SEED", "0"))
    results = []
    for seed, name in enumerate(["sm_80", "sm_90a"] * 2, first_seed):
        monkeypatch.setenv("ADM_EMULATED_GPU", name)
        monkeypatch.setenv("ADM_EMULATED_SEED", str(seed))
        model = Model(converted("digits16_diffusion", "f16"), "cpu", 1, "cuda")
        results.append((model.forward(x, 300), model.vjp(x, 300, x)))
    np.testing.assert_equal(results[1:], results[:-1])


@settings(max_examples=25)
@given(network=networks(for_cuda=True), batch=st.integers(1, 3))
def test_any_program(gpu, tmp_path, network, batch):
    path, trial = synthetic.write(network, tmp_path / "a.gguf"), Trial(network, batch)
    ours, stock = (trial.run(path, kernels=name, threads=1) for name in ("cuda", "portable"))
    assert distance(ours.out, stock.out) <= TOLERANCE
    switches = any(call.operation == "relu" for call in network.calls)
    bound = 3 * (cases.GPU_TOLERANCE if switches else TOLERANCE)
    assert distance(ours.gradient, stock.gradient) <= bound


def test_the_three_networks_of_a_latent_model(gpu, tmp_path):
    """The decoder has one head of 512 channels, as the published ones do."""
    coders = [synthetic.Coder("encoder"), synthetic.Coder("decoder", 512)]
    design = synthetic.Design(kind="inpainter", height=12, width=10, coders=coders, types=("F16",))
    x, condition, picture = normal((1, 3, 12, 10)), normal((1, 4, 12, 10)), normal((1, 3, 24, 20))

    def results(model):
        return model.forward(x, 2, condition=condition), model.encode(picture), model.decode(x)

    for ours, expected in beside_portable(results, synthetic.write(design, tmp_path / "a.gguf")):
        assert relative_error(ours, expected) <= TOLERANCE
