"""Our own defaults, DDNM, SDEdit and two families, against what tests/peers/stored.py kept."""

import json

import numpy as np
import pytest

import convert
from runtime_bridge import Model
from tests.support import torch_files
from tests.support.cases import (
    DIGITS,
    DIGITS_FLAGS,
    PASS_TOLERANCE,
    SAMPLE_TOLERANCE,
    STORED,
    relative_error,
    synthesized,
)

with np.load(STORED) as archive:
    DATA = dict(archive)
DESCRIBED = json.loads(str(DATA["described"]))


def test_the_noise_is_pytorchs(model):
    np.testing.assert_allclose(model.noise(5), DATA["noise"], atol=1e-5)


@pytest.mark.parametrize("sampler", [None, "dpmpp2m"])
def test_a_sampler_at_its_usual_steps(model, sampler):
    ours = model.sample(seed=5, sampler=sampler)
    assert relative_error(ours, DATA[sampler or "default"]) <= SAMPLE_TOLERANCE


def test_the_included_model_names_a_sampler_that_seldom_washes_out(tmp_path):
    convert.to_gguf(DIGITS, tmp_path / "a.gguf", config=DIGITS_FLAGS, measure=False)
    model = Model(tmp_path / "a.gguf", "cpu")
    assert (model.plan().sampler, model.plan(sampler="ipndm").steps) == ("ddpm", 15)
    assert np.sum(model.sample(100).mean((1, 2, 3)) > 0.2) <= 4


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("inpaint", {"mask": DATA["image"][0, 0] > 0, "resample": 3}),
        ("upscale", {"factor": 4, "noise_level": 0.1}),
        ("colorize", {}),
        ("edit", {"strength": 0.75, "sampler": "ddim"}),
    ],
)
def test_a_restoration(model, task, options):
    image = DATA.get(f"{task}_input", DATA["image"])
    ours = model.restore(task, image, seed=5, respacing="8", **options)
    assert relative_error(ours, DATA[task]) <= SAMPLE_TOLERANCE


@pytest.mark.parametrize("family", ["diffusers", "DDPM"])
def test_a_conversion(tmp_path, family):
    weights = {}
    for name, shape, ddpm_name, ddpm_shape in DESCRIBED["tensors"]:
        values = synthesized(name, shape, 0)
        weights |= {ddpm_name: values.reshape(ddpm_shape)} if family == "DDPM" else {name: values}
    for name, config in DESCRIBED["configs"].items():
        (tmp_path / name).write_text(json.dumps(config))
    source = torch_files.save_safetensors(weights, tmp_path / "model.safetensors")
    flags = "--image_size 8 --attention_resolutions 8" if family == "DDPM" else ""
    assert convert.to_gguf(source, tmp_path / "a.gguf", "f32", flags=flags).model.startswith(family)
    out = Model(tmp_path / "a.gguf", "cpu").forward(DATA["x"], DATA["t"])
    assert relative_error(out, DATA["out"]) <= PASS_TOLERANCE["f32"]
