import pytest

import convert
from convert.configs.flag_files import read_flag_file
from tests.support.cases import DIGITS, DIGITS_FLAGS

EXPECTED = {
    "image_size": 256,
    "attention_resolutions": (32, 16, 8),
    "learn_sigma": True,
    "num_head_channels": 64,
}
LAYOUTS = {
    "dps": """# a model
image_size: 256
channel_mult: ""
learn_sigma: True
attention_resolutions: "32,16,8"
num_head_channels: 64
model_path: models/größe.pt
""",
    "repaint": """attention_resolutions: 32,16,8
image_size: 256
learn_sigma: true
num_head_channels: 64
num_heads_upsample:
timestep_respacing: '250'
schedule_jump_params:
  t_T: 250
data:
  eval:
    paper_face_mask:
      image_size: 64
      class_cond: false
""",
    "json": """{
\t"image_size": 256, "attention_resolutions": [32, 16, 8],
\t"learn_sigma": true, "num_head_channels": 64, "num_heads_upsample": null, "SHA": "00"
}""",
    "variables": """#!/bin/sh
# MODEL_FLAGS="--image_size 64"
SIZE=256
MODEL_FLAGS="--num_heads 1"
export MODEL_FLAGS="--attention_resolutions 32,16,8 \\
    --image_size $SIZE --p2_gamma 1"
DIFFUSION_FLAGS='--learn_sigma True'  # it's needed
MODEL_FLAGS+=" --num_head_channels 64"
""",
    "command": """FLAGS=\u201c--image_size 256 --num_head_channels 32\u201d
mpiexec -n 4 python scripts/image_sample.py $FLAGS --learn_sigma=True \\
  --attention_resolutions "32, 16, 8" --num_head_channels 64 --my_option 3 > log.txt
""",
}


def values_of(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "config").write_bytes(text.encode(encoding))
    return {name: setting.value for name, setting in read_flag_file(path).items()}


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", " \r")]
)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_however_it_is_saved(tmp_path, layout, encoding, line_end):
    assert values_of(tmp_path, LAYOUTS[layout].replace("\n", line_end), encoding) == EXPECTED


def test_the_second_file_of_dps(tmp_path):
    text = (
        "sampler: ddpm\nsteps: 500\nnoise_schedule:\u00a0Cosine\nmodel_mean_type: "
        "start_x\ntimestep_respacing: 1000"
    )
    assert values_of(tmp_path, text) == {
        "diffusion_steps": 500,
        "noise_schedule": "cosine",
        "predict_xstart": True,
    }


DDRM = """data: {image_size: 256, channels: 3}
diffusion: {beta_schedule: linear, beta_end: 0.02, num_diffusion_timesteps: 1000}
model:
  var_type: fixedsmall
  out_channels: 3
"""
DDRM_COMMON = {
    "image_size": 256,
    "noise_schedule": "linear",
    "beta_end": 0.02,
    "diffusion_steps": 1000,
    "rescale_timesteps": False,
}


def test_ddrm_with_openai_weights_ignores_the_variance_that_they_contradict(tmp_path):
    assert values_of(tmp_path, DDRM + "  type: openai\n  learn_sigma: True") == DDRM_COMMON | {
        "learn_sigma": True
    }


def test_ddrm_with_ddpm_weights(tmp_path):
    own = {"sigma_small": True, "num_channels": 128, "attention_resolutions": (16,)}
    assert (
        values_of(tmp_path, DDRM + "  type: simple\n  ch: 128\n  attn_resolutions: [16, ]")
        == DDRM_COMMON | own
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image_size: 64\nnum_head_chanels: 64", "did you mean --num_head_channels"),
        ("image_size: [64", "YAML is malformed"),
        ('{"image_size": 64,}', "JSON is malformed"),
        ('{"image_size": 64, "image_size": 32}', "given twice"),
        ("image_size: 64\nnoise_schedule:", "make it linear or cosine"),
        ("learn_sigma: perhaps", "True or False"),
        ("model_mean_type: previous_x", "not supported"),
        ('FLAGS="--image_size 64', "check the quotes"),
        ('FLAGS="--image_size 64 \u2013num_heads 2"', "belongs to no flag"),
        ('MODEL_FLAGS="$BASE_FLAGS --image_size 64"', "belongs to no flag"),
        ("python sample.py --image_size 64 -num_heads 2", "belongs to no flag"),
        ("A=x\n" + 'A="$A $A"\n' * 60, "expand without end"),
        ("name: run", "none of the model's flags"),
        ("#" * 200_000, "past the limit"),
    ],
    ids=lambda text: text[:24],
)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(convert.ConvertError, match=f"config: .*{cause}") as error:
        values_of(tmp_path, text)
    assert not isinstance(error.value, convert.plumbing.errors.UsageError)


def test_utf_16_is_named(tmp_path):
    with pytest.raises(convert.ConvertError, match="save it as UTF-8"):
        values_of(tmp_path, "image_size: 64", "utf-16")


def test_later_files_and_then_the_command_line_prevail(tmp_path):
    (second := tmp_path / "second.yaml").write_text("noise_schedule: linear\npredict_xstart: true")
    summary = convert.to_gguf(
        DIGITS, tmp_path / "out.gguf", config=[DIGITS_FLAGS, second], flags="--predict_xstart no"
    )
    origins = {
        name: summary.settings[name].origin
        for name in ("image_size", "noise_schedule", "predict_xstart")
    }
    assert list(origins.values()) == [DIGITS_FLAGS.name, "second.yaml", "given"]
