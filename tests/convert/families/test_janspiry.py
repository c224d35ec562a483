"""Palette and SR3, beside numbers from their author's code."""

import copy

import numpy as np
import pytest
from PIL import Image

import convert
from convert.plumbing.errors import MissingFlagsError
from runtime_bridge import Model
from tests.support import janspiry, torch_files
from tests.support.cases import SAMPLE_TOLERANCE, relative_error
from tests.support.commands import RECORD, refusal
from tests.support.janspiry import CONFIGS, HOLE, PICTURE, SEED, TIME, X, saved, stored


def converted(path, **options):
    convert.to_gguf(path, path.with_suffix(".gguf"), "f32", **options)
    return Model(path.with_suffix(".gguf"), device="cpu")


def asked(path, **options):
    with pytest.raises(MissingFlagsError) as caught:
        convert.recognise_checkpoint(path, **options)
    return set(caught.value.needed)


def run(model, name, **options):
    if name == "inpainting":
        return model.restore("inpaint", PICTURE, mask=HOLE > 0, seed=SEED, **options)
    return model.sample(
        seed=SEED, condition=None if name == "unconditional" else PICTURE, **options
    )


@pytest.mark.parametrize("name", CONFIGS)
def test_a_pass_and_the_default_run_are_the_authors(tmp_path, name):
    path, config = saved(tmp_path, name)
    model = converted(path, config=config)
    ours = model.forward(X, TIME, condition=None if name == "unconditional" else PICTURE)
    assert relative_error(ours, stored()[f"{name}.out"]) < 1e-4
    assert relative_error(run(model, name), stored()[f"{name}.run"]) < SAMPLE_TOLERANCE
    assert np.isfinite(run(model, name, sampler="ipndm", steps=4)).all()


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("inpainting", {"image_size": 8, "palette_task": "inpainting", "num_heads": 4}),
        ("colorization", {"image_size": 8, "palette_task": "other"}),
        ("upsampler", {"large_size": 8, "small_size": 4, "norm_num_groups": 16}),
        ("unconditional", {"image_size": 8, "norm_num_groups": 16}),
    ],
)
def test_without_its_configuration_it_asks_once(tmp_path, name, answers):
    path, _ = saved(tmp_path, name)
    assert asked(path) == answers.keys()
    ours = run(converted(path, flags=answers), name)
    assert relative_error(ours, stored()[f"{name}.run"]) < SAMPLE_TOLERANCE


@pytest.mark.parametrize("name", ["inpainting", "upsampler"])
def test_without_its_tables_the_schedule_is_the_configurations(tmp_path, name):
    path, config = saved(tmp_path, name)
    network = {k.partition(".")[2]: v for k, v in janspiry.state(name).items() if "." in k}
    torch_files.save(torch_files.tensors(network), path)
    assert asked(path) > {"noise_schedule", "diffusion_steps", "beta_start", "beta_end"}
    ours = run(converted(path, config=config), name)
    assert relative_error(ours, stored()[f"{name}.run"]) < SAMPLE_TOLERANCE


def test_sr3_enlarges_as_pillow_does(tmp_path):
    path, config = saved(tmp_path, "upsampler")
    model, small = converted(path, config=config), PICTURE[..., :4, :4] / 2
    large = [Image.fromarray(plane).resize((8, 8), Image.BICUBIC) for plane in small[0]]
    expected = model.sample(seed=SEED, condition=np.array(large)[None])
    assert relative_error(model.restore("upscale", small, seed=SEED), expected) < 1e-4


@pytest.mark.parametrize(("dataset", "task"), [("Mine", "inpainting"), ("InpaintDataset", "mine")])
def test_a_task_in_doubt_is_asked_for(tmp_path, dataset, task):
    config = copy.deepcopy(CONFIGS["inpainting"])
    config["datasets"]["train"]["which_dataset"]["name"] = dataset
    config["model"]["which_model"]["args"]["task"] = task
    path, file = saved(tmp_path, "inpainting", config)
    assert asked(path, config=file) == {"palette_task"}


@pytest.mark.parametrize(
    ("change", "words"),
    [({"res_blocks": 2}, "the weights have 1"), ({"n_head": 4}, "n_head is '4', which is not")],
)
def test_another_networks_configuration_is_refused(tmp_path, change, words):
    config = copy.deepcopy(CONFIGS["upsampler"])
    config["model"]["unet"] |= change
    path, file = saved(tmp_path, "upsampler", config)
    with pytest.raises(convert.ConvertError, match=words):
        convert.recognise_checkpoint(path, config=file)


def test_record_says_that_it_cannot_run_their_code(tmp_path):
    path, config = saved(tmp_path, "upsampler")
    assert "SR3's code is no package" in refusal(
        RECORD, path, tmp_path / "a.npz", "--config", config
    )


def test_in_any_configuration_conditional_is_no_slip_for_condition(tmp_path):
    path, _ = saved(tmp_path, "unconditional")
    (config := tmp_path / "flags.yaml").write_text("image_size: 8\nconditional: false")
    assert asked(path, config=config) == {"norm_num_groups"}
