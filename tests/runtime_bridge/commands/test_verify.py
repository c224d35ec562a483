import json

import numpy as np
import pytest

import convert
from convert.output.recipes import FILE_TYPES
from tests.support import cases, torch_files
from tests.support.commands import BRIDGE, refusal, run, succeeds
from tests.support.networks import convert_object

VERIFY = [*BRIDGE, "verify", "--device", "cpu"]


def reference_of(name):
    return cases.PATHS[name].with_suffix(".npz")


@pytest.mark.parametrize(
    ("name", "weight_type", "checks"),
    [
        ("upsampler", "f32", {"out": 1e-4}),
        ("updown_class_cond", "bf16", {"out": 5e-2}),
        ("grey", "q8_0", {"out": 8e-2}),
        ("digits16_classifier", "f16", {"logits": 6e-3, "gradient": 18e-3}),
    ],
)
def test_a_right_conversion_passes_at_its_types_tolerance(converted, name, weight_type, checks):
    report = json.loads(
        succeeds(VERIFY, converted(name, weight_type), reference_of(name), "--json").stdout
    )
    assert (report["passed"], report["type"]) == (True, weight_type)
    assert {check["name"]: check["tolerance"] for check in report["checks"]} == pytest.approx(
        checks
    )


def test_a_file_of_format_version_1_still_runs():
    folder = cases.DATA / "format_1"
    assert succeeds(VERIFY, folder / "tiny.gguf", folder / "tiny.npz").stdout.endswith("ok\n")


def failures(tmp_path, weight_type, flags=""):
    model = tmp_path / "digits.gguf"
    convert.to_gguf(
        cases.DIGITS, model, weight_type, flags=flags, config=cases.DIGITS_FLAGS, measure=False
    )
    result = run(VERIFY, model, cases.DIGITS.with_suffix(".npz"), "--json")
    names = [check["name"] for check in json.loads(result.stdout)["checks"] if not check["passed"]]
    assert result.returncode == bool(names)
    return names


@pytest.mark.parametrize("weight_type", FILE_TYPES)
def test_the_right_settings_pass_at_every_type(tmp_path, weight_type):
    assert failures(tmp_path, weight_type) == []


@pytest.mark.parametrize(
    ("flags", "check"),
    [
        ("--predict_xstart True", "prediction"),
        ("--noise_schedule linear", "noise_levels"),
        ("--diffusion_steps 4000 --rescale_timesteps True", "timestep_scale"),
        ("--num_head_channels 16", "heads"),
        ("--use_new_attention_order True", "attention_order"),
        ("--model_var_type fixed_small", "variance"),
        ("--clip_denoised False", "clip_denoised"),
        ("--image_size 32 --attention_resolutions 16", "image_size"),
    ],
)
def test_a_wrong_setting_fails_at_the_coarsest_type(tmp_path, flags, check):
    assert check in failures(tmp_path, "q4_0", flags)


def test_a_gradient_of_zeros_fails_at_the_coarsest_type(tmp_path):
    name = "classifier_adaptive"
    weights = cases.weights(name)
    weights["input_blocks.0.0.weight"] *= 0
    convert_object(tmp_path, torch_files.tensors(weights), cases.case(name)["flags"], type="q4_0")
    result = run(VERIFY, tmp_path / "out.gguf", reference_of(name), "--json")
    gradient = json.loads(result.stdout)["checks"][1]
    assert (gradient["name"], gradient["error"], gradient["passed"]) == ("gradient", 1, False)


def test_a_wrong_flag_fails(tmp_path, checkpoint):
    flags = cases.case("grey")["flags"] + " --num_heads 2"
    convert.to_gguf(checkpoint("grey"), tmp_path / "wrong.gguf", flags=flags)
    result = run(VERIFY, tmp_path / "wrong.gguf", reference_of("grey"))
    assert (result.returncode, "FAILED" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"out": None}, "lacks out"),
        ({"out": np.zeros((1, 2, 8, 8))}, "all zeros"),
        ({"out": np.ones(3)}, "the model gives floats"),
        ({"y": np.array([1])}, "unconditional"),
        ({"x": np.array([{}], object)}, "not a whole .npz file of numbers"),
    ],
)
def test_a_reference_that_proves_nothing_is_refused(tmp_path, converted, change, cause):
    arrays = {"x": np.ones((1, 1, 8, 8)), "t": np.ones(1), "out": np.ones((1, 2, 8, 8))} | change
    np.savez(tmp_path / "bad.npz", **{name: a for name, a in arrays.items() if a is not None})
    assert cause in refusal(VERIFY, converted("grey"), tmp_path / "bad.npz")
