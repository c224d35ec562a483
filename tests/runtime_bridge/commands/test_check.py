import json
import math
from unittest import mock

import numpy as np
import pytest

import convert
from convert.plumbing.errors import ConvertError, MissingFlagsError
from runtime_bridge import Model
from runtime_bridge.commands.contest import Contest
from runtime_bridge.commands.readings import Scorer
from tests.support import torch_files
from tests.support.cases import DATA, DIGITS, DIGITS_FLAGS
from tests.support.commands import BRIDGE, refusal, run, succeeds

SHAPES, SPOTS = (DATA / "trained" / name for name in ("shapes16", "spots16.pt"))
# Those of its training.
SPOTS_FLAGS = {
    "image_size": 16,
    "num_heads": 4,
    "use_new_attention_order": True,
    "norm_num_groups": 8,
    "noise_schedule": "linear",
    "diffusion_steps": 1000,
    "prediction": "epsilon",
}
TRAINED = {
    "digits": (DIGITS, {"config": DIGITS_FLAGS}),
    "shapes": (SHAPES, {}),
    "spots": (SPOTS, {"flags": SPOTS_FLAGS}),
}


def findings(path, seed=0):
    model, rivals = Model(path, "cpu", 1), convert.Rivals(path)
    scorer = Scorer(model, rivals, lambda data: Model(data, "cpu", 1), 16, 48, math.inf, seed)
    return Contest(rivals, scorer).hold()


def spots(folder, **changes):
    convert.to_gguf(SPOTS, folder / "out.gguf", flags=SPOTS_FLAGS | changes, measure=False)
    return folder / "out.gguf"


@pytest.mark.parametrize("name", ["predict_xstart", "upsampler", "updown_class_cond", "grey"])
def test_an_untrained_model_is_left_at_once(converted, name):
    report = json.loads(succeeds(BRIDGE, "check", converted(name), "--quick", "--json").stdout)
    assert (report["verdict"], report["measured"], report["better"]) == ("inconclusive", {}, {})
    assert sum(reading["in_file"] for reading in report["readings"]) == 1
    assert len(report["readings"]) <= 4


@pytest.mark.parametrize("name", TRAINED)
def test_the_right_settings_are_not_called_wrong(tmp_path, name):
    source, options = TRAINED[name]
    convert.to_gguf(source, tmp_path / "out.gguf", measure=False, **options)
    for seed in range(2):
        found = findings(tmp_path / "out.gguf", seed)
        assert found.has_skill
        assert not found.better


@pytest.mark.parametrize(
    "wrong",
    [
        {"use_new_attention_order": False},
        {"downsample_padding": 0},
        {"norm_num_groups": 16, "flip_sin_to_cos": False},
    ],
)
def test_wrong_settings_are_found(tmp_path, wrong):
    right = SPOTS_FLAGS | {"downsample_padding": 1, "flip_sin_to_cos": True}
    assert findings(spots(tmp_path, **wrong)).better == {name: right[name] for name in wrong}


def test_even_a_weak_model_shows_what_it_predicts(tmp_path):
    options = {"config": DIGITS_FLAGS, "flags": "--predict_xstart True"}
    (target := tmp_path / "out.gguf").write_bytes(b"GGUF of old")
    with pytest.raises(ConvertError, match=r"better with --prediction epsilon.*--insist"):
        convert.to_gguf(DIGITS, target, **options)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"GGUF of old"]
    summary = convert.to_gguf(DIGITS, target, insist=True, **options)
    assert "the weights contradict --prediction xstart" in summary.notes[0]
    result = run(BRIDGE, "check", target, "--only", "prediction")
    assert result.returncode == 1
    assert result.stdout.endswith("convert again with --prediction epsilon\n")


def test_a_clear_measurement_answers_an_open_question(tmp_path):
    flags = {k: v for k, v in SPOTS_FLAGS.items() if k != "use_new_attention_order"}
    summary = convert.to_gguf(SPOTS, tmp_path / "out.gguf", flags=flags)
    order = summary.settings["use_new_attention_order"]
    assert (order.value, order.origin) == (True, "measured")
    assert "--use_new_attention_order True" in summary.notes[0]
    with (
        mock.patch.dict("os.environ", ADM_LIBRARY=str(tmp_path / "absent.so")),
        pytest.raises(MissingFlagsError, match="--use_new_attention_order"),
    ):
        convert.to_gguf(SPOTS, tmp_path / "out.gguf", flags=flags)


def test_a_setting_that_cannot_be_measured_is_named(converted):
    message = refusal(BRIDGE, "check", converted("grey"), "--only", "image_size", status=2)
    assert "'image_size' cannot be measured" in message


def test_a_briefly_trained_model_is_not_grainy():
    def texture(images):
        x = np.clip(images, -1, 1)
        return np.abs(np.diff(x, 2, 2)[..., 1:-1] + np.diff(x, 2, 3)[..., 1:-1, :]).mean()

    model = Model(SHAPES, "cpu", 1)
    most = 1.3 * texture(model.sample(8, sampler="ddpm", steps=200))
    assert texture(model.sample(8)) <= most < texture(model.sample(8, sampler="ipndm"))


@pytest.mark.parametrize("weight_type", ["f32", "q4_0"])
@pytest.mark.parametrize("is_new", [False, True])
def test_a_rival_computes_what_its_own_conversion_would(tmp_path, weight_type, is_new):
    changes = {"num_heads": 2, "use_new_attention_order": is_new, "norm_num_groups": 4}
    changes |= {"flip_sin_to_cos": False, "freq_shift": 1, "downsample_padding": 0}
    ours, theirs = tmp_path / "ours.gguf", tmp_path / "theirs.gguf"
    for target, flags in ((ours, {"use_new_attention_order": False}), (theirs, changes)):
        convert.to_gguf(SPOTS, target, weight_type, flags=SPOTS_FLAGS | flags, measure=False)
    before = ours.read_bytes()
    rival = convert.Rivals(ours).contents(convert.Rivals(theirs).own)
    x = np.random.default_rng(0).standard_normal((2, 3, 16, 16))
    assert (Model(rival, "cpu").forward(x, 300) == Model(theirs, "cpu").forward(x, 300)).all()
    assert ours.read_bytes() == before


@pytest.mark.parametrize("prefix", ["", "model.diffusion_model."], ids=["guided", "CompVis"])
def test_a_rival_has_the_betas_of_its_own_conversion(tmp_path, prefix):
    weights = {prefix + name: t.numpy() for name, t in convert.read_checkpoint(SPOTS).items()}
    source = torch_files.save(torch_files.tensors(weights), tmp_path / "a.pt")
    paths = {steps: tmp_path / f"{steps}.gguf" for steps in (1000, 4000)}
    for steps, path in paths.items():
        flags = SPOTS_FLAGS | {"diffusion_steps": steps, "rescale_timesteps": False}
        convert.to_gguf(source, path, flags=flags, measure=False)
    betas, _ = convert.Rivals(paths[1000]).steps(convert.Rivals(paths[4000]).own)
    np.testing.assert_array_equal(betas, Model(paths[4000], "cpu").schedule.betas)
