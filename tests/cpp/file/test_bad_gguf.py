import functools
import struct
import zlib

import gguf
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runtime_bridge import BridgeError, Classifier, Model
from runtime_bridge.binding.models import LoadedModel
from tests.support import synthetic
from tests.support.networks import metadata
from tests.support.synthetic import Call, Network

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


@pytest.fixture(scope="module")
def good(converted):
    return converted("digits16_diffusion", "f16")


@pytest.mark.parametrize(
    ("key", "field", "cause"),
    [
        ("general.architecture", ("llama",), "architecture is 'llama'"),
        ("adm.format_version", (4, Type.UINT32), "upgrade adm-gguf"),
        ("adm.checksums", None, "adm.checksums is missing"),
        ("adm.checksums", ([0], Type.ARRAY, Type.UINT32), "fails its checksum"),
        ("adm.diffusion.prediction", ("xstart", Type.STRING), "the header fails its checksum"),
        ("adm.diffusion.clip_denoised", (False, Type.BOOL), "the header fails its checksum"),
        ("adm.kind", None, "adm.kind is missing"),
        ("adm.kind", ("vae", Type.STRING), "unknown value"),
        ("adm.image.height", ("16", Type.STRING), "not of type u32"),
        ("adm.image.height", (15, Type.UINT32), "do not divide"),
        ("adm.image.channels", (4, Type.UINT32), "channels do not fit"),
        ("adm.image.range", ([1.0, -1.0], Type.ARRAY, Type.FLOAT64), "holds no range"),
        ("adm.image.range", ([1.0], Type.ARRAY, Type.FLOAT64), "holds no range"),
        ("adm.diffusion.timestep_scale", (float("nan"), Type.FLOAT32), "outside"),
        ("adm.diffusion.prediction", ("score", Type.STRING), "unknown value"),
        ("adm.diffusion.prediction", ("edm", Type.STRING), "does not fit the schedule"),
        ("adm.denoiser.operations", None, "adm.denoiser.operations is missing"),
        ("adm.denoiser.layers", (["a"], Type.ARRAY, Type.STRING), "differ in length"),
        ("adm.denoiser.numbers", ([1.0], Type.ARRAY, Type.FLOAT64), "differ in length"),
        ("adm.denoiser.operands", ([1], Type.ARRAY, Type.UINT32), "differ in length"),
        ("adm.denoiser.operands", ([1], Type.ARRAY, Type.INT32), "values of type u32"),
        ("adm.denoiser.frequencies", ([np.nan], Type.ARRAY, Type.FLOAT64), "out of range"),
        (
            "adm.diffusion.betas",
            ([0.5, 1.0], Type.ARRAY, Type.FLOAT64),
            "does not fit the schedule",
        ),
        ("adm.diffusion.betas", ([1.0, 0.5], Type.ARRAY, Type.FLOAT64), "between 0 and 1"),
        ("adm.diffusion.betas", ([1e-6] * 100_001, Type.ARRAY, Type.FLOAT64), "over 100000 steps"),
        ("adm.kind", ("x" * 10_000, Type.STRING), "value 'x{80}'"),
    ],
)
def test_a_bad_key(tmp_path, good, key, field, cause):
    with pytest.raises(BridgeError, match=f"bad.gguf: .*{cause}"):
        Model(rewritten(good, tmp_path / "bad.gguf", keys={key: field}))


IMAGE, TIME = Call("image", (), (3,)), Call("time", (), (1,))
LABEL, MEAN = Call("label", (), (3, 2), "label"), Call("mean", (1,))


def conv(*operands, outputs=3, geometry=(1, 1, 0), scale=1, layer="conv"):
    return Call("conv", operands, (outputs, *geometry, scale), layer)


def norm(*operands, groups=1, epsilon=1, silu=0):
    return Call("norm", operands, (groups, epsilon, silu), "norm")


def chain(*operations):
    return [Call(operation, (1 + i,)) for i, operation in enumerate(operations)]


# Each follows a first call that declares the image.
BAD_PROGRAMS = [
    ([Call("dense", (1,))], "unknown value 'dense'"),
    (chain(*["relu"] * 10_000), "over 10000 calls"),
    ([Call("relu", (1, 1))], "call 2 of the denoiser has an argument that"),
    ([Call("relu", (1,), (1,))], "has an argument that"),
    ([Call("relu", (1,), (), "relu")], "has an argument that"),
    ([Call("relu")], "lacks an operand"),
    ([Call("relu", (2,))], "lacks an operand"),
    ([Call("relu", (3,)), Call("relu", (1,))], "lacks an operand"),
    ([Call("relu", (2**32 - 1,))], "outside 0 to 10000"),
    ([Call("concat", (1,))], "lacks an operand"),
    ([IMAGE], "declares an input again"),
    ([TIME, TIME], "declares an input again"),
    ([LABEL, LABEL], "declares an input again"),
    ([Call("time", (), (4,))], "does not fit the frequencies"),
    ([LABEL._replace(numbers=(3, 0))], "holds 0, outside 1 to"),
    ([LABEL._replace(numbers=(3, 2**24 + 1))], "outside 1 to"),
    ([LABEL._replace(layer="")], "names no layer"),
    ([conv(1, layer="")], "names no layer"),
    ([conv(1), conv(2)], "uses the layer conv twice"),
    ([conv(1, outputs=0)], "holds 0, outside 1 to 65536"),
    ([conv(1, outputs=1e300)], "outside 1 to 65536"),
    ([conv(1, outputs=np.nan)], "holds nan"),
    ([conv(1, outputs=2.5)], "no whole number"),
    ([conv(1, geometry=(5, 1, 2))], "unknown size, stride or padding"),
    ([conv(1, geometry=(3, 1, 0))], "unknown size, stride or padding"),
    ([MEAN, conv(2, geometry=(3, 1, 1))], "of the wrong form"),
    ([conv(1, 1, scale=0)], "outside 0.001 to 1"),
    ([conv(1, 1, outputs=4)], "addend that does not fit"),
    ([conv(1, 1, geometry=(3, 2, 1))], "addend that does not fit"),
    ([MEAN, conv(1, 2)], "addend that does not fit"),
    ([LABEL, conv(1, 2, scale=0.5)], "addend that does not fit"),
    ([LABEL, conv(2, 1)], "addend that does not fit"),
    ([norm(1, groups=2)], "2 groups, which do not divide 3 channels"),
    ([norm(1, groups=0)], "holds 0, outside"),
    ([norm(1, epsilon=0)], "outside 1e-20 to 1"),
    ([norm(1, silu=2)], "outside 0 to 1"),
    ([LABEL, norm(1, 2)], "modulation that does not fit"),
    ([MEAN, conv(2, outputs=6), norm(1, 3)], "modulation that does not fit"),
    ([Call("attention", (1,), (2,))], "2 attention heads"),
    ([Call("attention", (1,), (0,))], "holds 0, outside"),
    ([MEAN, Call("attention", (2,), (1,))], "attention heads"),
    ([MEAN, Call("concat", (1, 2))], "joins values of different sizes"),
    ([Call("upsample", (1,)), Call("concat", (1, 2))], "joins values of different sizes"),
    ([Call("concat", (i, i)) for i in range(1, 100)], "call 16 .* over 65536 channels"),
    (chain("mean", "downsample"), "of the wrong form"),
    (chain("mean", "upsample"), "of the wrong form"),
    (chain("mean", "mean"), "of the wrong form"),
    (chain("first_token"), "of the wrong form"),
    (chain("tokens"), "names no layer"),
    ([MEAN, Call("tokens", (2,), (), "table")], "of the wrong form"),
    (chain("silu"), "takes only what comes of the time and the class"),
    (chain(*["downsample"] * 100), "call 13 .* over 2048 times another's"),
    (chain(*["upsample"] * 100), "call 13 .* over 2048 times another's"),
    (chain(*["upsample"] * 6, *["downsample"] * 12), "over 2048 times another's"),
    (chain(*["upsample"] * 11, *["downsample"] * 11), "height holds 8, outside 1 to 4"),
    (chain(*["downsample"] * 4, *["upsample"] * 4), "levels do not divide its image size"),
    ([conv(1), Call("relu", (1,))], "no use for call 2"),
    ([conv(1, outputs=4)], "channels do not fit"),
    (chain("upsample"), "channels do not fit"),
    (chain("mean"), "channels do not fit"),
    ([Call("tokens", (1,), (), "table")], "channels do not fit"),
    ([conv(1)], "conv.weight is missing"),
]


@pytest.mark.parametrize(("calls", "cause"), BAD_PROGRAMS, ids=[row[1] for row in BAD_PROGRAMS])
def test_a_bad_program(tmp_path, calls, cause):
    network = Network(height=8, width=8, calls=[IMAGE, *calls])
    with pytest.raises(BridgeError, match=f"bad.gguf: .*{cause}"):
        Model(synthetic.write(network, tmp_path / "bad.gguf"))


@pytest.mark.parametrize(
    ("calls", "cause"),
    [
        ([TIME], "does not look at the image"),
        ([IMAGE], "channels do not fit"),
        ([IMAGE, MEAN, LABEL, conv(2, 3)], "channels do not fit"),
        ([IMAGE, Call("tokens", (1,), (), "table"), Call("first_token", (2,))], "height holds 0"),
    ],
)
def test_a_bad_classifier(tmp_path, calls, cause):
    network = Network("classifier", height=0, width=0, calls=calls)
    with pytest.raises(BridgeError, match=f"bad.gguf: .*{cause}"):
        Classifier(synthetic.write(network, tmp_path / "bad.gguf"))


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
def test_infinite_weights_stop_a_run(tmp_path, kernels):
    def infinite(_name, shape, _kind):
        return np.full(shape, np.inf, np.float32)

    path = synthetic.write(synthetic.Design(), tmp_path / "bad.gguf", contents=infinite)
    model = Model(path, kernels=kernels)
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
