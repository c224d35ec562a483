import zipfile
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import convert
from convert.containers import crc
from tests.support import torch_files as tf


@st.composite
def strided_views(draw):
    """A view as a file describes it, and the same view in NumPy."""
    shape = draw(npst.array_shapes(min_dims=0, max_dims=5, min_side=0, max_side=4))
    strides = [draw(st.sampled_from([0, 1, 2, 3, 7, 24, 30_000])) for _ in shape]
    offset = draw(st.integers(0, 9))
    length = offset + 1 + sum(max(n - 1, 0) * s for n, s in zip(shape, strides, strict=True))
    values = np.arange(length).astype(
        draw(st.sampled_from(["float32", "float64", "int16", "uint32"]))
    )
    expected = np.lib.stride_tricks.as_strided(
        values[offset:], shape, [s * values.itemsize for s in strides]
    )
    negated = values.dtype.kind == "f" and draw(st.booleans())
    return tf.view(tf.Storage(values), offset, shape, strides, neg=negated), np.asarray(
        -expected if negated else expected
    )


@given(strided_views(), st.data())
def test_views_and_their_slices_equal_numpy(tmp_path, pair, data):
    saved, expected = pair
    compression = data.draw(st.sampled_from([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED]))
    tensor = convert.read_checkpoint(tf.save(saved, tmp_path / "m.pt", compression=compression))[""]
    for _ in range(3):
        values = tensor.numpy()
        np.testing.assert_array_equal(values, expected, strict=True)
        assert values.flags.c_contiguous
        assert values.flags.writeable
        index = data.draw(npst.basic_indices(expected.shape, allow_newaxis=True))
        tensor, expected = tensor[index], np.asarray(expected[index])
        axis = data.draw(st.integers(-expected.ndim - 1, expected.ndim))
        assert tensor.squeeze().shape == expected.squeeze().shape
        assert tensor.unsqueeze(axis).squeeze(axis).shape == expected.shape
        tensor, expected = tensor.unsqueeze(axis), np.expand_dims(expected, axis)
        order = data.draw(st.permutations(range(expected.ndim)))
        tensor, expected = tensor.transpose(*order), expected.transpose(order)


@given(strided_views(), st.integers(1, 40))
def test_chunks_give_the_values_in_order(tmp_path, pair, elements):
    saved, expected = pair
    chunks = list(convert.read_checkpoint(tf.save(saved, tmp_path / "m.pt"))[""].chunks(elements))
    assert max(chunk.size for chunk in chunks) <= elements
    np.testing.assert_array_equal(
        np.concatenate([c.numpy().ravel() for c in chunks]), expected.ravel()
    )


@pytest.mark.parametrize(
    "misuse",
    [
        lambda t: t[2],
        lambda t: t[0, -4],
        lambda t: t[0, 0, 0],
        lambda t: t[..., ...],
        lambda t: t[::0],
        lambda t: t[1.0],
        lambda t: t[True],
        lambda t: t[[0, 1]],
        lambda t: t.squeeze(0),
        lambda t: t.squeeze(2),
        lambda t: t.unsqueeze(-4),
        lambda t: t.transpose(0, 0),
    ],
)
def test_a_bad_index_or_axis_is_an_error(tmp_path, misuse):
    tensor = convert.read_checkpoint(tf.save(tf.tensor(np.zeros((2, 3))), tmp_path / "m.pt"))[""]
    with pytest.raises(IndexError, match=r"has shape \(2, 3\)") as error:
        misuse(tensor)
    assert isinstance(error.value, convert.ConvertError)


def test_a_large_deflated_storage_is_read_in_any_order(tmp_path):
    values = np.arange(3_500_000, dtype=np.int32) // 64
    path = tf.save(tf.tensor(values), tmp_path / "m.pt", compression=zipfile.ZIP_DEFLATED)
    tensor = convert.read_checkpoint(path)[""]
    for start in (3_000_000, 10, 1_048_570, 1_100_000, 2_097_152, 3_400_000):
        np.testing.assert_array_equal(tensor[start:][:100_000].read(), values[start:][:100_000])
    np.testing.assert_array_equal(tensor.numpy(), values)


@given(st.binary(max_size=300), st.binary(max_size=5000))
def test_combined_crcs_equal_zlib(first, second):
    assert crc.combine(zlib.crc32(first), zlib.crc32(second), len(second)) == zlib.crc32(
        first + second
    )
