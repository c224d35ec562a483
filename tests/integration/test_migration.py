"""Files of formats 1 and 2 give the images that release 0.2.0 gave, by every way in."""

import json
import pickle
import shutil
from ctypes import CDLL, byref, c_char_p, c_void_p

import numpy as np
import pytest

import convert
from runtime_bridge import BridgeError, Classifier, Model
from runtime_bridge.binding.library import library
from tests.support import old_files
from tests.support.cases import DATA, PASS_TOLERANCE, SAMPLE_TOLERANCE, relative_error
from tests.support.commands import BRIDGE, ENVIRONMENT, pixels_of, program, refusal, succeeds
from tests.support.networks import metadata, tensors_in

RELEASED = [DATA / f"format_{version}/tiny.gguf" for version in (1, 2)]
OPTIONS = ["--num-samples", 4, "--steps", 5, "--precision", "exact", "--device", "cpu"]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ADM_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(ENVIRONMENT, "ADM_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def sample_of(source):
    return Model(source, "cpu").sample(steps=2)


@pytest.mark.parametrize(
    ("name", "weight_type"),
    [
        *((name, "mixed") for name in old_files.networks()),
        *((f"conditional.{version}", type) for version in (1, 2) for type in old_files.TYPES),
    ],
)
def test_each_kind_and_type_computes_what_it_did(tmp_path, name, weight_type):
    old = old_files.write(name, tmp_path / "old.gguf", weight_type)
    convert.to_gguf(old, new := tmp_path / "new.gguf")
    assert tensors_in(new) == tensors_in(old)
    load = Classifier if name.startswith("classifier") else Model
    sources = (new, old, old.read_bytes()) if weight_type == "mixed" else (old,)
    first, *others = (old_files.results(load(s, "cpu", precision="exact")) for s in sources)
    with np.load(old_files.RECORDED) as recorded:
        for part, ours in first.items():
            tolerance = SAMPLE_TOLERANCE if part == "sample" else PASS_TOLERANCE["f32"]
            assert relative_error(ours, recorded[f"{name}.{weight_type}.{part}"]) < tolerance
    for other in others:
        np.testing.assert_equal(other, first)


def test_the_commands_draw_the_picture_of_the_release(tmp_path):
    """It is a diffusers model, whose old file goes on truncating."""
    old, new = RELEASED[1], tmp_path / "new.gguf"
    succeeds(BRIDGE, "convert", old, new)
    assert metadata(new)["adm.format_version"] == 3
    assert convert.describe_gguf(new).settings == convert.describe_gguf(old).settings
    succeeds(BRIDGE, "sample", old, "-o", tmp_path / "a.png", *OPTIONS)
    succeeds(program("adm-run"), new, "-o", tmp_path / "b.png", *OPTIONS)
    ours, expected = pixels_of(tmp_path / "a.png"), pixels_of(old.with_suffix(".png"))
    np.testing.assert_array_equal(pixels_of(tmp_path / "b.png"), ours)
    assert abs(ours.astype(int) - expected).mean() < 0.02  # another CPU may tip a few


def test_the_other_commands_take_old_files(tmp_path):
    succeeds(BRIDGE, "verify", RELEASED[0], DATA / "format_1/tiny.npz")
    assert json.loads(succeeds(BRIDGE, "info", RELEASED[1], "--json").stdout)["height"] == 8
    guide = old_files.write("classifier_attention.1", tmp_path / "guide.gguf")
    model = old_files.write("unet.2", tmp_path / "model.gguf")
    options = {"classifier": Classifier(guide, "cpu"), "labels": 2, "steps": 3}
    words = ["--classifier", guide, "--class", 2, "--steps", 3, "--device", "cpu"]
    succeeds(BRIDGE, "sample", model, "-o", tmp_path / "a.png", *words)
    expected = (Model(model, "cpu").sample(**options)[0].transpose(1, 2, 0) + 1) * 127.5
    np.testing.assert_allclose(pixels_of(tmp_path / "a.png"), expected.clip(0, 255), atol=1)


def test_a_file_is_migrated_once_and_left_as_it_is(tmp_path, cache):
    shutil.copy(RELEASED[1], old := tmp_path / "old.gguf")
    model = Model(old, "cpu")
    (entry,) = cache.rglob("*.gguf")
    made = entry.stat().st_ino, entry.stat().st_mtime_ns
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).sample(steps=2), sample_of(old))
    assert (entry.stat().st_ino, entry.stat().st_mtime_ns) == made
    assert old.read_bytes() == RELEASED[1].read_bytes()
    shutil.copy(RELEASED[0], old)
    np.testing.assert_array_equal(sample_of(old), sample_of(RELEASED[0].read_bytes()))


@pytest.mark.parametrize("name", ["old.gguf", "old.bin"])
def test_it_needs_no_cache_that_can_be_written(tmp_path, cache, name):
    cache.write_text("a file in the folder's place stops root too")
    shutil.copy(RELEASED[1], old := tmp_path / name)
    np.testing.assert_array_equal(sample_of(old), sample_of(old.read_bytes()))
    succeeds(BRIDGE, "sample", old, "-o", tmp_path / "a.png", "--steps", 1)
    assert {path.name for path in tmp_path.iterdir()} == {"cache", name, "a.png"}


def test_with_nowhere_to_write_the_command_is_named(tmp_path, cache, monkeypatch):
    cache.write_text("")
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "absent"))
    for source in (RELEASED[1], RELEASED[1].read_bytes()):
        with pytest.raises(BridgeError, match=r"older format.*TMPDIR.*adm convert"):
            Model(source, "cpu")


def test_damage_is_blamed_on_the_old_file(tmp_path):
    whole = bytearray(RELEASED[1].read_bytes())
    whole[-100] ^= 1
    (bad := tmp_path / "bad.gguf").write_bytes(whole)
    for source, name in ((bad, bad), (whole, "the model in memory")):
        with pytest.raises(BridgeError, match="damaged") as error:
            Model(source, "cpu")
        assert str(error.value).startswith(f"{name}: ")


def test_what_the_runner_refuses_is_blamed_on_the_old_file(tmp_path):
    whole = (
        RELEASED[0].read_bytes().replace(b"epsilon", b"upsilon").replace(b"_upsilon", b"_epsilon")
    )
    (bad := tmp_path / "bad.gguf").write_bytes(whole)  # format 1 has no checksums
    with pytest.raises(BridgeError, match="upsilon") as error:
        Model(bad, "cpu")
    assert str(error.value).startswith(f"{bad}: ")


@pytest.mark.parametrize("old", RELEASED)
def test_c_names_the_command(tmp_path, old):
    plain = CDLL(library()._name)
    plain.adm_last_error.restype = c_char_p
    assert plain.adm_model_load(bytes(old), None, byref(c_void_p())) == 7  # ADM_ERROR_OLD_FORMAT
    assert b"adm convert" in plain.adm_last_error()
    assert "adm convert" in refusal(program("adm-run"), old, "-o", tmp_path / "a.png")
