"""Files of formats 1 and 2, from the keys and shapes that their releases wrote."""

import functools
import itertools
import json
import struct
import zlib

import gguf
import numpy as np

from tests.support.cases import DATA, synthesized

RECORDED = DATA / "format_2" / "networks.npz"
TYPES = ("f32", "f16", "bf16", "q8_0", "q5_0", "q4_0")
_Value = gguf.GGUFValueType
_SCALARS = {int: _Value.UINT32, float: _Value.FLOAT32, bool: _Value.BOOL, str: _Value.STRING}


@functools.cache
def networks():
    """The keys and the tensors' shapes of each, by NAME.VERSION."""
    with np.load(RECORDED) as archive:
        return json.loads(archive["described"].item())


def _encoded(value):
    if isinstance(value, list):
        return b"".join(
            struct.pack("<d", v) if isinstance(v, float) else _encoded(v) for v in value
        )
    if isinstance(value, str):
        return value.encode() + b"\0"
    return struct.pack({int: "<I", float: "<f", bool: "?"}[type(value)], value)


def write(name, path, weight_type="mixed"):
    """Its weights are synthesized. Mixed ones take each type in turn."""
    keys, tensors = dict(networks()[name]["keys"]), {}
    types = itertools.cycle(TYPES if weight_type == "mixed" else [weight_type])
    for tensor, shape in networks()[name]["tensors"].items():
        kind = gguf.GGMLQuantizationType[next(types).upper() if shape[1:] else "F32"]
        if shape[-1] % gguf.GGML_QUANT_SIZES[kind][0]:
            kind = gguf.GGMLQuantizationType.F16
        tensors[tensor] = gguf.quantize(synthesized(tensor, shape, 0), kind), kind
    if keys["adm.format_version"] == 2:
        header = b"".join(_encoded(key) + _encoded(keys[key]) for key in sorted(keys))
        data = (tensors[tensor][0].tobytes() for tensor in sorted(tensors))
        keys["adm.checksums"] = [*map(zlib.crc32, [header, *data])]

    writer = gguf.GGUFWriter(path, "adm")
    for key, value in keys.items():
        if isinstance(value, list):
            item = (_SCALARS | {float: _Value.FLOAT64})[type(value[0])]
            writer.add_key_value(key, value, _Value.ARRAY, item)
        else:
            writer.add_key_value(key, value, _SCALARS[type(value)])
    for tensor, (values, kind) in tensors.items():
        writer.add_tensor(tensor, values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def results(network):
    """Of a Model or a Classifier: what RECORDED holds, as release 0.2.0 computed it."""
    info = network.info
    x = 3 * synthesized("x", (1, info.channels, info.height, info.width), 0)
    if info.kind == "classifier":
        return {"logits": network.logits(x, 7), "gradient": network.gradient(x, 7, 1)}
    y, low_res = 1 if info.class_count else None, x[..., ::2, ::2] if info.low_res_size else None
    return {
        "denoised": network.denoise(x, 0.8, y, low_res),
        "sample": network.sample(seed=3, steps=3, low_res=low_res),
    }
