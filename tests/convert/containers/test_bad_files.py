import gzip
import pickle
import resource
import struct
import sys
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convert
from tests.support import torch_files as tf
from tests.support.cases import DATA
from tests.support.commands import CONVERT, refusal

VALUES = np.arange(100_000, dtype=np.float32)
SEEDS = [path.read_bytes() for path in sorted((DATA / "kinds").glob("*.pt"))]
PICKLES = []
for seed in sorted((DATA / "kinds").glob("*.pt")):
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(seed) as zipped:
        PICKLES += [zipped.read(name) for name in zipped.namelist() if name.endswith("data.pkl")]


def read_all(path):
    return [tensor.numpy() for tensor in convert.read_checkpoint(path).values()]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n", "Git LFS"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "HTML"),
        (b'{"error": "not found"}', "neither a checkpoint nor an index"),
        (b"GGUF\3\0\0\0", "a GGUF file, not a checkpoint"),
        (gzip.compress(b"x"), "gzip"),
        (pickle.dumps({"a": 1}), "plain pickle"),
        (bytes(600), "incomplete download"),
        (b"hello", "not a checkpoint"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_kinds_of_file_are_named(tmp_path, data, cause):
    (path := tmp_path / "m.pt").write_bytes(data)
    with pytest.raises(convert.ConvertError) as error:
        convert.read_checkpoint(path)
    assert error.value.path == path
    assert cause in error.value.message


@pytest.mark.parametrize("kept", [40, 150, -1000, -1])
@pytest.mark.parametrize("container", ["zip", "legacy", "safetensors"])
def test_an_incomplete_download(tmp_path, container, kept):
    path = tmp_path / "m.pt"
    if container == "safetensors":
        tf.save_safetensors({"w": VALUES}, path)
    else:
        (tf.save if container == "zip" else tf.save_legacy)({"w": tf.tensor(VALUES)}, path)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(convert.ConvertError, match="truncated"):
        convert.read_checkpoint(path)


@pytest.mark.parametrize("part", [slice(None), slice(10), slice(50_000, None)])
def test_a_crc_mismatch_shows_through_any_view(tmp_path, part):
    path = tf.save({"w": tf.tensor(VALUES)}, tmp_path / "m.pt")
    path.write_bytes(
        path.read_bytes().replace(np.float32(777).tobytes(), np.float32(778).tobytes())
    )
    tensor = convert.read_checkpoint(path)["w"]  # listing reads no data
    with pytest.raises(convert.ConvertError, match="data/0 fails its CRC"):
        tensor[part].numpy()


def test_a_missing_storage(tmp_path):
    path = tf.write_zip(tmp_path / "m.pt", {"data.pkl": tf.pickled(tf.tensor(VALUES))[0]})
    with pytest.raises(convert.ConvertError, match="data/0 is missing"):
        convert.read_checkpoint(path)


@pytest.mark.parametrize(
    ("offset", "shape", "strides"), [(1, [4], [1]), (0, [2, 2], [3, 1]), (4, [], [])]
)
def test_a_storage_too_short_for_its_view(tmp_path, offset, shape, strides):
    path = tf.save(
        {"w": tf.view(tf.Storage(VALUES[:4]), offset, shape, strides)}, tmp_path / "m.pt"
    )
    with pytest.raises(convert.ConvertError, match="'w' is too short"):
        convert.read_checkpoint(path)


def doubling(leaf, make):
    for _ in range(60):
        leaf = make(leaf)
    return leaf


def of_pickle(data):
    return lambda path: tf.write_zip(path, {"data.pkl": data()}, zipfile.ZIP_DEFLATED)


def colliding_keys():
    keys = (pickle.dumps(i * (2**61 - 1), 2)[2:-1] + b"N" for i in range(1, 60_000))
    return b"\x80\x02}(" + b"".join(keys) + b"u."


def deflated_zeros(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a/data.pkl", tf.pickled(tf.tensor(VALUES))[0])
        with archive.open("a/data/0", "w") as member:
            for _ in range(330):
                member.write(bytes(1 << 20))


BOMBS = {
    "memo index": of_pickle(lambda: b"\x80\x02Nr\xff\xff\xff\x7f."),
    "truncated": of_pickle(lambda: b"\x80\x04\x8e" + struct.pack("<Q", 1 << 40) + b"."),
    "hashing one": of_pickle(lambda: b"\x80\x02})" + b"\x85" * 1_000_000 + b"Ns."),
    "nesting of its": of_pickle(lambda: b"\x80\x02" + b"]" * 100_000 + b"a" * 99_999 + b"."),
    "hashing": of_pickle(lambda: b"\x80\x02})" + b"2\x86" * 60 + b"Ns."),
    "hashing its": of_pickle(colliding_keys),
    "opcodes": of_pickle(lambda: b"\x80\x04" + b"\x8f" * 5_000_000 + b"."),
    "arguments": of_pickle(
        lambda: b"\x80\x02ca\nb\nq\0(" + b"N" * 200_000 + b"tq\1" + b"h\0h\1R" * 100_000 + b"."
    ),
    "classes": of_pickle(lambda: b"".join(b"ca\n%d\n" % i for i in range(20_000)) + b"."),
    "size in bytes of its data.pkl": of_pickle(lambda: bytes(100_000_001)),
    "its tensors": lambda path: tf.save([tf.tensor(VALUES[:1])] * 70_001, path),
    "tensors|references": lambda path: tf.save(
        doubling(tf.tensor(VALUES[:1]), lambda x: [x, x]), path
    ),
    "expand": lambda path: tf.save(tf.view(tf.Storage(VALUES[:1]), 0, [10**6] * 2, [0, 0]), path),
    "bytes expand": deflated_zeros,
    "length of a tensor's name": lambda path: tf.save({"x" * 2000: tf.tensor(VALUES[:1])}, path),
    "header": lambda path: path.write_bytes(struct.pack("<Q", 1 << 35) + b"{}"),
}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the memory cap")
@pytest.mark.parametrize("limit", BOMBS)
def test_input_past_a_limit_is_refused_within_a_memory_cap(tmp_path, limit):
    BOMBS[limit](path := tmp_path / "m.pt")
    message = refusal(
        CONVERT, path, tmp_path / "out.gguf", "--raw",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9)),
    )  # fmt: skip
    assert any(words in message.replace(str(path), "") for words in limit.split("|")), message
    assert list(tmp_path.iterdir()) == [path]


@st.composite
def mutated(draw, originals):
    data = bytearray(originals[draw(st.integers(0, len(originals) - 1))])
    for _ in range(draw(st.integers(1, 4))):
        start, new = draw(st.integers(0, len(data) - 1)), draw(st.binary(min_size=1, max_size=4))
        data[start : start + draw(st.sampled_from([len(new), len(new), 0]))] = new
    return bytes(data)


def outcome(action):
    try:
        action()
    except convert.ConvertError as error:
        return str(error)
    return "read"


@settings(max_examples=500)
@given(mutated(SEEDS))
def test_a_mutated_file_is_read_or_refused_by_name(tmp_path, data):
    (path := tmp_path / "m.pt").write_bytes(data)
    assert outcome(lambda: read_all(path)).startswith(("read", str(path)))


@settings(max_examples=500)
@given(mutated(PICKLES))
def test_a_mutated_pickle_is_read_or_refused_by_name(tmp_path, data):
    storages = {f"data/{key}": bytes(2048) for key in range(12)}
    path = tf.write_zip(tmp_path / "m.pt", {"data.pkl": data, **storages})
    assert outcome(lambda: read_all(path)).startswith(("read", str(path)))
