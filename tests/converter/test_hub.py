"""hf: sources, from a Hub cache that the test lays out itself."""

import json
import shutil
import socket

import pytest

from tests.support.cases import DIGITS, DIGITS_FLAGS, case
from tests.support.commands import CONVERT, ENVIRONMENT, refusal, succeeds
from tests.support.networks import model_in


@pytest.fixture
def offline(tmp_path):
    repository, revision = tmp_path / "hub" / "models--owner--digits", "0" * 40
    (repository / "snapshots" / revision / "runs").mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    (repository / "refs" / "v1").write_text("1" * 40)
    (repository / "snapshots" / ("1" * 40)).mkdir()
    shutil.copy(DIGITS, repository / "snapshots" / ("1" * 40) / "only.pt")
    for name in ("ema[1].pt", "runs/model.pt"):
        shutil.copy(DIGITS, repository / "snapshots" / revision / name)
    return {
        "cwd": tmp_path,
        "env": ENVIRONMENT | {"HF_HUB_CACHE": str(tmp_path / "hub"), "HF_HUB_OFFLINE": "1"},
    }


@pytest.mark.parametrize(
    "name", ["/ema[1].pt", "/runs/model.pt", "/runs", "@v1", "@v1/only.pt", "/only.pt@v1"]
)
def test_one_file_of_a_repository(tmp_path, converted, offline, name):
    succeeds(
        CONVERT,
        f"hf:owner/digits{name}",
        "out.gguf",
        *case("digits16_diffusion")["flags"].split(),
        **offline,
    )
    assert model_in(tmp_path / "out.gguf") == model_in(converted("digits16_diffusion", "f16"))


def test_a_cached_repository_serves_when_the_hub_does_not_answer(offline):
    with socket.create_server(("127.0.0.1", 0)) as server:
        endpoint = f"http://127.0.0.1:{server.getsockname()[1]}"
    offline["env"] |= {"HF_HUB_OFFLINE": "0", "HF_ENDPOINT": endpoint}
    assert (
        "only.pt" in succeeds(CONVERT, "hf:owner/digits@v1", "--list", "--json", **offline).stdout
    )


@pytest.mark.parametrize("blobs", ["blobs/ab", "models--owner--digits/blobs"])
def test_shards_that_are_links_into_a_store_of_blobs(tmp_path, offline, blobs):
    (store := tmp_path / "hub" / blobs).mkdir(parents=True)
    snapshot = tmp_path / "hub" / "models--owner--digits" / "snapshots" / ("1" * 40)
    (snapshot / "only.pt").rename(store / "abcd")
    (snapshot / "shard.bin").symlink_to(store / "abcd")
    index = json.dumps({"weight_map": {"out.2.bias": "shard.bin"}})
    (snapshot / "weights.bin.index.fp16.json").write_text(index)
    succeeds(CONVERT, "hf:owner/digits@v1", "out.gguf", "--config", DIGITS_FLAGS, **offline)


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
