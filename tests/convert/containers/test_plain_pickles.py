import pickle
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import convert
from tests.support import torch_files

VALUES = arrays.arrays(
    st.sampled_from(["f4", "f2", "i8"]), arrays.array_shapes(min_dims=0, min_side=0)
)


@given(st.dictionaries(st.text("abc", min_size=1), VALUES, min_size=1), st.integers(3, 5))
def test_every_tensor_comes_back(tmp_path, values, protocol):
    saved = {"before": b"other bytes, which stay", **torch_files.tensors(values)}
    found = convert.read_checkpoint(torch_files.save_plain(saved, tmp_path / "a.pkl", protocol))
    assert list(found) == list(values)
    for name, array in values.items():
        np.testing.assert_array_equal(found[name].numpy(), array, strict=True)


@given(st.data())
def test_damage_gives_only_our_errors(tmp_path, data):
    saved = torch_files.tensors({"a": np.ones(3), "b": np.ones((2, 2))})
    path = torch_files.save_plain(saved, tmp_path / "a.pkl")
    whole = bytearray(path.read_bytes())
    place = data.draw(st.integers(2, len(whole) - 1))
    path.write_bytes(whole[:place])
    with pytest.raises(convert.ConvertError, match="truncated"):
        convert.read_checkpoint(path)
    whole[place] = data.draw(st.integers(0, 255))
    path.write_bytes(whole)
    with suppress(convert.ConvertError):
        assert all(t.numpy().shape == t.shape for t in convert.read_checkpoint(path).values())


def test_no_storage_is_read_for_a_listing(tmp_path):
    path = torch_files.save_plain(torch_files.tensor(np.zeros(1 << 22)), tmp_path / "a.pkl")
    tracemalloc.start()
    (tensor,) = convert.read_checkpoint(path).values()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < tensor.nbytes / 16


def test_a_pickle_without_tensors_is_called_one(tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": np.ones(100)}))
    with pytest.raises(convert.ConvertError, match="plain pickle"):
        convert.read_checkpoint(tmp_path / "a.pkl")
