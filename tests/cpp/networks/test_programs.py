"""Every program that the format allows runs, and gives what docs/gguf-format.md says."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_bridge import BridgeError, Model
from tests.support.cases import GPU_TOLERANCE, PASS_TOLERANCE
from tests.support.devices import DEVICE, KERNELS
from tests.support.interpreter import Trial, distance
from tests.support.random_programs import networks
from tests.support.synthetic import LINEAR, Network, write

MOST_CALLS = 10_000


@settings(max_examples=200)
@given(networks(), st.integers(1, 3), st.integers(1, 3))
def test_the_tuned_kernels_agree_with_ggml_and_the_format(tmp_path, network, batch, threads):
    path, trial = write(network, tmp_path / "any.gguf"), Trial(network, batch)
    ours = trial.run(path, kernels="auto", threads=threads, precision="exact")
    stock = trial.run(path, kernels="portable", threads=1)
    assert max(map(distance, ours, stock)) < PASS_TOLERANCE["f32"]

    out, slope = trial.expected(direction := trial.normal(2))
    assert distance(ours.out, out) < PASS_TOLERANCE["f32"]
    size = max(np.linalg.norm(ours.gradient), 1e-2)  # about that of its product with `direction`
    error = abs(np.sum(ours.gradient * direction, dtype=float) - slope) / size
    assert error < PASS_TOLERANCE["f16"]  # to which quantised weights are rounded on the way back


@settings(max_examples=80)
@given(networks(), st.integers(2, 20), st.integers(2, 5))
def test_integers_stay_close_and_depend_on_neither_batch_nor_threads(
    tmp_path, network, batch, threads
):
    path, trial = write(network, tmp_path / "any.gguf"), Trial(network, batch)
    many = trial.run(path, kernels="auto", threads=threads, precision="fast")
    one = Trial(network, 1).run(path, kernels="auto", threads=1, precision="fast")
    np.testing.assert_equal([result[:1] for result in many], list(one))
    exact = trial.run(path, kernels="auto", threads=1, precision="exact")
    assert distance(many.out, exact.out) < PASS_TOLERANCE["f16"]


@pytest.mark.skipif(DEVICE == "cpu", reason="it needs a GPU")
@pytest.mark.parametrize("kernels", KERNELS)
@settings(max_examples=60)
@given(networks(for_cuda=True), st.integers(1, 3))
def test_a_gpu_agrees_with_the_cpu(tmp_path, kernels, network, batch):
    path, trial = write(network, tmp_path / "any.gguf"), Trial(network, batch)
    ours, stock = trial.run(path, DEVICE, kernels=kernels), trial.run(path, kernels="portable")
    assert distance(ours.out, stock.out) < GPU_TOLERANCE
    assert distance(ours.gradient, stock.gradient) < 3 * GPU_TOLERANCE


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_a_program_that_only_declares_the_image(tmp_path, kernels):
    (network := Network()).image()
    trial = Trial(network, 2)
    results = trial.run(write(network, tmp_path / "a.gguf"), kernels=kernels)
    np.testing.assert_equal(tuple(results), (trial.x, trial.cotangent))


def test_the_most_calls_of_the_operation_with_the_most_nodes(tmp_path):
    """Its gains are 0, and so is all that it gives."""
    network = Network(image_channels=8)
    x, modulation = network.image(), network.time(16)
    while len(network.calls) < MOST_CALLS:
        x = network.norm(x, 1, modulation=modulation)
    model = Model(write(network, tmp_path / "a.gguf", hollow=True), "cpu", 1, "portable")
    assert not model.vjp(ones := np.ones((1, 8, 2, 2)), 0, ones).any()


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_more_gaps_than_ggmls_allocator_can_track_are_an_error(tmp_path, kernels):
    network = Network(image_channels=8)
    x = network.image()
    waiting = [network.conv(x, 8, LINEAR) for _ in range(600)]
    for addend in waiting[::2] + waiting[1::2]:
        x = network.conv(x, 8, LINEAR, addend)
    model = Model(write(network, tmp_path / "a.gguf", hollow=True), "cpu", 1, kernels)
    with pytest.raises(BridgeError, match="more values at once than ggml can place"):
        model.forward(np.ones((1, 8, 2, 2)), 0)


def test_a_program_that_doubles_the_size_takes_smaller_images(tmp_path):
    network = Network()
    network.add("downsample", 3, [network.add("upsample", 3, [network.image()])])
    model = Model(write(network, tmp_path / "a.gguf"), "cpu")
    with pytest.raises(BridgeError, match="up to 4096"):
        model.forward(np.ones((1, 3, 1, 4097)), 0)
