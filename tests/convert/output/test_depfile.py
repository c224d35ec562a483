import shutil

from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import CONVERT, refusal, run, succeeds


def test_make_sees_every_input_whatever_its_name(tmp_path):
    flags = shutil.copy(DIGITS_FLAGS, tmp_path / "run #2 $HOME.flags")
    succeeds(CONVERT, DIGITS, "a.gguf", "--config", flags.name, "--depfile", "a.d", cwd=tmp_path)
    (tmp_path / "Makefile").write_text("a.gguf:\n\tconvert\ninclude a.d\n")

    def is_stale(*options):
        return run(["make", "--question", "a.gguf"], *options, cwd=tmp_path).returncode

    assert [is_stale(), is_stale("-W", flags.name), is_stale("-W", DIGITS)] == [0, 1, 1]


def test_it_never_replaces_an_input(tmp_path):
    flags = shutil.copy(DIGITS_FLAGS, tmp_path / "a.flags")
    message = refusal(CONVERT, DIGITS, tmp_path / "a.gguf", "--config", flags, "--depfile", flags)
    assert "is the input" in message
    assert flags.read_bytes() == DIGITS_FLAGS.read_bytes()
