import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convert.containers.descriptor import TensorDescriptor, contiguous_strides
from convert.containers.storage import MemoryStorage
from convert.output import regrouping


class Counted(MemoryStorage):
    bytes_read = 0

    def read(self, start, length):
        self.bytes_read += length
        return super().read(start, length)


def described(values):
    strides, storage = contiguous_strides(values.shape), Counted(values.tobytes())
    big = values.dtype.byteorder == ">"
    return TensorDescriptor("w", "int32", values.shape, strides, storage=storage, big_endian=big)


def joined(tensor, folder, band):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(regrouping, "PIECE_ELEMENTS", band // 2)
        patch.setattr(regrouping, "BAND_ELEMENTS", band)
        pieces = list(regrouping.pieces_of(tensor, folder / "out.gguf"))
    assert max(piece.size for piece in pieces) <= band
    return np.concatenate([piece.read().ravel() for piece in pieces])


@settings(max_examples=300)
@given(
    st.lists(st.integers(1, 9), max_size=4), st.integers(2, 200), st.sampled_from("<>"), st.data()
)
def test_the_pieces_of_any_view_are_numpys_values(tmp_path, shape, band, endian, data):
    values = np.arange(np.prod(shape, dtype=int), dtype=f"{endian}i4").reshape(shape)
    order = data.draw(st.permutations(range(len(shape))))
    index = tuple(slice(None, None, data.draw(st.sampled_from([1, 1, 2, -1]))) for _ in shape)
    tensor = described(values)[index].transpose(*order)
    np.testing.assert_array_equal(
        joined(tensor, tmp_path, band), values[index].transpose(order).ravel()
    )


@pytest.mark.parametrize(("shape", "order"), [((300, 200), (1, 0)), ((2, 150, 200), (0, 2, 1))])
def test_a_transposed_tensor_is_read_once(tmp_path, shape, order):
    tensor = described(np.zeros(shape, np.int32)).transpose(*order)
    joined(tensor, tmp_path, 1000)
    assert tensor.storage.bytes_read == tensor.nbytes
    assert not any(tmp_path.iterdir())
