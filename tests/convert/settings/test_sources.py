"""Any source may state any setting, and whatever is left open is asked for once."""

import numpy as np
import pytest

import convert
from convert.plumbing.errors import MissingFlagsError
from convert.settings.flags import parse_flags
from convert.settings.given import Given
from tests.support import cases
from tests.support import torch_files as tf
from tests.support.networks import (
    CASE,
    convert_object,
    guided_shapes,
    metadata,
    model_in,
    network_of,
)

PLAIN = guided_shapes(32, 1, (1, 2), {2})
NETWORK = "--image_size 8 --num_heads 1"
ALL = f"{NETWORK} --noise_schedule linear"
ANSWERS = {"PIXELS": "8", "HEADS": "2", "STEPS": "500", "GROUPS": "8"}


def widths(inputs, outputs, **options):
    shapes = guided_shapes(32, 1, (1, 2), {2}, inputs=inputs, **options)
    return shapes | {"out.2.weight": (outputs, 32, 3, 3), "out.2.bias": (outputs,)}


def recognised(shapes, flags, *configs):
    found = network_of(shapes).recognise(Given(parse_flags(flags), configs))
    if found.doubt.question:
        raise found.doubt.question
    return found


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        (
            "wandb.yaml",
            "wandb_version: 1\nnoise_schedule:\n  desc: null\n  value: cosine\n"
            "_wandb:\n  value: {cli_version: 0.16.0, t: {1: [1, 55]}}",
            "--noise_schedule cosine",
        ),
        (
            "wandb.yaml",
            "diffusion:\n  value: {noise_schedule: cosine, objective: pred_v}",
            "--noise_schedule cosine --prediction v",
        ),
        (
            "wandb.json",
            '{"noise_schedule": {"value": "cosine"}, "predict_xstart": {"value": true}}',
            "--noise_schedule cosine --prediction xstart",
        ),
        (
            "wandb.yaml",
            "data.rescaled: {value: false}\ndiffusion.beta_schedule: {value: linear}",
            "--noise_schedule linear --data_range 0,1",
        ),
        (
            "own.yaml",
            "dataset: {data_range: [0, 1]}\nnoise_schedule: linear\nnull_class: null",
            "--noise_schedule linear --data_range 0,1",
        ),
        (
            "fork.sh",
            "python train.py --noise_schedule cosine --predict_xstart False --predict_v True",
            "--noise_schedule cosine --prediction v",
        ),
        (
            "ddim.yml",
            "data: {rescaled: false}\ndiffusion: {beta_schedule: sigmoid}",
            "--noise_schedule sigmoid --data_range 0,1",
        ),
        (
            "options.py",
            "config = dict(beta_schedule='squaredcos_cap_v2', prediction_type='v_prediction')",
            "--noise_schedule cosine --prediction v",
        ),
        (
            "hydra.yaml",
            "noise_scheduler:\n  _target_: diffusers.DDPMScheduler\n  beta_schedule: linear\n"
            "  num_train_timesteps: 500",
            "--noise_schedule linear --diffusion_steps 500 --beta_start 1e-4 --beta_end 0.02 "
            "--rescale_timesteps False",
        ),
    ],
)
def test_a_file_says_what_flags_would(tmp_path, name, text, flags):
    (config := tmp_path / name).write_text(text)
    expected = recognised(PLAIN, f"{NETWORK} {flags}").model.keys()
    assert recognised(PLAIN, NETWORK, config).model.keys() == expected
    assert expected != recognised(PLAIN, ALL).model.keys()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("noise_schedule: {value: linear}\nnoise_type: {value: simplex}", "noise_type"),
        ("data: {rescaled: true, logit_transform: true}", "logit_transform"),
        ("image_size: 8\ndata: {normalize: false}", "normalize .* --data_range"),
        ("image_size: 8\nself_condition: true", "self_condition"),
        ("data: {rescaled: sometimes}", "data.rescaled"),
        ("beta_schedule: linear\nthresholding: true", "thresholding"),
        ("beta_schedule: linear\nprediction_type: ${target}", "prediction_type"),
    ],
)
def test_a_file_that_is_understood_in_part_is_refused(tmp_path, text, cause):
    (config := tmp_path / "run.yaml").write_text(text)
    with pytest.raises(convert.ConvertError, match=rf"run\.yaml: .*{cause}"):
        recognised(PLAIN, ALL, config)


def test_stored_betas_yield_to_a_flag_but_not_to_a_file(tmp_path):
    betas = np.linspace(0.001, 0.03, 200)
    stored = {"model": tf.tensors(cases.weights(CASE)), "betas": tf.tensor(betas)}
    flags = "--image_size 32 --num_heads 1 --rescale_timesteps False"
    (config := tmp_path / "run.yaml").write_text("noise_schedule: cosine")
    summary = convert_object(tmp_path, stored, flags, config=config)
    assert summary.settings["betas"].origin == "the checkpoint's 'betas'"
    assert metadata(summary.target)["adm.diffusion.betas"] == betas.tolist()
    convert_object(tmp_path, stored, f"{flags} --noise_schedule cosine")
    cosine = metadata(summary.target)["adm.diffusion.betas"]
    assert (len(cosine), cosine[-1]) == (200, 0.999)
    with pytest.raises(MissingFlagsError) as error:
        convert_object(tmp_path, stored, "--num_heads 1")
    assert set(error.value.needed) == {"image_size", "prediction", "rescale_timesteps"}


@pytest.mark.parametrize("choice", [0, -1])
@pytest.mark.parametrize(
    "shapes",
    [
        widths(3, 3),
        widths(4, 1),
        widths(4, 2),
        widths(7, 6),
        widths(6, 3),
        guided_shapes(24, 1, (1, 2), {2}),
    ],
)
def test_one_question_is_enough(shapes, choice):
    with pytest.raises(MissingFlagsError) as error:
        recognised(shapes, "")
    answers = {
        name: ANSWERS.get(text) or text.split("_OR_")[choice]
        for name, text in error.value.needed.items()
    }
    if "learn_sigma" in answers:
        answers["prediction"] = "V"  # a flow learns none
    assert recognised(shapes, answers).model.diffusion.prediction == answers["prediction"].lower()


@pytest.mark.parametrize(
    ("inputs", "outputs", "flags", "channels"),
    [
        (4, 1, "", 1),
        (4, 2, "--learn_sigma True", 1),
        (4, 2, "--learn_sigma False", 2),
        (6, 3, "", 3),
    ],
)
def test_a_condition_takes_the_other_inputs(inputs, outputs, flags, channels):
    with pytest.raises(MissingFlagsError) as error:
        recognised(widths(inputs, outputs), f"{ALL} {flags}")
    assert list(error.value.needed) == ["condition"]
    model = recognised(widths(inputs, outputs), f"{ALL} {flags} --condition last").model
    assert (model.kind, model.image_channels) == ("conditioned", channels)


def test_a_condition_that_comes_first_is_moved_behind_the_image(tmp_path):
    weights = {name: cases.synthesized(name, shape, 0) for name, shape in widths(4, 1).items()}
    convert_object(tmp_path, tf.tensors(weights), f"{ALL} --condition first")
    first = model_in(tmp_path / "out.gguf")
    weights["input_blocks.0.0.weight"] = weights["input_blocks.0.0.weight"][:, [3, 0, 1, 2]].copy()
    convert_object(tmp_path, tf.tensors(weights), f"{ALL} --condition last")
    assert model_in(tmp_path / "out.gguf") == first


def test_the_empty_class_is_kept_only_if_it_is_stated():
    shapes = widths(3, 3, classes=11)
    assert recognised(shapes, f"{ALL} --null_class 10").model.keys()["adm.null_class"] == 10
    assert "adm.null_class" not in recognised(shapes, ALL).model.keys()  # noqa: SIM118


@pytest.mark.parametrize(
    ("shapes", "flag", "cause"),
    [
        (widths(3, 3), "--condition first", "leave --condition out"),
        (widths(4, 1), "--condition middle", "first or last"),
        (widths(3, 3), "--null_class 0", "has 0 classes"),
        (widths(3, 3, classes=10), "--null_class 10", "has 10 classes"),
    ],
)
def test_a_condition_or_class_that_the_network_lacks(shapes, flag, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        recognised(shapes, f"{ALL} {flag}")
