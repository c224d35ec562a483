import json
import os
import zipfile

import numpy as np
import pytest

import convert
from tests.support import torch_files as tf
from tests.support.cases import DATA

KINDS = sorted((DATA / "kinds").glob("*.pt"))
ARRAYS = {"a": np.arange(6, dtype=np.float32).reshape(2, 3), "b": np.array([1, -2], np.int64)}


def assert_holds(path, arrays):
    tensors = convert.read_checkpoint(path)
    assert list(tensors) == list(arrays)
    for name, expected in arrays.items():
        np.testing.assert_array_equal(tensors[name].numpy(), expected, strict=True)


@pytest.mark.parametrize("path", KINDS, ids=lambda path: path.stem)
def test_files_that_pytorch_wrote(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    if "refused" in expected:
        with pytest.raises(convert.ConvertError) as refusal:
            convert.read_checkpoint(path)
        assert expected["refused"] in refusal.value.message
        return
    tensors = convert.read_checkpoint(path)
    assert set(tensors) == {*expected["tensors"], *expected["unsupported"]}
    for name, want in expected["tensors"].items():
        values = tensors[name].numpy()
        assert (tensors[name].dtype, list(values.shape)) == (want["dtype"], want["shape"])
        assert values.astype(np.float64).ravel().tolist() == list(map(float, want["values"]))
    for name in expected["unsupported"]:
        with pytest.raises(convert.ConvertError, match="only dense real tensors"):
            tensors[name].numpy()


@pytest.mark.parametrize("protocol", range(1, 6))
@pytest.mark.parametrize("save", [tf.save, tf.save_legacy])
def test_every_protocol_in_both_containers(tmp_path, save, protocol):
    assert_holds(save(tf.tensors(ARRAYS), tmp_path / "m.safetensors", protocol), ARRAYS)


@pytest.mark.parametrize("root", ["", "a/b/", "größe/", "windows\\"])
def test_any_root_folder(tmp_path, root):
    path = tf.save(
        tf.tensors(ARRAYS), tmp_path / "m.pt", root=root, compression=zipfile.ZIP_DEFLATED
    )
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/data.pkl", "resource fork")
    assert_holds(path, ARRAYS)


def test_safetensors_is_told_by_content(tmp_path):
    assert_holds(tf.save_safetensors(ARRAYS, tmp_path / "m.pt"), ARRAYS)


def test_descriptors_outlive_a_change_of_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tensors = convert.read_checkpoint(tf.save(tf.tensors(ARRAYS), "m.pt"))
    monkeypatch.chdir("/")
    np.testing.assert_array_equal(tensors["a"].numpy(), ARRAYS["a"])


def test_a_file_that_changes_is_refused(tmp_path):
    path = tf.save_legacy(tf.tensors(ARRAYS), tmp_path / "m.pt")
    tensors = convert.read_checkpoint(path)
    os.utime(path, (0, 0))
    with pytest.raises(convert.ConvertError, match="changed while being read"):
        tensors["a"].numpy()


def test_a_tensor_past_2_gib(tmp_path):
    count = 600_000_000
    header = json.dumps({"w": {"dtype": "F32", "shape": [count], "data_offsets": [0, 4 * count]}})
    with (path := tmp_path / "large.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        file.seek(4 * count - 8, os.SEEK_CUR)  # a hole, which takes no disk
        file.write(np.float32([1.5, -2]).tobytes())
    tensor = convert.read_checkpoint(path)["w"]
    assert tensor[-3:].numpy().tolist() == [0, 1.5, -2]
    assert tensor[::-200_000_000].numpy().tolist() == [-2, 0, 0]


def test_a_bare_pickle_gives_descriptors_without_data():
    data, _ = tf.pickled({"w": tf.tensor(np.zeros((2, 2), np.float32))}, protocol=4)
    (tensor,) = convert.parse_tensor_descriptors(data)
    assert (tensor.name, tensor.storage_key, tensor.shape) == ("w", "0", (2, 2))
    with pytest.raises(convert.ConvertError, match="without data"):
        tensor.numpy()


def write_shards(folder, names=("one.safetensors", "sub/two.bin")):
    (folder / "sub").mkdir(parents=True)
    tf.save_safetensors({"a": ARRAYS["a"]}, folder / "one.safetensors")
    tf.save({"b": tf.tensor(ARRAYS["b"])}, folder / "sub/two.bin")
    index = folder / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": dict(zip(ARRAYS, names, strict=True))}))
    return index


def test_shards_are_found_beside_their_index(tmp_path):
    index = write_shards(tmp_path)
    assert_holds(index, ARRAYS)
    assert convert.find_model_candidates(tmp_path) == [index]


def test_shards_in_a_hugging_face_cache(tmp_path):
    index = write_shards(snapshot := tmp_path / "snapshots" / "abc")
    (tmp_path / "blobs").mkdir()
    for number, path in enumerate([index, snapshot / "one.safetensors"]):
        path.rename(tmp_path / "blobs" / str(number))
        path.symlink_to(f"../../blobs/{number}")
    assert_holds(index, ARRAYS)


@pytest.mark.parametrize(
    "name", ["../outside.bin", "..\\outside.bin", "{}/outside.bin", "link.bin", ""]
)
def test_a_shard_outside_the_folder_is_refused(tmp_path, name):
    outside = tf.save({"b": tf.tensor(ARRAYS["b"])}, tmp_path / "outside.bin")
    index = write_shards(tmp_path / "model", ("one.safetensors", name.format(tmp_path)))
    (index.parent / "link.bin").symlink_to(outside)
    with pytest.raises(convert.ConvertError, match="outside the index's folder"):
        convert.read_checkpoint(index)


def test_a_shard_that_lacks_its_tensor_is_named(tmp_path):
    with pytest.raises(convert.ConvertError, match=r"one\.safetensors: the tensor 'b' is not here"):
        convert.read_checkpoint(write_shards(tmp_path, ["one.safetensors"] * 2))


def test_candidates_go_by_suffix_in_any_case(tmp_path):
    wanted = ["A.PT", "b.pth", "c.Ckpt", "d.bin", "run/e.safetensors"]
    for name in [*wanted, "notes.txt", "._A.PT", ".git/f.pt", "folder.pt/readme"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert convert.find_model_candidates(tmp_path) == [tmp_path / name for name in wanted]
