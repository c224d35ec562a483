import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import convert
from convert.settings.files.flag_files import read_flag_files
from convert.settings.flags import PARSERS, parse_flags
from convert.settings.values import values_of as plain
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
\t"learn_sigma": true, "num_head_channels": 64.0, "num_heads_upsample": null, "SHA": "00"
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
    "defaults": """#!/bin/bash
#SBATCH --nodes 1
HEAD="${HEAD:-64}"
SIZE=${1:-256}; UNPASSED="--noise_schedule cosine"
ARGS=(--image_size "$SIZE"
      --attention_resolutions ${ATTENTION-32,16,8})
if [ -n "$RESUME" ]; then
    DATA=$RESUME/data
fi
echo "it's $UNPASSED"
cd "$(dirname "$0")" && mpiexec -n $GPUS python $HOME/image_train.py "${ARGS[@]}" \\
    --learn_sigma True --num_head_channels $HEAD --data_dir $DATA "$@" 2>&1 | tee $LOG
python image_sample.py --image_size 64 $UNPASSED
""",
    "batch": """@echo off
REM it's the model
set size=256
SET "MODEL_FLAGS=--image_size %SIZE% --attention_resolutions 32,16,8"
set MODEL_FLAGS=%MODEL_FLAGS% --learn_sigma True
set UNPASSED=--noise_schedule cosine
if exist out\\last.pt set RESUME=out\\last.pt
python scripts\\image_train.py --data_dir "C:\\my data\\" %model_flags% ^
    --resume_checkpoint %RESUME% --num_head_channels 64 %*
pause
""",
    "python": """model_config = model_and_diffusion_defaults()
if diffusion_model == 'custom':
    model_config.update({
        'attention_resolutions': '32, 16, 8',  # as trained
        'image_size': 256,
        'use_checkpoint': use_checkpoint,
        'timestep_respacing': f'ddim{steps}',
    })
model_config['learn_sigma'] = True
model_config.update(num_head_channels=64)
""",
    "namespace": """Namespace(image_size=256, attention_resolutions='32,16,8', learn_sigma=True,
num_head_channels=64, schedule_sampler='uniform', gpu=0)""",
    "sections": """model:
  target: mine.UNetModel
  params: {input_size: 256, attention_resolutions: [32, 16, 8], num_head_channels: 64, dims: 2}
diffusion:
  params: {learn_sigma: true, sampling_timesteps: 50, min_snr: false}
model_ir:
  params: {num_heads: [6, 6], img_size: 64}
lr_scheduler: {name: cosine, warmup_steps: 500}
n_channels: 3
""",
}


SUFFIXES = {
    ".yaml": "dps repaint sections",
    ".JSON": "json",
    ".sh": "variables command defaults",
    ".bat": "batch",
    ".py": "python namespace",
}
NAMED = [(layout, suffix) for suffix, layouts in SUFFIXES.items() for layout in layouts.split()]


def values_of(tmp_path, text, encoding="utf-8", flags="", suffix=""):
    (path := tmp_path / f"config{suffix}").write_bytes(text.encode(encoding))
    return plain(read_flag_files([path], parse_flags(flags)))


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-8", " \r")]
)
@pytest.mark.parametrize(("layout", "suffix"), NAMED)
def test_each_layout_however_it_is_saved(tmp_path, layout, suffix, encoding, line_end):
    # A space after a continuation changes a command, so that is tested among the faults.
    text = re.sub(r"([\\^]) \r", "\\1\r", LAYOUTS[layout].replace("\n", line_end))
    assert values_of(tmp_path, text, encoding, suffix=suffix) == EXPECTED
    if suffix != ".bat":
        assert values_of(tmp_path, text, encoding) == EXPECTED


@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".sh", "# first set N=3\ncat <<END\nnote: {a: 1}\nEND\npython t.py --image_size 8"),
        (".yaml", "image_size: 8\nnotes: |\n  N=3\n  set N=4\n"),
        (".py", "image_size = 8"),
        (".py", "class Config:\n    image_size: int = 8\n    name: str"),
        (".py", "lr, image_size = 1, 8"),
        (".py", "size = image_size = 8"),
        (".txt", "--lr 1 \\ \n--image_size 8\n--dropout 0"),
        (".cmd", "set N=8\npython t.py --image_size %N% >log 2>&1\nexit /b\npy t.py --num_heads 1"),
    ],
)
def test_the_suffix_decides_the_reader(tmp_path, suffix, text):
    assert values_of(tmp_path, text, suffix=suffix) == {"image_size": 8}


@pytest.mark.parametrize(
    ("suffix", "text", "cause"),
    [
        (".yaml", "F='--image_size 8'", "not a mapping"),
        (".json", "image_size: 8", "JSON is malformed.*; correct it$"),
        (".yaml", "noise_schedule: cosine.", "is 'cosine.'"),
        (".py", "python t.py --image_size 8", "Python is malformed"),
        (".py", "image_size = 8\nimage_size *= 2", "whole number"),
        (".txt", LAYOUTS["batch"], "end its name in"),
        (".bat", "set S=8\nif a==%1 set S=9\npython t.py --image_size %S%", "line 2 may set S"),
        (".bat", "set S=8\nif a==%1 (\nset S=9\n)\npython t.py --image_size %S%", "line 3 may"),
        (".bat", "set S=8\nset /a S*=2\npython t.py --image_size %S%", "line 2 may set S"),
        (".bat", "set S=8\ncall site\npython t.py --image_size %S%", "line 2 runs other code"),
        (".bat", "set S=8\ngoto a\nset S=9\n:a\npython t.py --image_size %S%", "line 2: jumps"),
        (".bat", "python t.py --image_size 8 ^ \n--num_heads 2", "line 2: .* continuation"),
    ],
)
def test_a_file_is_held_to_its_kind(tmp_path, suffix, text, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        values_of(tmp_path, text, suffix=suffix)


def test_the_second_file_of_dps(tmp_path):
    text = (
        "sampler: ddpm\nsteps: 500\nnoise_schedule:\u00a0Cosine\nmodel_mean_type: "
        "start_x\ntimestep_respacing: 1000"
    )
    assert values_of(tmp_path, text) == {
        "diffusion_steps": 500,
        "noise_schedule": "cosine",
        "prediction": "xstart",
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
    "out_channels": 3,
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
        ('{"image_size": 64', "JSON is malformed"),
        ('{"image_size": 64, "image_size": 32}', "given twice"),
        ("image_size: 64\nnoise_schedule:", "make it linear or cosine"),
        ("learn_sigma: perhaps", "True or False"),
        ("model_mean_type: previous_x", "not supported"),
        ('FLAGS="--image_size 64', "check the quotes"),
        ('FLAGS="--image_size 64 \u2013num_heads 2"', "belongs to no flag"),
        ('MODEL_FLAGS="$BASE_FLAGS --image_size 64"', "BASE_FLAGS is not set"),
        ("python t.py --image_size 64 --noise_schedule $1", "depend on the environment"),
        ("python t.py --image_size $(cat size)", "depend on the environment"),
        ("python t.py --image_size 64 $EXTRA", "depend on the environment"),
        ("S=64\nif true; then S=32; fi\npython t.py --image_size $S", "under a condition"),
        ('F="--lr 1"\n[ "$X" ] && F="$F --num_heads 2"\npython t.py $F', "line 2: .* only plain"),
        ("case $1 in\na) S=8;;\nb) S=9;;\nesac\npython t.py --image_size $S", "under a condition"),
        ("python t.py --image_size 8 \\ \n--num_heads 2", "line 2: .* continuation"),
        ("python t.py --image_size 8 --use_new True", "unclear which flag"),
        ("python t.py --channel_mult 1 2", "'2' belongs to no flag"),
        ("A='--image_size 8'\nB='--image_size 16'", "given twice"),
        ("python main.py\npython sample.py --image_size 8", "line 2: .* or line 1 trained"),
        ("F='--image_size 8'\necho python train.py $F --num_heads 2 | sbatch", "only plain"),
        ("python train.py --image_size 8\npython train.py --num_heads 1", "line 1 trained"),
        ("python t.py --image_size 8 --predict_flow True", "predict_flow is 'True'"),
        ("predict_v: true\npredict_xstart: true", "both True"),
        ("{'diffusion_steps': steps * 2}", "make it a whole number"),
        ("image_size: 8\ntimesteps: 4000", "timesteps is '4000'.*--diffusion_steps"),
        ("diffusion: {steps: 50, num_timesteps: 60}", "given twice"),
        ("diffusion: {mean_type: VELOCITY}", "diffusion.mean_type is 'VELOCITY'"),
        ("diffusion: {noise_schedule: linear, zero_snr: true}", "zero_snr .* not supported"),
        ("diffusion: {noise_schedule: linear, linear_start: 0.0015}", "linear_start"),
        ("diffusion: {noise: {type: cosine}}", "diffusion.noise.type .*--noise_schedule"),
        ("diffusion: {schedule: quad}", "diffusion.schedule .* linear or cosine"),
        ("model: {num_heads: 2, headDim: 8}", "headDim .*--num_head_channels"),
        ("model: {image_size: 8, activation: relu}", "activation"),
        ("image_size: 8\ntraining: {noise_schedule: cosine}", "training.noise_schedule"),
        (
            "a: &a {x: 1}\n"
            + "".join(
                f"{b}: &{b} {{x: *{a}, y: *{a}, z: *{a}}}\n"
                for a, b in zip("abcdefghijklmnopq", "bcdefghijklmnopqr", strict=True)
            ),
            "expand without end",
        ),
        ("python sample.py --image_size 64 -num_heads 2", "belongs to no flag"),
        ("A=x\n" + 'A="$A $A"\n' * 60, "expand without end"),
        ("F='--image_size 8'\necho \"python t.py $F --num_heads 2\" >job", "none of the model's"),
        ("name: run", "none of the model's flags"),
        ("#" * 200_000, "past the limit"),
    ],
    ids=lambda text: text[:24],
)
def test_a_faulty_file_is_named_with_the_cause(tmp_path, text, cause):
    with pytest.raises(convert.ConvertError, match=f"config: .*{cause}") as error:
        values_of(tmp_path, text)
    assert not isinstance(error.value, convert.plumbing.errors.UsageError)


def test_a_diffusion_section_under_other_names(tmp_path):
    text = (
        "diffusion: {steps: 500, schedule_name: Cosine, mean_type: START_X, var_type: FIXED_SMALL}"
    )
    assert values_of(tmp_path, text) == {
        "diffusion_steps": 500,
        "noise_schedule": "cosine",
        "prediction": "xstart",
        "sigma_small": True,
    }


def test_a_flag_settles_the_key_that_is_not_understood(tmp_path):
    text = "model: {image_size: 8, n_heads: 2}"
    assert values_of(tmp_path, text, flags="--num_heads 2") == {"image_size": 8, "num_heads": 2}


@settings(max_examples=300)
@given(st.sampled_from(NAMED), st.data())
def test_a_mangled_file_is_read_or_refused(tmp_path, named, data):
    text, suffix = LAYOUTS[named[0]], data.draw(st.sampled_from(["", named[1]]))
    start, length = data.draw(st.integers(0, len(text))), data.draw(st.integers(0, 20))
    text = (
        text[:start]
        + data.draw(st.text("${}()[]:=-%\"'\\\n &*#,a1\0", max_size=5))
        + text[start + length :]
    )
    try:
        found = values_of(tmp_path, text, suffix=suffix)
    except convert.ConvertError as error:
        found = {error.path.stem}
    assert set(found) <= {*PARSERS, "config"}


def test_utf_16_is_named(tmp_path):
    with pytest.raises(convert.ConvertError, match="save it as UTF-8"):
        values_of(tmp_path, "image_size: 64", "utf-16")


def test_later_files_and_then_the_command_line_prevail(tmp_path):
    (second := tmp_path / "second.yaml").write_text("noise_schedule: linear\npredict_xstart: true")
    summary = convert.to_gguf(
        DIGITS,
        tmp_path / "out.gguf",
        config=[DIGITS_FLAGS, second],
        flags="--predict_xstart no",
        measure=False,
    )
    origins = {
        name: summary.settings[name].origin
        for name in ("image_size", "noise_schedule", "prediction")
    }
    assert list(origins.values()) == [DIGITS_FLAGS.name, "second.yaml", "given"]
