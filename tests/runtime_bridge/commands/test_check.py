import json
from unittest import mock

import pytest

import convert
from convert.plumbing.errors import MissingFlagsError
from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import BRIDGE, run, succeeds


@pytest.mark.parametrize(
    "name", ["digits16_diffusion", "predict_xstart", "upsampler", "updown_class_cond", "grey"]
)
def test_a_weak_or_untrained_model_is_inconclusive(converted, name):
    report = json.loads(succeeds(BRIDGE, "check", converted(name), "--quick", "--json").stdout)
    assert report["verdict"] == "inconclusive"
    assert sum(reading["in_file"] for reading in report["readings"]) == 1


def test_even_a_weak_model_shows_what_it_predicts(tmp_path):
    flags = "--predict_xstart True"
    summary = convert.to_gguf(DIGITS, tmp_path / "out.gguf", config=DIGITS_FLAGS, flags=flags)
    assert "as well with --prediction epsilon; check" in summary.notes[0]
    result = run(BRIDGE, "check", tmp_path / "out.gguf")
    assert result.returncode == 1
    assert result.stdout.endswith("convert again with --prediction epsilon\n")


def test_a_default_that_the_weights_contradict_is_refused_and_nothing_is_lost(tmp_path):
    (target := tmp_path / "out.gguf").write_bytes(b"GGUF of old")
    with (
        mock.patch.dict("convert.settings.from_flags._DEFAULTS", predict_xstart=True),
        pytest.raises(MissingFlagsError, match=r"as with the defaults.*: --prediction epsilon$"),
    ):
        convert.to_gguf(DIGITS, target, config=DIGITS_FLAGS)
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"GGUF of old"]
