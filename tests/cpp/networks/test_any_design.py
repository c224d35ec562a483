"""Every network that the format can describe runs, and our kernels agree with stock ggml on it."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_bridge import Classifier, Model
from tests.support import synthetic
from tests.support.cases import PASS_TOLERANCE, relative_error


def results(path, design, batch, **options):
    shape = (batch, design.image_channels, design.height, design.width)
    x, t = np.random.default_rng(0).standard_normal(shape), np.arange(batch)
    if design.kind == "classifier":
        classifier = Classifier(path, "cpu", **options)
        return classifier.logits(x, t), classifier.gradient(x, t, 1)
    model = Model(path, "cpu", **options)
    low_res = x[..., :1, :1] if design.kind == "upsampler" else None
    return (model.forward(x, t, design.labels - 1 if design.labels else None, low_res),)


@settings(max_examples=60)
@given(synthetic.designs(), st.integers(1, 3), st.integers(1, 3))
def test_the_tuned_kernels_agree_with_ggml(tmp_path, design, batch, threads):
    path = synthetic.write(design, tmp_path / "any.gguf")
    ours = results(path, design, batch, kernels="auto", threads=threads, precision="exact")
    stock = results(path, design, batch, kernels="portable", threads=1)
    for result, expected in zip(ours, stock, strict=True):
        if expected.any():
            assert relative_error(result, expected) < PASS_TOLERANCE["f32"]
        else:  # a norm of single values has no gradient
            assert np.abs(result).max() < 1e-5


@settings(max_examples=40)
@given(synthetic.designs(groups=[32]), st.integers(2, 20), st.integers(2, 5))
def test_integers_stay_close_and_depend_on_neither_batch_nor_threads(
    tmp_path, design, batch, threads
):
    path = synthetic.write(design, tmp_path / "any.gguf")
    many = results(path, design, batch, kernels="auto", threads=threads, precision="fast")
    one = results(path, design, 1, kernels="auto", threads=1, precision="fast")
    np.testing.assert_equal([result[:1] for result in many], list(one))
    exact = results(path, design, batch, kernels="auto", precision="exact")
    assert relative_error(many[0], exact[0]) < PASS_TOLERANCE["f16"]


@settings(max_examples=30)
@given(synthetic.designs(groups=[32]))
def test_format_1_is_translated_to_the_same_network(tmp_path, design):
    old, new = (synthetic.write(design, tmp_path / f"{v}.gguf", version=v) for v in (1, 2))
    np.testing.assert_equal(results(old, design, 1), results(new, design, 1))
