import json
import resource
import shlex
import shutil
import signal
import sys

import numpy as np
import pytest

import convert
from tests.support import cases
from tests.support import torch_files as tf
from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import CONVERT, contents, refusal, start, succeeds, wait_until
from tests.support.networks import CASE, FLAGS, convert_object, heads_in, metadata

CONFIG = ("--config", DIGITS_FLAGS)
EARLIER = b"GGUF, from an earlier conversion"


@pytest.fixture
def target(tmp_path):
    (path := tmp_path / "out.gguf").write_bytes(EARLIER)
    return path


def test_the_summary_gives_the_model_the_flags_origins_and_sizes(target):
    result = succeeds(
        CONVERT, DIGITS, target, *CONFIG, "--lr", "1e-4", "--num_heads_upsample", "-1"
    )
    assert result.stdout == ""
    for words in (
        "converting",
        "UNet, unconditional",
        DIGITS_FLAGS.name,
        "guided-diffusion's default",
        "MB",
    ):
        assert words in result.stderr
    assert metadata(target)["general.architecture"] == "adm"


def test_json_and_quiet_serve_scripts(target):
    result = succeeds(CONVERT, DIGITS, target, *CONFIG, "--json", "--quiet", "--type", "q8_0")
    summary = json.loads(result.stdout)
    assert (result.stderr, summary["target_bytes"]) == ("", target.stat().st_size)
    assert summary["settings"]["image_size"] == {"value": 16, "origin": DIGITS_FLAGS.name}


def test_flags_pasted_as_one_word_and_before_the_paths(checkpoint, converted, target):
    succeeds(CONVERT, FLAGS, checkpoint(CASE), target)
    assert target.read_bytes() == converted(CASE, "f16").read_bytes()


def test_converting_imports_no_torch_and_loads_no_library(target):
    code = (
        "import convert, sys; convert.to_gguf(sys.argv[1], sys.argv[2], config=sys.argv[3]);"
        "print({'torch', 'runtime_bridge'} & set(sys.modules))"
    )
    assert succeeds([sys.executable, "-c", code], DIGITS, target, DIGITS_FLAGS).stdout == "set()\n"


def test_the_command_that_a_refusal_prints_can_be_completed(tmp_path, target):
    source = shutil.copy(DIGITS, tmp_path / "it's a $model.pt")
    command = refusal(CONVERT, source, target).splitlines()[-1]
    answers = {
        "PIXELS": "16",
        "HEADS": "2",
        "FALSE_OR_TRUE": "False",
        "EPSILON_OR_XSTART_OR_V": "epsilon",
        "LINEAR_OR_COSINE": "cosine",
        "STEPS": "1000",
    }
    succeeds([sys.executable], *[answers.get(word, word) for word in shlex.split(command)[1:]])
    assert max(heads_in(metadata(target))) == 2


def test_list_shows_tensors_and_the_architecture():
    listing = json.loads(succeeds(CONVERT, DIGITS, "--list", "--json").stdout)
    assert "widths 32-64" in listing["architecture"]
    assert {"name": "out.2.bias", "dtype": "float32", "shape": [6], "unreadable": None} in listing[
        "tensors"
    ]


def test_names_cannot_drive_the_terminal(tmp_path):
    source = tf.save({"\x1b[2J\nfake": tf.tensor(np.zeros(1))}, tmp_path / "m.pt")
    assert succeeds(CONVERT, source, "--list").stdout.startswith("\\x1b[2J\\nfake  float64  (1,)\n")


def test_a_folder_must_hold_one_checkpoint(tmp_path, target):
    assert "holds no .pt" in refusal(CONVERT, tmp_path, target)
    shutil.copy(DIGITS, tmp_path / "MODEL.PT")
    succeeds(CONVERT, tmp_path, target, *CONFIG)
    shutil.copy(DIGITS, tmp_path / "ema.pt")
    assert "MODEL.PT, ema.pt" in refusal(CONVERT, tmp_path, target, *CONFIG)


@pytest.mark.parametrize(
    ("args", "status", "cause"),
    [
        (["missing.pt", "out.gguf"], 1, "missing.pt: cannot be read"),
        (["out.gguf", "model.pt"], 1, "give the checkpoint first"),
        ([DIGITS_FLAGS, "out.gguf"], 1, "not a checkpoint"),
        (
            ["model.pt", "out.gguf", *CONFIG, "--num_channels", "64"],
            1,
            "model.pt: --num_channels 64",
        ),
        (["model.pt", "out.gguf", "--config", "missing.yaml"], 1, "missing.yaml: cannot be read"),
        (["model.pt", "./model.pt", *CONFIG], 1, "the output is the input"),
        (["model.pt", "link.gguf", *CONFIG], 1, "the output is the input"),
        ([DIGITS, "model.pt", *CONFIG], 1, "would replace a checkpoint"),
        (["model.pt", ".", *CONFIG], 1, "not a regular file"),
        (["model.pt", "missing/out.gguf", *CONFIG], 1, "cannot be written"),
        (["model.pt", "out.gguf", "--num_haeds", "4"], 2, "did you mean --num_heads"),
        (["model.pt", "out.gguf", "--type", "q3"], 2, "--type"),
        (["model.pt", "out.gguf", "--raw", *CONFIG], 2, "takes no model flags"),
        (["model.pt"], 2, "OUT.gguf or --list"),
    ],
)
def test_a_refusal_leaves_every_file_as_it_was(tmp_path, target, args, status, cause):
    shutil.copy(DIGITS, tmp_path / "model.pt")
    (tmp_path / "link.gguf").symlink_to("model.pt")
    before = contents(tmp_path)
    assert cause in refusal(CONVERT, *args, status=status, cwd=tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("value", "file_type", "cause"),
    [
        (np.nan, "f32", "NaN or infinity"),
        (-np.inf, "q8_0", "NaN or infinity"),
        (65520, "f16", "too large for f16; use --type bf16"),
        (1e7, "q8_0", "too large for q8_0"),
    ],
)
def test_weights_that_cannot_be_stored(tmp_path, target, value, file_type, cause):
    weights = cases.weights(CASE)
    weights["middle_block.0.in_layers.2.weight"][-1, -1, 0, 1] = value
    with pytest.raises(
        convert.ConvertError, match=f"'middle_block.0.in_layers.2.weight' .*{cause}"
    ):
        convert_object(tmp_path, tf.tensors(weights), type=file_type)
    assert sorted(contents(tmp_path)) == ["model.pt", "out.gguf"]
    assert target.read_bytes() == EARLIER


@pytest.mark.parametrize("damage", [b"\0\0\0\0", b"\xff\xff\xff\xff"], ids=["plausible", "nan"])
def test_damaged_tensor_data_is_caught_while_streaming(tmp_path, checkpoint, target, damage):
    original = cases.weights(CASE)["middle_block.1.qkv.weight"].tobytes()[400:416]
    data = checkpoint(CASE).read_bytes().replace(original, damage + original[4:])
    (source := tmp_path / "model.pt").write_bytes(data)
    with pytest.raises(convert.ConvertError, match="fails its CRC"):
        convert.to_gguf(source, target, flags=FLAGS)
    assert target.read_bytes() == EARLIER


def test_a_write_that_fails_as_on_a_full_disk(tmp_path, target):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "enough free space" in refusal(CONVERT, DIGITS, target, *CONFIG, preexec_fn=limit)
    assert contents(tmp_path) == {"out.gguf": EARLIER}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_nothing_behind(tmp_path, target, number):
    count = 2_000_000_000
    header = json.dumps(
        {"w": {"dtype": "F32", "shape": [count // 32, 32], "data_offsets": [0, 4 * count]}}
    )
    with (source := tmp_path / "slow.safetensors").open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header.encode())
        file.truncate(file.tell() + 4 * count)  # a hole, which takes no disk
    with start(CONVERT, source, target, "--raw", "--quiet") as process:
        wait_until(lambda: any(tmp_path.glob(".*.part")), process)
        process.send_signal(number)
        assert (process.communicate()[1], process.returncode) == ("interrupted\n", 128 + number)
    source.unlink()
    assert contents(tmp_path) == {"out.gguf": EARLIER}
