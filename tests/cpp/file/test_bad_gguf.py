import functools
import struct
import zlib

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_bridge import BridgeError, Model
from runtime_bridge.binding.models import LoadedModel
from tests.support import synthetic
from tests.support.networks import metadata

Type = gguf.GGUFValueType


def rewritten(source, target, keys=(), tensors=()):
    """A copy with keys (value, types...) and tensors replaced, or removed where they are None."""
    reader = gguf.GGUFReader(source)
    fields = {
        k: (f.contents(), *f.types) for k, f in reader.fields.items() if not k.startswith("GGUF.")
    }
    fields |= dict(keys)
    writer = gguf.GGUFWriter(target, fields.pop("general.architecture")[0])
    for key, field in fields.items():
        if field is not None:
            writer.add_key_value(key, *field)
    for name, values in (
        {tensor.name: tensor.data for tensor in reader.tensors} | dict(tensors)
    ).items():
        if values is not None:
            writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return target


@functools.cache
def tensors_of(path):
    return gguf.GGUFReader(path).tensors


@pytest.fixture
def format_1(tmp_path):
    """It has no checksums, so an edit reaches the checks behind them."""
    design = synthetic.Design(levels=(synthetic.Level(), synthetic.Level()))
    return synthetic.write(design, tmp_path / "old.gguf", version=1)


@pytest.fixture(scope="module")
def good(converted):
    return converted("digits16_diffusion", "f16")


@pytest.mark.parametrize(
    ("key", "field", "cause"),
    [
        ("general.architecture", ("llama",), "architecture is 'llama'"),
        ("adm.format_version", (3, Type.UINT32), "upgrade adm-gguf"),
        ("adm.checksums", None, "adm.checksums is missing"),
        ("adm.checksums", ([0], Type.ARRAY, Type.UINT32), "fails its checksum"),
        ("adm.diffusion.prediction", ("xstart", Type.STRING), "the header fails its checksum"),
        ("adm.diffusion.clip_denoised", (False, Type.BOOL), "the header fails its checksum"),
        ("adm.kind", None, "adm.kind is missing"),
        ("adm.kind", ("vae", Type.STRING), "unknown value"),
        ("adm.image.height", ("16", Type.STRING), "not of type u32"),
        ("adm.image.height", (15, Type.UINT32), "do not divide"),
        ("adm.image.channels", (4, Type.UINT32), "channels do not fit"),
        ("adm.unet.norm_epsilon", (float("nan"), Type.FLOAT32), "outside"),
        ("adm.diffusion.prediction", ("score", Type.STRING), "unknown value"),
        ("adm.diffusion.prediction", ("edm", Type.STRING), "does not fit the schedule"),
        ("adm.blocks.heads", ([1], Type.ARRAY, Type.UINT32), "differ in length"),
        ("adm.blocks.heads", ([1], Type.ARRAY, Type.INT32), "values of type u32"),
        ("adm.diffusion.betas", ([0.5, 1.0], Type.ARRAY, Type.FLOAT64), "between 0 and 1"),
        ("adm.diffusion.betas", ([1e-6] * 100_001, Type.ARRAY, Type.FLOAT64), "over 100000 steps"),
        ("adm.kind", ("x" * 10_000, Type.STRING), "value 'x{80}'"),
    ],
)
def test_a_bad_key(tmp_path, good, key, field, cause):
    with pytest.raises(BridgeError, match=f"bad.gguf: .*{cause}"):
        Model(rewritten(good, tmp_path / "bad.gguf", keys={key: field}))


@pytest.mark.parametrize(
    ("column", "block", "value", "cause"),
    [
        ("heads", "middle.0.attn", 3, "3 attention heads"),
        ("heads", "middle.0.attn", 0, "0 attention heads"),
        ("channels", "input", 48, "32 groups"),
        ("channels", "middle.0.attn", 32, "misplaced"),
        ("kind", "input", "residual", "misplaced"),
        ("kind", "input", "dense", "unknown value"),
        ("name", "middle.1.res", "middle.0.res", "misplaced"),
        ("name", "middle.1.res", "other", "is missing"),
        ("resize", "down.0.0.res", "up", "misplaced"),
        ("resize", "up.0.1.res", "down", "incomplete"),
        ("skip", "input", "none", "misplaced"),
        ("skip", "up.0.1.res", "none", "incomplete"),
    ],
)
def test_a_bad_block(tmp_path, good, column, block, value, cause):
    keys = metadata(good)
    values = keys[f"adm.blocks.{column}"]
    values[keys["adm.blocks.name"].index(block)] = value
    field = values, Type.ARRAY, Type.STRING if isinstance(value, str) else Type.UINT32
    with pytest.raises(BridgeError, match=f"bad.gguf: .*{cause}"):
        Model(rewritten(good, tmp_path / "bad.gguf", keys={f"adm.blocks.{column}": field}))


@pytest.mark.parametrize(
    ("key", "field", "cause"),
    [
        ("middle_heads", (3, Type.UINT32), "3 attention heads"),
        ("channels", ([32, 48], Type.ARRAY, Type.UINT32), "32 groups"),
        ("blocks", ([1], Type.ARRAY, Type.UINT32), "differ in length"),
        ("blocks", ([1, 2], Type.ARRAY, Type.UINT32), "is missing"),
        ("downsample", (["none", "none"], Type.ARRAY, Type.STRING), "misplaced"),
    ],
)
def test_a_bad_level_of_format_1(tmp_path, format_1, key, field, cause):
    with pytest.raises(BridgeError, match=f"bad.gguf: .*{cause}"):
        Model(rewritten(format_1, tmp_path / "bad.gguf", keys={f"adm.unet.{key}": field}))


@pytest.mark.parametrize("kernels", ["auto", "portable"])
@pytest.mark.parametrize(
    ("name", "values", "cause"),
    [
        ("input.bias", None, "is missing"),
        ("input.bias", np.zeros(31, np.float32), "is 31x1x1x1, not 32x1x1x1"),
        ("input.bias", np.zeros(32, np.float16), "not of type f32"),
        ("input.weight", np.zeros((32, 3, 3, 3), np.int32), "unsupported type i32"),
        ("extra", np.zeros(1, np.float32), "no use for the tensor extra"),
    ],
)
def test_a_bad_tensor(tmp_path, good, name, values, cause, kernels):
    with pytest.raises(BridgeError, match=cause):
        Model(rewritten(good, tmp_path / "bad.gguf", tensors={name: values}), kernels=kernels)


@pytest.mark.parametrize("kept", [4, 30, 5000, 100_000, -40])
def test_a_truncated_file_is_refused_without_noise(tmp_path, good, kept, capfd):
    (path := tmp_path / "cut.gguf").write_bytes(good.read_bytes()[:kept])
    with pytest.raises(BridgeError, match=r"cut\.gguf: .*truncated"):
        Model(path)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_infinite_weights_stop_a_run(tmp_path, format_1, kernels):
    damage = {"time.0.bias": np.full(8, np.inf, np.float32)}
    model = Model(rewritten(format_1, tmp_path / "bad.gguf", tensors=damage), kernels=kernels)
    with pytest.raises(BridgeError, match="NaN or infinity"):
        model.sample(steps=2)


@settings(max_examples=200)
@given(
    st.sampled_from(["digits16_diffusion", "digits16_classifier"]),
    st.sampled_from(["f32", "q8_0", "q4_0"]),
    st.sampled_from(["auto", "portable"]),
    st.randoms(),
)
def test_any_flipped_bit_of_a_tensor_is_noticed(tmp_path, converted, name, kind, kernels, random):
    data = bytearray(converted(name, kind).read_bytes())
    tensor = random.choice(tensors_of(converted(name, kind)))
    data[tensor.data_offset + random.randrange(tensor.n_bytes)] ^= 1 << random.randrange(8)
    (path := tmp_path / "flipped.gguf").write_bytes(data)
    with pytest.raises(BridgeError, match=rf"flipped\.gguf: the tensor {tensor.name} fails"):
        LoadedModel(path, "cpu", kernels=kernels)


def test_the_checksums_are_zlibs_and_other_keys_may_be_edited(tmp_path, good):
    tensors = sorted(tensors_of(good), key=lambda tensor: tensor.name)
    assert metadata(good)["adm.checksums"][1:] == [zlib.crc32(t.data) for t in tensors]
    named = rewritten(good, tmp_path / "named.gguf", {"general.name": ("digits", Type.STRING)})
    assert Model(named).info.checksum == Model(good).info.checksum


def test_too_many_tensors(tmp_path, good):
    extra = {f"extra.{i}": np.zeros(0, np.float32) for i in range(20_000)}
    with pytest.raises(BridgeError, match=r"bad\.gguf: .*past the limit of 20000"):
        Model(rewritten(good, tmp_path / "bad.gguf", tensors=extra))


def test_a_header_of_a_billion_texts_is_not_read(tmp_path):
    count, path = 1 << 30, tmp_path / "bad.gguf"
    with path.open("wb") as file:
        file.write(
            struct.pack("<4sIQQQcIIQ", b"GGUF", 3, 0, 1, 1, b"k", Type.ARRAY, Type.STRING, count)
        )
        file.truncate(file.tell() + 8 * count)
    with pytest.raises(BridgeError, match=r"bad\.gguf: .*past the limit of 32 MiB"):
        Model(path)
    path.unlink()


@settings(max_examples=300)
@given(
    st.one_of(st.integers(0, 1400), st.integers(9000, 16_000)), st.binary(min_size=1, max_size=3)
)
def test_a_mutated_header_is_the_same_model_or_is_refused_by_name(tmp_path, good, position, patch):
    data = bytearray(good.read_bytes())
    data[position : position + len(patch)] = patch
    (path := tmp_path / "mutated.gguf").write_bytes(data)
    try:
        holds = Model(path, "cpu", threads=1).info == Model(good, "cpu", threads=1).info
    except BridgeError as error:
        holds = str(error).startswith(str(path))
    assert holds
