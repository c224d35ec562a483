import gguf
import numpy as np
import pytest

import convert
from runtime_bridge import Model
from tests.support.cases import DIGITS, DIGITS_FLAGS, psnr


def types_of(tmp_path, file_type, **options):
    convert.to_gguf(DIGITS, tmp_path / "out.gguf", file_type, config=DIGITS_FLAGS, **options)
    return {t.name: t.tensor_type.name for t in gguf.GGUFReader(tmp_path / "out.gguf").tensors}


def test_sensitive_roles_get_more_bits(tmp_path):
    expected = {
        "middle.0.res.conv1.weight": "Q4_0",
        "middle.0.attn.qkv.weight": "Q5_0",
        "middle.0.res.time.weight": "Q8_0",
        "down.0.0.res.conv1.weight": "Q8_0",
        "up.0.0.res.skip.weight": "F16",
        "input.weight": "F32",
        "output.conv.weight": "F32",
        "middle.0.res.conv1.bias": "F32",
    }
    assert expected.items() <= types_of(tmp_path, "q4_0").items()


def test_the_last_matching_pattern_decides(tmp_path):
    types = types_of(tmp_path, "q4_0", tensor_types={"middle.*": "f16", "*.attn.*": "q8_0"})
    names = ["middle.0.res.conv1.weight", "middle.0.attn.qkv.weight", "middle.0.attn.qkv.bias"]
    assert [types[name] for name in names] == ["F16", "Q8_0", "F32"]


def test_a_pattern_that_matches_nothing_is_refused(tmp_path):
    with pytest.raises(convert.ConvertError, match=r"matches 'input_blocks\.\*'"):
        types_of(tmp_path, "q4_0", tensor_types={"input_blocks.*": "f16"})


@pytest.mark.parametrize(("file_type", "least"), [("q8_0", 45), ("q5_0", 36), ("q4_0", 36)])
def test_the_picture_is_kept(converted, file_type, least):
    exact, rounded = (
        Model(converted("digits16_diffusion", name), "cpu").sample(
            16, sampler="ddim", respacing="ddim20"
        )
        for name in ("f32", file_type)
    )
    assert np.median([psnr(a, b) for a, b in zip(exact, rounded, strict=True)]) >= least
