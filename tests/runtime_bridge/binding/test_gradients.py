"""What a pullback shares and survives. tests/peers has its numbers beside PyTorch's."""

import shutil

import numpy as np
import pytest

from runtime_bridge import ArgumentError, Model
from tests.support.cases import relative_error
from tests.support.devices import THREADS

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((2, 3, 16, 12), np.float32)
COTANGENT = RANDOM.standard_normal((2, 6, 16, 12), np.float32)


@pytest.fixture(params=[None, "portable"])
def model(request, converted):
    return Model(
        converted("digits16_diffusion", "f16"), "cpu", THREADS.get(request.param), request.param
    )


def test_it_is_the_same_whatever_ran_before(model):
    out, alone = model.forward(X, 300), model.vjp(X, 300, COTANGENT)
    for before in ((X, 300), (X, 301), (-X, 300), (X[:1], 300)):
        model.forward(*before)
        for _ in range(2):
            np.testing.assert_array_equal(model.vjp(X, 300, COTANGENT), alone)
    np.testing.assert_array_equal(model.forward(X, 300), out)


def test_a_pass_and_its_pullback_compute_nothing_twice(converted):
    def ran():
        return {i for i, row in enumerate(model.profile()) if row.seconds > 0}

    model = Model(converted("digits16_diffusion"), "cpu")
    model.vjp(X, 1, COTANGENT)
    both = ran()
    model.forward(X, 300)
    forward = ran()
    model.vjp(X, 300, COTANGENT)
    assert forward
    assert ran() == both - forward


@pytest.mark.parametrize("size", [1e-36, 1e-12, 1e30])
def test_each_images_cotangent_may_have_any_size(model, size):
    sizes = np.float32([size, 1]).reshape(2, 1, 1, 1)
    assert (
        relative_error(model.vjp(X, 300, sizes * COTANGENT) / sizes, model.vjp(X, 300, COTANGENT))
        < 2e-3
    )
    assert not model.vjp(X, 300, 0 * COTANGENT).any()


def test_the_variance_may_be_left_out_and_nothing_else(model):
    padded = np.concatenate([COTANGENT[:, :3], np.zeros_like(X)], 1)
    assert relative_error(model.vjp(X, 5, COTANGENT[:, :3]), model.vjp(X, 5, padded)) < 1e-5
    for wrong in (COTANGENT[:1], COTANGENT[:, :4], COTANGENT[..., :8]):
        with pytest.raises(ArgumentError, match=r"\[2, 6, 16, 12\]"):
            model.vjp(X, 5, wrong)


def test_the_file_is_not_needed_again(tmp_path, model):
    shutil.copy(model.path, path := tmp_path / "a.gguf")
    others = [
        Model(source, "cpu", model.info.threads, model.info.kernels)
        for source in (path, path.read_bytes())
    ]
    path.write_bytes(b"")
    for other in others:
        np.testing.assert_array_equal(other.vjp(X, 5, COTANGENT), model.vjp(X, 5, COTANGENT))
