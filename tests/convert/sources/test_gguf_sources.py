"""What a file says of itself, and converting it again."""

import getpass
import json
import shutil
import struct

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convert
from runtime_bridge import Model
from tests.support import cases, edm_files, old_files
from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import BRIDGE, CONVERT, refusal, succeeds
from tests.support.networks import metadata, tensors_in

CASE = "updown_class_cond"


@pytest.mark.parametrize("weight_type", ["f16", "bf16", "q8_0", "q4_0"])
def test_an_f32_file_gives_what_its_checkpoint_gives(tmp_path, converted, weight_type):
    succeeds(BRIDGE, "convert", converted(CASE), tmp_path / "a.gguf", "--type", weight_type)
    assert (tmp_path / "a.gguf").read_bytes() == converted(CASE, weight_type).read_bytes()


def test_without_a_type_the_tensors_stay_as_they_are(tmp_path, converted):
    convert.to_gguf(converted(CASE, "q4_0"), tmp_path / "a.gguf")
    assert (tmp_path / "a.gguf").read_bytes() == converted(CASE, "q4_0").read_bytes()
    summary = convert.to_gguf(converted(CASE, "q4_0"), tmp_path / "a.gguf", "f32")
    assert "its errors stay" in summary.notes[0]
    x = cases.reference(CASE)["x"]
    ours, expected = (
        Model(p, "cpu", precision="exact").forward(x, 9, 1)
        for p in (tmp_path / "a.gguf", converted(CASE, "q4_0"))
    )
    assert cases.relative_error(ours, expected) < 1e-5


@settings(max_examples=60)
@given(st.data())
def test_converting_again_never_hides_damage(tmp_path, converted, data):
    source = converted("digits16_diffusion", "q8_0")
    whole = bytearray(source.read_bytes())
    place = data.draw(st.integers(4, 22_000) | st.integers(4, len(whole) - 1))
    whole[place] ^= 1 << data.draw(st.integers(0, 7))
    (tmp_path / "bad.gguf").write_bytes(whole)
    try:
        convert.to_gguf(tmp_path / "bad.gguf", tmp_path / "a.gguf")
    except convert.ConvertError:
        return
    assert tensors_in(tmp_path / "a.gguf") == tensors_in(source)
    assert metadata(tmp_path / "a.gguf")["adm.checksums"] == metadata(source)["adm.checksums"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(
    ("name", "offset", "damage"),
    [
        (b"time.1.weight", -1, b"u"),
        (b"output.conv.weight", 4, struct.pack("<QQ", 3, 32)),  # two axes change places
        (b"input.bias", 12, b"\x01"),  # f16
    ],
)
def test_an_old_files_tensors_must_make_a_network(tmp_path, version, name, offset, damage):
    source = old_files.write(f"unet.{version}", tmp_path / "bad.gguf", "f32")
    whole = bytearray(source.read_bytes())
    place = whole.index(name) + len(name) + offset
    whole[place : place + len(damage)] = damage
    source.write_bytes(whole)
    with pytest.raises(convert.ConvertError, match=f"tensor '{name.decode()}' .*damaged"):
        convert.to_gguf(source, tmp_path / "a.gguf", "q8_0")
    assert not (tmp_path / "a.gguf").exists()


@pytest.mark.parametrize("kind", edm_files.KINDS)
def test_edms_networks_convert_again(tmp_path, kind):
    source = edm_files.save(tmp_path / "a.pkl", edm_files.weights(kind))
    convert.to_gguf(source, tmp_path / "a.gguf")
    convert.to_gguf(tmp_path / "a.gguf", tmp_path / "b.gguf")
    assert tensors_in(tmp_path / "b.gguf") == tensors_in(tmp_path / "a.gguf")


def test_a_gguf_source_takes_no_flags_and_is_never_replaced(tmp_path, converted):
    shutil.copy(converted(CASE), source := tmp_path / "a.gguf")
    assert "holds its settings" in refusal(
        CONVERT, source, tmp_path / "b.gguf", "--num_heads", 2, status=2
    )
    assert "the output is the input" in refusal(CONVERT, source, source, "--type", "q4_0")
    assert "adm info" in succeeds(CONVERT, source, "--list").stdout


def test_info_tells_where_a_model_came_from_and_no_local_path(tmp_path):
    (folder := tmp_path / "models--owner--digits/snapshots/abc123").mkdir(parents=True)
    (folder / "README.md").write_text("---\r\nlicense: cc-by-4.0\r\n---\r\n# Digits")
    source = shutil.copy(DIGITS, folder / "ema.pt")
    convert.to_gguf(source, target := tmp_path / "a.gguf", "q8_0", config=DIGITS_FLAGS)
    found = json.loads(succeeds(BRIDGE, "info", target, "--json").stdout)
    assert (
        found["texts"].items()
        >= {
            "general.name": "ema",
            "general.license": "cc-by-4.0",
            "general.source.url": "https://huggingface.co/owner/digits",
        }.items()
    )
    assert found["settings"]["noise_schedule"] == {"value": "cosine", "origin": DIGITS_FLAGS.name}
    assert (found["default_sampler"], found["height"]) == ("ddpm", 16)
    assert found["parameters"] == sum(
        int(np.prod(t.shape)) for t in convert.read_checkpoint(DIGITS).values()
    )
    said = succeeds(BRIDGE, "info", target).stdout
    assert "q8_0" in said
    assert not any(
        private in said for private in (str(tmp_path), str(cases.ROOT), getpass.getuser())
    )


def test_a_published_name_alone_brings_no_licence(tmp_path):
    source = shutil.copy(DIGITS, tmp_path / "64x64_diffusion.pt")
    convert.to_gguf(source, tmp_path / "a.gguf", config=DIGITS_FLAGS)
    assert not {"general.license", "general.source.url"} & metadata(tmp_path / "a.gguf").keys()
    source = edm_files.save(tmp_path / "edm-ffhq-64x64-uncond-vp.pkl", edm_files.weights("ddpm++"))
    convert.to_gguf(source, tmp_path / "a.gguf")
    assert metadata(tmp_path / "a.gguf")["general.license"] == "cc-by-nc-sa-4.0"


@pytest.mark.parametrize("name", ["upsampler", "classifier_spatial"])
def test_info_takes_any_kind(converted, name):
    assert name.partition("_")[0] in succeeds(BRIDGE, "info", converted(name)).stdout


def test_info_takes_a_file_of_raw_tensors_and_names_a_broken_one(tmp_path):
    convert.to_gguf(DIGITS, target := tmp_path / "a.gguf", raw=True)
    assert "no model of" in succeeds(BRIDGE, "info", target).stdout
    target.write_bytes(target.read_bytes()[:3000])
    assert "a.gguf: the GGUF file is truncated" in refusal(BRIDGE, "info", target)
