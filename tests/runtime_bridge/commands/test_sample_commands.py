"""`python -m runtime_bridge sample` and adm-run."""

import shutil
import signal

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

from runtime_bridge import Model
from runtime_bridge.binding.models import label_of_seed
from tests.support import cases, synthetic
from tests.support.commands import BRIDGE, contents, program, refusal, start, succeeds, wait_until

SAMPLE = [*BRIDGE, "sample"]


@pytest.fixture
def command(sampler_command):
    return sampler_command


def read(path):
    with Image.open(path) as image:
        return np.asarray(image), image.text


def as_guided_diffusion_saves(images):
    return ((images + 1) * np.float32(127.5)).clip(0, 255).astype(np.uint8).transpose(0, 2, 3, 1)


def test_the_pixels_are_guided_diffusions(tmp_path, converted, command):
    options = ["--sampler", "ddim", "--respacing", "ddim25", "--seed", 1, "--device", "cpu"]
    succeeds(command, converted("digits16_diffusion"), "-o", tmp_path / "a.png", *options)
    expected = as_guided_diffusion_saves(cases.reference("digits16_diffusion")["sample_1"])[0]
    assert np.abs(read(tmp_path / "a.png")[0].astype(int) - expected).mean() < 0.01


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("updown_class_cond", "--num-samples 5 --seed 4294967295 --batch-size 2 --sampler ddpm"),
        ("grey", "--num-samples 2 --width 12 --height 20 --eta 0.25"),
        (
            "digits16_diffusion",
            "--class 3,7,1 --classifier {guide} --classifier-scale 2.5 --sampler dpmpp2m",
        ),
        ("upsampler", "--low-res {small} --class 5 --num-samples 2"),
    ],
)
def test_both_commands_give_the_same_pixels_and_record(tmp_path, converted, name, options):
    noise = np.random.default_rng(0).integers(0, 256, (4, 6, 4), np.uint8)
    Image.fromarray(noise).save(small := tmp_path / "small.png")
    words = [w.format(guide=converted("digits16_classifier"), small=small) for w in options.split()]
    results = []
    for command in (SAMPLE, program("adm-run")):
        succeeds(command, converted(name), "-o", tmp_path / "out.png", "--steps", 3, *words)
        results.append(read(tmp_path / "out.png"))
    np.testing.assert_array_equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


def turned(way, orientation):
    """The options with which Pillow saves a PNG that is to be shown turned."""
    exif, chunks = Image.Exif(), PngImagePlugin.PngInfo()
    exif[0x0112], exif.endian = orientation, "<>"[orientation % 2]
    if way == "hex":
        chunks.add_text("Raw profile type exif", f"\nexif\n 32\n{exif.tobytes().hex()}\n", zip=True)
    if way == "xmp":
        chunks.add_itxt("XML:com.adobe.xmp", f'<x tiff:Orientation="{orientation}"/>')
    return {"exif": exif} if way == "chunk" else {"pnginfo": chunks}


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        *(("RGB", turned("chunk", orientation)) for orientation in range(2, 9)),
        ("LA", turned("hex", 6)),
        ("P", turned("xmp", 8)),
        ("1", {}),
        ("16-bit", {}),
        ("16-bit", {"transparency": 0}),
    ],
)
def test_both_commands_read_a_png_alike(tmp_path, converted, mode, options):
    noise = np.random.default_rng(0).integers(0, 256, (2, 4, 4), np.uint8)
    noise[0, 0] = 0
    deep = Image.fromarray(noise.view(np.uint16)[..., 0])
    picture = deep if mode == "16-bit" else Image.fromarray(noise).convert(mode)
    picture.save(small := tmp_path / "small.png", **options)
    results = []
    for command in (SAMPLE, program("adm-run")):
        target = tmp_path / "out.png"
        succeeds(command, converted("upsampler"), "-o", target, "--steps", 1, "--low-res", small)
        results.append(read(target))
    np.testing.assert_array_equal(results[0][0], results[1][0])
    assert results[0][1] == results[1][1]


@pytest.mark.parametrize("channels", [2, 4])
def test_no_channel_becomes_transparency(tmp_path, command, channels):
    model = synthetic.write(synthetic.Design(image_channels=channels), tmp_path / "mri.gguf")
    for output in ("a.png", "folder"):
        assert "write an .npz" in refusal(command, model, "-o", tmp_path / output)


def test_a_folder_has_one_png_for_each_seed_with_its_settings(tmp_path, converted, command):
    model = shutil.copy(converted("updown_class_cond"), tmp_path / "mödel <1>.gguf")
    options = ["--num-samples", 3, "--seed", 9, "--steps", 2, "--sampler", "ddim"]
    report = succeeds(command, model, "-o", tmp_path / "images", *options).stderr
    labels = [label_of_seed(seed, 1000) for seed in (9, 10, 11)]
    assert f"classes, from the seeds: {', '.join(map(str, labels))}" in report
    assert sorted(contents(tmp_path / "images")) == [
        f"seed_0000{seed:02}.png" for seed in (9, 10, 11)
    ]
    pixels, record = read(tmp_path / "images/seed_000010.png")
    settings = {
        "model": "mödel <1>.gguf",
        "model_checksum": Model(model).info.checksum,
        "device": "cpu",
        "kernels": Model(model).info.kernels,
        "precision": "exact",
        "size": "32x32",
        "seed": "10",
        "sampler": "ddim",
        "steps": "2",
        "class": str(labels[1]),
    }
    assert record == settings | {"Software": "adm-gguf"}
    alone = Model(model).sample(seed=10, sampler="ddim", steps=2)
    np.testing.assert_array_equal(pixels, as_guided_diffusion_saves(alone)[0])


def test_an_npz_is_the_evaluators_and_feeds_an_upsampler(tmp_path, converted):
    base, large = tmp_path / "base.npz", tmp_path / "large.npz"
    options = ["--steps", 2, "--batch-size", 2, "--quiet"]
    sizes = ["--width", 8, "--height", 4, "--class", "4,9", "--num-samples", 3]
    assert (
        succeeds(SAMPLE, converted("updown_class_cond"), "-o", base, *sizes, *options).stderr == ""
    )
    succeeds(SAMPLE, converted("upsampler"), "-o", large, "--low-res", base, *options)
    with np.load(base) as first, np.load(large) as second:
        assert (first["arr_0"].dtype, first["arr_0"].shape) == (np.uint8, (3, 4, 8, 3))
        assert first["arr_1"].tolist() == second["arr_1"].tolist() == [4, 9, 4]
        low_res = first["arr_0"].transpose(0, 3, 1, 2).astype(np.float32) / 127.5 - 1
        expected = Model(converted("upsampler")).sample(
            3, steps=2, labels=[4, 9, 4], low_res=low_res
        )
        np.testing.assert_array_equal(second["arr_0"], as_guided_diffusion_saves(expected))


def test_an_upsampler_takes_the_class_that_our_png_records(tmp_path, converted, command):
    options = ["--steps", 1, "--class", 77, "--width", 4, "--height", 4]
    succeeds(command, converted("updown_class_cond"), "-o", tmp_path / "a.png", *options)
    succeeds(
        command,
        converted("upsampler"),
        "-o",
        tmp_path / "b.png",
        "--low-res",
        tmp_path / "a.png",
        "--steps",
        1,
    )
    assert read(tmp_path / "b.png")[1]["class"] == "77"


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        ("missing.gguf -o out.png", 1, "missing.gguf: cannot be opened"),
        ("out.png -o out.png", 1, "not a GGUF file"),
        ("cut.gguf -o out.png", 1, "cut.gguf: the file is truncated"),
        ("model.gguf -o out.png --class 1,1000 --num-samples 2", 1, "class 1000 is out of range"),
        ("model.gguf -o out.png --class -1", 1, "class -1 is out of range"),
        ("model.gguf -o out.png --device metal", 1, "-DGGML_METAL=ON"),
        ("model.gguf -o out.png --classifier model.gguf", 1, "not a classifier"),
        ("model.gguf --output=", 2, "-o"),
        ("model.gguf -o out.png --low-res cut.gguf", 1, "model.gguf: the model has no condition"),
        ("model.gguf -o out.png --num-samples 2000000", 1, "past the limit"),
        ("model.gguf -o out/ --num-samples 2147483647", 1, "past the limit"),
        ("model.gguf -o model.gguf", 1, "kind is unknown"),
        ("model.gguf -o link.png --overwrite", 1, "the output is the input"),
        ("model.gguf -o missing/out.png --steps 1000 --num-samples 1000", 1, "cannot be written"),
        ("model.gguf -o out.png --steps 0", 2, "--steps"),
        ("model.gguf -o out.png --steps 5 --respacing 5", 2, "--respacing"),
        ("model.gguf -o out.png --classifier-scale 2", 2, "needs --classifier"),
        ("model.gguf -o out.png --step 5", 2, "--step"),
        ("model.gguf", 2, "-o"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(tmp_path, converted, command, args, status, cause):
    shutil.copy(converted("updown_class_cond"), tmp_path / "model.gguf")
    (tmp_path / "cut.gguf").write_bytes((tmp_path / "model.gguf").read_bytes()[:200_000])
    (tmp_path / "out.png").write_bytes(b"an earlier file")
    (tmp_path / "link.png").symlink_to("model.gguf")
    before = contents(tmp_path)
    assert cause in refusal(command, *args.split(), status=status, cwd=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_the_run_and_leaves_only_whole_images(tmp_path, converted, command, number):
    options = ["-o", f"{tmp_path}/", "--num-samples", 5000, "--batch-size", 1, "--quiet"]
    with start(command, converted("digits16_diffusion"), *options) as process:
        wait_until((tmp_path / "seed_000000.png").exists, process)
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == ("interrupted\n", 128 + number)
    assert {read(path)[0].shape for path in tmp_path.iterdir() if path.is_file()} == {(16, 16, 3)}
