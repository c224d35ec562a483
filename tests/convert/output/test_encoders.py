import gguf
import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from convert.output.encoders import ENCODERS, magnitudes


def encode(name, values):
    return ENCODERS[name].encode(values, magnitudes(values))


def around_every_value_of(dtype, limit):
    """Each finite value of a 16-bit type, each midpoint between two, and their float neighbours."""
    with np.errstate(invalid="ignore"):
        exact = np.arange(1 << 15, dtype=np.uint16).view(dtype).astype(np.float64)
    exact = exact[np.isfinite(exact)]
    points = np.concatenate([exact, (exact[1:] + exact[:-1]) / 2]).astype(np.float32)
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    points = np.append(points, np.nextafter(np.float32(limit), 0))
    return np.concatenate([points, -points])


def test_f16_rounds_as_numpy_does():
    values = around_every_value_of(np.float16, ENCODERS["f16"].overflow)
    np.testing.assert_array_equal(encode("f16", values), values.astype(np.float16).view(np.uint16))


def test_bf16_rounds_as_ml_dtypes_does():
    values = around_every_value_of(ml_dtypes.bfloat16, ENCODERS["bf16"].overflow)
    expected = values.astype(ml_dtypes.bfloat16).view(np.uint16)
    np.testing.assert_array_equal(encode("bf16", values), expected)


WEIGHTS = st.one_of(
    st.integers(-254, 254).map(lambda n: n / 2),
    st.integers(-(2**23), 2**23).map(lambda n: n / 2**20),
)


@given(npst.arrays(np.float32, (3, 64), elements=WEIGHTS))
def test_q8_0_equals_ggml(values):
    expected = gguf.quantize(values, gguf.GGMLQuantizationType.Q8_0)
    np.testing.assert_array_equal(encode("q8_0", values).ravel(), expected.ravel())


def decoded(name, blocks, shape):
    return gguf.dequantize(blocks.reshape(*shape[:-1], -1), gguf.GGMLQuantizationType[name.upper()])


def as_ggml_rounds(name, values):
    return decoded(
        name, gguf.quantize(values, gguf.GGMLQuantizationType[name.upper()]), values.shape
    )


@pytest.mark.parametrize("name", ["q5_0", "q4_0"])
@given(values=npst.arrays(np.float32, (3, 64), elements=WEIGHTS))
def test_few_bits_are_at_least_as_close_as_ggmls(name, values):
    ours = decoded(name, encode(name, values), values.shape)
    f16_scale = np.linalg.norm(values) / 1024 + 1e-5  # rounding the scale costs either side this
    assert (
        np.linalg.norm(ours - values)
        <= np.linalg.norm(as_ggml_rounds(name, values) - values) + f16_scale
    )


@pytest.mark.parametrize("name", ["q5_0", "q4_0"])
def test_a_kernels_errors_cancel_over_its_taps(name):
    kernel = np.random.default_rng(0).standard_normal((20, 3, 3, 64), np.float32)
    ours = decoded(name, ENCODERS[name].encode_filter(kernel), kernel.shape)
    ours_flat, ggml_flat = (
        (k - kernel).sum(axis=(1, 2)) for k in (ours, as_ggml_rounds(name, kernel))
    )
    assert np.linalg.norm(ours_flat) < 0.5 * np.linalg.norm(ggml_flat)


def test_q8_0_of_subnormal_weights_is_zero():
    assert not encode("q8_0", np.full(32, 1e-42, np.float32)).any()
