"""From a name to a picture: the cache, seeds, animations, and how options are typed."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image, ImageSequence

from runtime_bridge import BridgeError, Model, load_image, save_image
from runtime_bridge.files.pictures import to_pixels
from tests.support import edm_files
from tests.support.cases import DIGITS, PIXELS
from tests.support.commands import (
    BRIDGE,
    ENVIRONMENT,
    contents,
    pixels_of,
    refusal,
    succeeds,
)


@pytest.fixture
def sample(tmp_path, model):
    def run(*words, steps=("--steps", 3), check=succeeds, **options):
        return check(BRIDGE, "sample", model.path, *steps, *words, cwd=tmp_path, **options)

    return run


def test_a_checkpoint_is_converted_once_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("ADM_CACHE_DIR", str(cache := tmp_path / "cache"))
    place = {"cwd": tmp_path, "env": ENVIRONMENT | {"ADM_CACHE_DIR": str(cache)}}
    (run := tmp_path / "run").mkdir()
    arrays = edm_files.weights("ddpm++")
    source = edm_files.save(run / "a.pkl", arrays)
    said = succeeds(BRIDGE, "sample", "run", "-o", "a.png", "--steps", 2, **place).stderr
    (cached,) = cache.rglob("*.gguf")
    assert str(cached) in said
    written, first = cached.stat().st_mtime_ns, Model(run, "cpu")
    assert (first.path, cached.stat().st_mtime_ns) == (str(cached), written)
    edm_files.save(
        source, {name: array * (1 + name.endswith("bias")) for name, array in arrays.items()}
    )
    assert Model(run, "cpu").info.checksum != first.info.checksum
    assert len(list(cache.rglob("*.gguf"))) == 1
    assert Model(run, precision="exact").info.weight_type == "f32"


def test_a_checkpoint_that_needs_flags_is_told_its_command(tmp_path, monkeypatch):
    monkeypatch.setenv("ADM_CACHE_DIR", str(tmp_path))
    with pytest.raises(BridgeError, match=r"adm convert .*diffusion.pt model.gguf --image_size"):
        Model(DIGITS)


def test_a_gguf_on_the_hub(tmp_path, model):
    assert "write hf:owner/digits" in refusal(BRIDGE, "info", "owner/digits", cwd=tmp_path)
    repository = tmp_path / "models--owner--digits"
    (snapshot := repository / "snapshots" / ("0" * 40)).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text("0" * 40)
    shutil.copy(model.path, snapshot / "digits.gguf")
    offline = ENVIRONMENT | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    for name in ("hf:owner/digits", "hf:owner/digits/digits.gguf"):
        found = json.loads(succeeds(BRIDGE, "info", name, "--json", env=offline).stdout)
        assert found["checksum"] == model.info.checksum


def test_seeds_in_a_list_or_a_range(tmp_path, model, sample):
    expected = to_pixels(model.sample(9, steps=3))
    sample("--seed", "8,2-3,5", "-o", "a.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "a.npz")["arr_0"], expected[[8, 2, 3, 5]])
    sample("--seed", "1-2", "-o", "out/")
    assert "after 1 of 2" in sample("--seed", "7,2", "-o", "out/").stderr
    np.testing.assert_array_equal(pixels_of(tmp_path / "out/seed_000007.png"), expected[7])


@pytest.mark.parametrize(
    "words", ["ipndm", "heun --steps 3", "ddim --respacing 4 --width 24", "ddim --eta 1"]
)
def test_scattered_seeds_give_the_images_of_a_range(tmp_path, sample, words):
    for name, seeds in (("all.npz", "0-4"), ("some.npz", "4,0,2")):
        sample("--sampler", *words.split(), "--seed", seeds, "-o", name, steps=())
    every, some = (np.load(tmp_path / name)["arr_0"] for name in ("all.npz", "some.npz"))
    np.testing.assert_array_equal(some, every[[4, 0, 2]])


def test_zoom_repeats_pixels(tmp_path, model, sample):
    sample("--zoom", 3, "-o", "a.png")
    np.testing.assert_array_equal(
        pixels_of(tmp_path / "a.png")[2::3, 1::3], to_pixels(model.sample(steps=3))[0]
    )


@pytest.mark.parametrize("name", ["a.gif", "a.WEBP"])
def test_an_animation_ends_in_the_sample_and_replaces_only_its_like(tmp_path, model, sample, name):
    sample("-o", name)
    sample("-o", name, "--seed", 1)
    with Image.open(tmp_path / name) as animation:
        frames = [
            np.asarray(frame.convert("RGB"), int) for frame in ImageSequence.Iterator(animation)
        ]
    assert len(frames) == 3
    assert abs(frames[-1] - to_pixels(model.sample(seed=1, steps=3))[0]).mean() < 1
    Image.fromarray(PIXELS).save(tmp_path / name)
    before = contents(tmp_path)
    assert "not an animation of ours" in sample("-o", name, check=refusal)
    assert contents(tmp_path) == before


def test_an_interpolation_passes_through_its_seeds(tmp_path, model, sample):
    sample("--seed", "4,1,2", "--interpolate", 7, "-o", "a.npz", steps=())
    images = np.load(tmp_path / "a.npz")["arr_0"].astype(int)
    np.testing.assert_array_equal(
        images[::8], to_pixels(model.sample(5, sampler="ipndm"))[[4, 1, 2]]
    )
    assert abs(np.diff(images[:9], axis=0)).mean() < abs(images[8] - images[0]).mean() / 2


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        (
            "--num_samples 2 --batch_size=1 --timestep_respacing 3",
            {"sampler": "ddpm", "respacing": "3"},
        ),
        (
            "--num_samples=2 --use_ddim True --timestep_respacing ddim4",
            {"sampler": "ddim", "respacing": "ddim4"},
        ),
    ],
)
def test_guided_diffusions_spellings(tmp_path, model, theirs, ours):
    succeeds(
        BRIDGE, "sample", *theirs.split(), "--model_path", model.path, "-o", tmp_path / "a.npz"
    )
    np.testing.assert_array_equal(
        np.load(tmp_path / "a.npz")["arr_0"], to_pixels(model.sample(2, **ours))
    )


@pytest.mark.parametrize(
    ("words", "status", "cause"),
    [
        ("-o a.png --num_channels 32", 2, "adm convert"),
        ("-o a.png --classifier_width 32", 2, "adm convert"),
        ("-o a.png --use_ddim Ture", 2, "Ture"),
        ("-o a.png --seed 5-2", 2, "rising"),
        ("-o a.png --seed 0-99999999999999999", 2, "past the limit"),
        ("-o a.png --seed 1,2 --num-samples 3", 1, "2 seeds were given for 3"),
        ("-o out/ --seed 1,1", 2, "one picture for each seed"),
        ("-o a.npz --zoom 2", 2, "for viewing"),
        ("-o a.gif --interpolate 2 --num-samples 1", 1, "two seeds"),
    ],
)
def test_what_makes_no_sense_is_named(tmp_path, sample, words, status, cause):
    assert cause in sample(*words.split(), check=refusal, status=status)
    assert not contents(tmp_path)


def test_a_near_miss_gets_a_suggestion(tmp_path, sampler_command, model):
    command = [*sampler_command, model.path, "-o", tmp_path / "a.png"]
    assert "did you mean --num-samples?" in refusal(command, "--num-sample", 2, status=2)
    assert (
        "trained at 16x16"
        in succeeds(command, "--num_samples", 1, "--steps", 1, "--width", 64).stderr
    )
    assert "did you mean sample?" in refusal(BRIDGE, "sampel", status=2)
    assert "did you mean --type?" in refusal(
        BRIDGE, "convert", DIGITS, "a.gguf", "--typ=f16", status=2
    )


def test_a_picture_is_loaded_and_saved_without_loss(tmp_path):
    Image.fromarray(PIXELS).save(theirs := tmp_path / "theirs.png")
    image = load_image(theirs)
    np.testing.assert_allclose(image[0], PIXELS.transpose(2, 0, 1) / 127.5 - 1, atol=1e-6)
    for images in (image[0], np.concatenate([image, image])):
        save_image(images, tmp_path / "a.png")
    np.testing.assert_array_equal(pixels_of(tmp_path / "a.png"), np.hstack([PIXELS, PIXELS]))
    with pytest.raises(BridgeError, match="overwrite=True"):
        save_image(-image, theirs)
