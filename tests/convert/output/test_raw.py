import json
import zlib

import gguf
import numpy as np
import pytest

import convert
from tests.support import torch_files as tf
from tests.support.cases import DATA
from tests.support.commands import program, succeeds
from tests.support.networks import convert_object, metadata

EXPECTED = {
    path.stem: json.loads(path.read_text()) for path in sorted((DATA / "kinds").glob("*.json"))
}
READABLE = [name for name, expected in EXPECTED.items() if expected.get("unsupported") == []]


def raw(folder, arrays, **options):
    summary = convert_object(folder, tf.tensors(arrays), flags="", raw=True, **options)
    return summary, gguf.GGUFReader(folder / "out.gguf").tensors


@pytest.mark.parametrize("kind", READABLE)
def test_every_value_arrives_and_ggml_opens_the_file(tmp_path, kind):
    convert.to_gguf(DATA / "kinds" / f"{kind}.pt", target := tmp_path / "out.gguf", "f32", raw=True)
    sources = [json.loads(text) for text in metadata(target)["raw.sources"]]
    stored = gguf.GGUFReader(target).tensors
    assert {source["name"] for source in sources} == set(EXPECTED[kind]["tensors"])
    for source, tensor in zip(sources, stored, strict=True):
        want = EXPECTED[kind]["tensors"][source["name"]]
        assert (source["dtype"], source["shape"]) == (want["dtype"], want["shape"])
        assert tensor.data.ravel().tolist() == want["values"]
    seen = succeeds(program("gguf-dump"), target).stdout.splitlines()
    assert seen == [f"{zlib.adler32(tensor.data.tobytes())} {tensor.name}" for tensor in stored]


def test_what_gguf_lacks_is_changed_by_rule_and_reported(tmp_path):
    long = "encoder." * 10
    arrays = {
        f"a{long}weight": np.ones(1, np.float32),
        f"b{long}weight": np.ones(1, np.float32),
        "five": np.ones((2, 3, 4, 5, 32), np.float32),
        "bytes": np.uint8([255]),
        "double": np.float64([[1e300]]),
    }
    summary, stored = raw(tmp_path, arrays, type="q8_0")
    assert [tensor.tensor_type.name for tensor in stored] == ["F32", "F32", "Q8_0", "I16", "F64"]
    assert stored[0].name != stored[1].name
    assert (len(stored[0].name), stored[0].name[-14:]) == (63, "encoder.weight")
    assert stored[2].shape.tolist() == [32, 5, 4, 6]
    assert [note.split()[0] for note in summary.notes] == ["renamed", "merged", "widened"]


def test_uint64_does_not_wrap(tmp_path):
    with pytest.raises(convert.ConvertError, match=r"'big' has values past 2\^63"):
        raw(tmp_path, {"big": np.uint64([2**63])})


def test_an_unreadable_tensor_is_not_dropped_but_can_be_left_out(tmp_path):
    with pytest.raises(convert.ConvertError, match="'coo' is sparse"):
        convert.to_gguf(DATA / "kinds/sparse.pt", tmp_path / "out.gguf", raw=True)
    assert (
        convert.to_gguf(
            DATA / "kinds/sparse.pt", tmp_path / "out.gguf", raw=True, key="weight"
        ).tensors
        == 1
    )


@pytest.mark.parametrize("file_type", ["f32", "f16", "bf16"])
def test_infinity_is_kept_only_on_request(tmp_path, file_type):
    mask = np.float32([[0, -np.inf, np.nan, 2]])
    with pytest.raises(convert.ConvertError, match="--allow-non-finite"):
        raw(tmp_path, {"mask": mask}, type=file_type)
    (tensor,) = raw(tmp_path, {"mask": mask}, type=file_type, allow_non_finite=True)[1]
    np.testing.assert_array_equal(gguf.dequantize(tensor.data, tensor.tensor_type), mask)


@pytest.mark.parametrize("shape", [(700, 960), (2, 300_032)])
@pytest.mark.parametrize("transposed", [False, True])
def test_a_tensor_of_many_pieces_is_quantised_as_a_whole_would_be(tmp_path, shape, transposed):
    values = np.random.default_rng(0).standard_normal(shape, np.float32)
    saved = (
        tf.view(tf.Storage(values.T.ravel()), 0, shape, [1, shape[0]])
        if transposed
        else tf.tensor(values)
    )
    convert_object(tmp_path, {"w": saved}, flags="", raw=True, type="q8_0")
    (tensor,) = gguf.GGUFReader(tmp_path / "out.gguf").tensors
    np.testing.assert_array_equal(tensor.data, gguf.quantize(values, tensor.tensor_type))
