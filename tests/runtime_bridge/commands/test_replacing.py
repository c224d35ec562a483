"""What the sampling and restoring commands may replace, and what they skip."""

import shutil

import numpy as np
import pytest
from PIL import Image

from convert.plumbing.atomic import replacing
from tests.support.commands import BRIDGE, contents, program, refusal, succeeds

SAMPLE = [*BRIDGE, "sample"]
QUICK = ["--steps", 2, "--device", "cpu"]
PHOTO = np.random.default_rng(0).integers(0, 256, (8, 8, 3), np.uint8)


@pytest.fixture
def digits(converted):
    return converted("digits16_diffusion")


def inodes(folder):
    return {path.name: path.stat().st_ino for path in folder.iterdir()}


def test_a_typed_png_is_replaced_only_if_it_is_ours(tmp_path, digits, sampler_command):
    command = [*sampler_command, digits, "-o", target := tmp_path / "a.png", *QUICK]
    Image.fromarray(PHOTO).save(target)
    before = contents(tmp_path)
    assert "PNG of ours" in refusal(command)
    assert contents(tmp_path) == before
    succeeds(command, "--overwrite")
    first = target.read_bytes()
    succeeds(command, "--seed", 1)
    assert target.read_bytes() != first
    target.write_bytes(b"")
    succeeds(command)
    assert target.read_bytes() == first


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ("other/model.gguf --precision exact", "another model;"),
        ("model.gguf --kernels portable", "another kernels;"),
        ("model.gguf --width 8", "another size;"),
        ("model.gguf --sampler ddim", "another sampler;"),
    ],
)
def test_another_run_stops_before_it_starts(tmp_path, converted, sampler_command, changed, cause):
    (tmp_path / "other").mkdir()
    shutil.copy(converted("digits16_diffusion"), tmp_path / "model.gguf")
    shutil.copy(converted("digits16_diffusion", "f16"), tmp_path / "other/model.gguf")
    command = [*sampler_command, "-o", "out", *QUICK]
    succeeds(command, "model.gguf", "--seed", 2, cwd=tmp_path)
    before = contents(tmp_path / "out")
    other = [*command, *changed.split(), "--num-samples", 4, "--batch-size", 1]
    assert cause in refusal(other, cwd=tmp_path)
    assert contents(tmp_path / "out") == before
    succeeds(other, "--overwrite", cwd=tmp_path)
    assert len(after := contents(tmp_path / "out")) == 4
    assert after["seed_000002.png"] != before["seed_000002.png"]


@pytest.mark.parametrize("kept", [0, -20])
def test_a_name_that_we_make_up_replaces_nothing(tmp_path, digits, sampler_command, kept):
    command = [*sampler_command, digits, "-o", f"{tmp_path}/", *QUICK]
    succeeds(command)
    (path := tmp_path / "seed_000000.png").write_bytes(cut := path.read_bytes()[:kept])
    assert "not a whole PNG of ours" in refusal(command)
    assert contents(tmp_path) == {path.name: cut}


def test_either_command_finishes_the_others_folder(tmp_path, converted):
    Image.fromarray(PHOTO).save(small := tmp_path / "small.png")
    options = [converted("upsampler"), "--low-res", small, "-o", out := tmp_path / "out", *QUICK]
    succeeds(SAMPLE, *options, "--seed", 1)
    for command, count in ((program("adm-run"), 3), (SAMPLE, 4), (program("adm-run"), 4)):
        before = inodes(out)
        report = succeeds(command, *options, "--num-samples", count).stderr
        assert f"after {len(before)} of {count} images" in report
        assert before.items() <= inodes(out).items()
        assert len(inodes(out)) == count
    Image.fromarray(PHOTO[::-1]).save(small)
    for command in (SAMPLE, program("adm-run")):
        assert "another input;" in refusal(command, *options)


@pytest.mark.parametrize(("output", "name"), [("ä.png", "ä.png"), ("./", "seed_000000.png")])
def test_dead_partial_files_go_and_live_ones_stay(tmp_path, digits, sampler_command, output, name):
    with replacing(tmp_path / name) as live:
        live.with_name(f"{live.name[:-13]}0123abcd.part").touch()
        succeeds(sampler_command, digits, "-o", output, *QUICK, cwd=tmp_path)
        assert set(contents(tmp_path)) == {name, live.name}


def test_an_archive_gives_way_only_to_as_many_samples(tmp_path, digits):
    command = [*SAMPLE, digits, "-o", target := tmp_path / "a.npz", *QUICK, "--num-samples"]
    succeeds(command, 3)
    succeeds(command, 3, "--seed", 1)
    before = contents(tmp_path)
    assert "holds 3 samples" in refusal(command, 2)
    assert contents(tmp_path) == before
    succeeds(command, 2, "--overwrite")
    for arrays in ({"arr_0": np.zeros((1, 2, 2, 3))}, {"arr_0": PHOTO[None], "mu": np.zeros(1)}):
        np.savez(target, **arrays)
        assert "not an archive of samples" in refusal(command, 3)


def test_restoring_beside_the_photographs(tmp_path, digits):
    command = [*BRIDGE, "edit", digits, ".", "-o", "./", *QUICK]
    for name in ("a.jpg", "b.jpg", "b.png"):
        Image.fromarray(PHOTO).save(tmp_path / name)
    before = contents(tmp_path)
    assert "PNG of ours" in refusal(BRIDGE, "edit", digits, "b.jpg", "-o", "./", cwd=tmp_path)
    assert "rename one" in refusal(command, cwd=tmp_path)
    assert contents(tmp_path) == before

    (tmp_path / "b.png").unlink()
    succeeds(command, cwd=tmp_path)
    whole = contents(tmp_path)
    (tmp_path / "b.png").unlink()
    before = inodes(tmp_path)
    assert "after 1 of 2 images" in succeeds(command, cwd=tmp_path).stderr
    assert (contents(tmp_path), before.items() <= inodes(tmp_path).items()) == (whole, True)
    assert "another strength" in refusal(command, "--strength", 0.4, cwd=tmp_path).replace(
        "steps, ", ""
    )
    Image.fromarray(PHOTO[::-1]).save(tmp_path / "a.jpg")
    assert "another input" in refusal(command, cwd=tmp_path)


@pytest.mark.parametrize(
    ("source", "name", "count"),
    [(".", "cat.png", 1), (".", "cat_seed_000001.png", 2), ("cat.jpg", "cat.png", 1)],
)
def test_beside_a_photograph_only_its_own_result_is_overwritten(
    tmp_path, digits, source, name, count
):
    folder = tmp_path / "photos"
    folder.mkdir()
    Image.fromarray(PHOTO).save(folder / "cat.jpg")
    Image.fromarray(PHOTO[::-1]).save(tmp_path / "dog.jpg")
    edit = [*BRIDGE, "edit", digits, *QUICK]
    succeeds(edit, tmp_path / "dog.jpg", "-o", folder / name)
    before, command = contents(folder), [*edit, source, "-o", folder, "--num-samples", count]
    assert f"{name}: it is named like" in refusal(command, "--overwrite", cwd=folder)
    assert contents(folder) == before

    (folder / name).unlink()
    succeeds(command, cwd=folder)
    before = contents(folder)
    succeeds(command, "--strength", 1, "--overwrite", cwd=folder)
    assert contents(folder).keys() == before.keys()
    assert contents(folder)[name] != before[name]
