"""What a conversion makes of the report of `adm check`, for which a script stands in."""

import json
import shutil

import pytest

import convert
from convert import cli, measurement
from convert.plumbing.errors import MissingFlagsError
from convert.settings.published import Published
from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import contents
from tests.support.networks import model_in

SIZE, HEADS = "--image_size 16", "--num_head_channels 32 --use_new_attention_order True"
COSINE = {"noise_schedule": "cosine", "diffusion_steps": 1000, "prediction": "epsilon"}
ALL = f"{SIZE} {HEADS} --noise_schedule cosine"
AGAINST_COSINE = {"contradicted": ["noise_schedule"], "better": {"noise_schedule": "linear"}}


@pytest.fixture
def weights_say(monkeypatch):
    def say(**fields):
        report = json.dumps({"measured": {}, "contradicted": [], "better": {}} | fields)
        monkeypatch.setattr(measurement, "_BRIDGE", f"print({report!r})")

    return say


@pytest.fixture
def target(tmp_path):
    return tmp_path / "out.gguf"


@pytest.fixture
def published(monkeypatch):
    """The digits model as a published one, so that it needs no flags."""
    shapes = convert.recognise_checkpoint(DIGITS, config=DIGITS_FLAGS).model.structure
    row = Published("digits", 16, 32, 1, shapes.channel_mult, (8,), num_heads=1)
    monkeypatch.setattr("convert.settings.identity.named_by_user", lambda *_: row)


@pytest.mark.parametrize(
    ("flags", "measured"),
    [
        (f"{SIZE} {HEADS}", COSINE),
        (f"{SIZE} --noise_schedule cosine", {"num_heads": 2, "use_new_attention_order": True}),
        (f"{SIZE} --noise_schedule cosine --num_head_channels -1", {"num_heads": 1}),
        (ALL, {"prediction": "v", "norm_num_groups": 16}),
    ],
)
def test_a_clear_measurement_answers_as_a_flag_would(
    tmp_path, target, weights_say, flags, measured
):
    weights_say(measured=measured, contradicted=list(measured), better=measured)
    summary = convert.to_gguf(DIGITS, target, flags=flags)
    assert {summary.settings[name].origin for name in measured} == {"measured"}
    flags += "".join(f" --{name} {value}" for name, value in measured.items())
    convert.to_gguf(DIGITS, tmp_path / "stated.gguf", flags=flags, measure=False)
    assert model_in(target) == model_in(tmp_path / "stated.gguf")


@pytest.mark.parametrize(
    ("flags", "report", "needed"),
    [
        (SIZE, {"measured": COSINE}, {"num_heads", "use_new_attention_order"}),
        (HEADS, {"measured": COSINE}, {"image_size"}),
        (ALL, {"contradicted": ["prediction"], "better": {"prediction": "v"}}, {"prediction"}),
    ],
)
def test_what_it_leaves_open_is_asked_for(tmp_path, target, weights_say, flags, report, needed):
    weights_say(**report)
    with pytest.raises(MissingFlagsError) as error:
        convert.to_gguf(DIGITS, target, flags=flags)
    assert (set(error.value.needed), contents(tmp_path)) == (needed, {})


@pytest.mark.parametrize("script", ["exit(1)", "print('{')", "print('{}')", "print('[1]')"])
def test_a_failed_measurement_settles_nothing(target, monkeypatch, script):
    monkeypatch.setattr(measurement, "_BRIDGE", script)
    with pytest.raises(MissingFlagsError, match="--noise_schedule"):
        convert.to_gguf(DIGITS, target, flags=f"{SIZE} {HEADS}")
    assert "were not measured" in convert.to_gguf(DIGITS, target, flags=ALL).notes[-1]


@pytest.mark.parametrize(
    ("words", "report", "cause"),
    [
        (ALL.split(), AGAINST_COSINE, "--noise_schedule cosine (given)"),
        (["--config", str(DIGITS_FLAGS)], AGAINST_COSINE, f"cosine ({DIGITS_FLAGS.name})"),
        (
            ALL.split(),
            {"contradicted": ["num_heads"], "better": {"num_heads": 4}},
            "--num_head_channels 32 (given)",
        ),
        (
            ["--like", "digits"],
            {"contradicted": ["prediction"], "better": {"prediction": "v"}},
            "--prediction epsilon (published model)",
        ),
    ],
)
@pytest.mark.usefixtures("published")
def test_a_contradicted_statement_is_refused_unless_one_insists(
    tmp_path, target, weights_say, monkeypatch, capsys, words, report, cause
):
    monkeypatch.setenv("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # which --quiet would leave set
    weights_say(**report, measured=report["better"])
    words = [str(DIGITS), str(target), *words]
    assert (cli.main("adm", [*words, "--quiet"]), contents(tmp_path)) == (1, {})
    assert cause in capsys.readouterr().err
    assert cli.main("adm", [*words, "--insist"]) == 0
    assert cause in capsys.readouterr().err
    insisted = model_in(target)
    weights_say()
    assert (cli.main("adm", words), model_in(target)) == (0, insisted)


def test_the_cache_serves_an_insisted_copy_only_to_those_who_insist(
    tmp_path, weights_say, monkeypatch
):
    def with_flags(*args, **options):
        return convert.to_gguf(*args, flags=ALL, **options)

    monkeypatch.setattr("convert.cache.to_gguf", with_flags)
    weights_say(**AGAINST_COSINE)
    source = shutil.copy(DIGITS, tmp_path)
    assert convert.cached_gguf(source, quiet=True, insist=True).is_file()
    with pytest.raises(convert.ConvertError, match=r"`adm convert` .* --insist"):
        convert.cached_gguf(source, quiet=True)
