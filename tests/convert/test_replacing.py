"""What a conversion may replace, and what a killed one leaves."""

import shutil
import sys

import pytest

import convert
from convert.plumbing.atomic import replacing
from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import CONVERT, contents, refusal, run, succeeds

OPTIONS = ("--config", DIGITS_FLAGS)


@pytest.mark.parametrize("name", ["best.pth.tar", "notes", "out.gguf"])
def test_another_kind_of_file_stays_whatever_its_name(tmp_path, name):
    target = shutil.copy(DIGITS, tmp_path / name)
    with pytest.raises(convert.ConvertError, match="--overwrite"):
        convert.to_gguf(DIGITS, target, config=DIGITS_FLAGS)
    assert contents(tmp_path) == {name: DIGITS.read_bytes()}
    succeeds(CONVERT, DIGITS, target, *OPTIONS, "--overwrite")
    assert target.read_bytes().startswith(b"GGUF")


def test_an_input_stays_even_under_overwrite(tmp_path):
    source, flags = shutil.copy(DIGITS, tmp_path), shutil.copy(DIGITS_FLAGS, tmp_path)
    (tmp_path / "linked").hardlink_to(source)
    before = contents(tmp_path)
    for outputs in (["linked"], [flags], ["a.gguf", "--depfile", source]):
        message = refusal(CONVERT, source, *outputs, "--config", flags, "--overwrite", cwd=tmp_path)
        assert "is the input" in message
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "text", ["a.gguf: a.pt\n\tconvert $< $@\n", "all: a.gguf\n", "# a.gguf: the model\n"]
)
def test_a_makefile_is_no_depfile(tmp_path, text):
    (tmp_path / "Makefile").write_text(text)
    message = refusal(CONVERT, DIGITS, "a.gguf", *OPTIONS, "--depfile", "Makefile", cwd=tmp_path)
    assert "Makefile: it exists" in message
    assert contents(tmp_path) == {"Makefile": text.encode()}


def test_a_rebuild_replaces_empty_files_and_its_own(tmp_path):
    (tmp_path / "a.gguf").touch()
    (tmp_path / "a.d").touch()
    for name in ("a.gguf", "a.gguf", "b", "b"):
        convert.to_gguf(DIGITS, tmp_path / name, config=DIGITS_FLAGS, depfile=tmp_path / "a.d")
        assert (tmp_path / "a.d").read_text().startswith(f"{tmp_path / name}: ")
    with pytest.raises(convert.ConvertError, match="the depfile is the output"):
        convert.to_gguf(DIGITS, tmp_path / "c", config=DIGITS_FLAGS, depfile=tmp_path / "c")


def test_a_file_that_appears_meanwhile_stays(tmp_path):
    target = tmp_path / "a.gguf"
    with pytest.raises(convert.ConvertError, match="--overwrite"):
        convert.to_gguf(
            DIGITS, target, config=DIGITS_FLAGS, progress=lambda *_: target.write_text("mine")
        )
    assert contents(tmp_path) == {"a.gguf": b"mine"}


def test_only_the_partial_files_of_dead_writers_are_removed(tmp_path):
    target = tmp_path / "a.gguf"
    dying = (
        "import convert, os, sys; source, target, flags = sys.argv[1:]; "
        "convert.to_gguf(source, target, config=flags, progress=lambda *_: os.kill(os.getpid(), 9))"
    )
    for _ in range(2):
        assert run([sys.executable, "-c", dying], DIGITS, target, DIGITS_FLAGS).returncode == -9
        assert len(contents(tmp_path)) == 1
    (tmp_path / ".a.gguf.download.part").touch()
    with replacing(target) as live:
        succeeds(CONVERT, DIGITS, target, *OPTIONS)
        assert set(contents(tmp_path)) == {"a.gguf", ".a.gguf.download.part", live.name}
