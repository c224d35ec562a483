"""hf: sources, from a Hub cache that the test lays out itself."""

import shutil

import pytest

from tests.support.cases import DIGITS, DIGITS_FLAGS
from tests.support.commands import CONVERT, ENVIRONMENT, refusal, succeeds


@pytest.fixture
def offline(tmp_path):
    repository, revision = tmp_path / "hub" / "models--owner--digits", "0" * 40
    (repository / "snapshots" / revision / "runs").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    for name in ("ema[1].pt", "runs/model.pt"):
        shutil.copy(DIGITS, repository / "snapshots" / revision / name)
    return {
        "cwd": tmp_path,
        "env": ENVIRONMENT | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"},
    }


@pytest.mark.parametrize("name", ["ema[1].pt", "runs/model.pt"])
def test_one_file_of_a_repository(tmp_path, converted, offline, name):
    succeeds(CONVERT, f"hf:owner/digits/{name}", "out.gguf", "--config", DIGITS_FLAGS, **offline)
    assert (tmp_path / "out.gguf").read_bytes() == converted(
        "digits16_diffusion", "f16"
    ).read_bytes()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("hf:owner/digits", "holds 2 checkpoints"),
        ("hf:owner/digits/other.pt", "has no file 'other.pt'"),
        ("hf:owner/digits/../x.pt", "hf:owner/name/file"),
        ("hf:digits", "hf:owner/name"),
        ("hf:owner/absent", "download failed"),
    ],
)
def test_a_source_that_names_no_one_checkpoint(offline, source, cause):
    assert cause in refusal(CONVERT, source, "out.gguf", **offline)
