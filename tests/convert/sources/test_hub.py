"""hf: sources, from a Hub cache that the test lays out itself, and from a mock of the Hub."""

import json
import shutil
import socket
import threading
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.support.cases import DIGITS
from tests.support.commands import CONVERT, ENVIRONMENT, refusal, succeeds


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
def test_one_file_of_a_repository(tmp_path, offline, name):
    succeeds(CONVERT, f"hf:owner/digits{name}", "out.gguf", "--raw", **offline)
    succeeds(CONVERT, DIGITS, tmp_path / "local.gguf", "--raw")
    assert (tmp_path / "out.gguf").read_bytes() == (tmp_path / "local.gguf").read_bytes()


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
    succeeds(CONVERT, "hf:owner/digits@v1", "out.gguf", "--raw", **offline)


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


class MockHub(BaseHTTPRequestHandler):
    """One repository. Its server has the `files`, and the `failures` by a part of the address."""

    def do_GET(self):
        files, path = self.server.files, self.path.partition("?")[0]
        status = next((s for part, s in self.server.failures.items() if part in path), 200)
        if "/resolve/" in path:
            body = files[path.partition("/resolve/")[2].partition("/")[2]]
        elif "/tree/" in path:
            tree = [{"type": "file", "path": k, "size": len(v), "oid": k} for k, v in files.items()]
            body = json.dumps(tree).encode()
        else:
            names = [{"rfilename": name} for name in files]
            body = json.dumps({"id": "owner/faces", "sha": "a" * 40, "siblings": names}).encode()
        body = body if status == 200 else b"{}"
        self.send_response(status)
        if status == 401:
            self.send_header("X-Error-Code", "GatedRepo")
        self.send_header("X-Repo-Commit", "a" * 40)
        self.send_header("ETag", sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET()


@pytest.fixture
def hub(tmp_path, converted):
    with ThreadingHTTPServer(("127.0.0.1", 0), MockHub) as server:
        server.files = {"faces.gguf": converted("digits16_diffusion", "f16").read_bytes()}
        server.failures = {}
        server.environment = ENVIRONMENT | {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path),
            "HF_HUB_CACHE": str(tmp_path / "hub"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


LISTING = "hf:owner/faces", "--list", "--json"


def test_a_shared_gguf_comes_without_a_warning_and_outlasts_the_hub(hub):
    for hub.failures in ({}, {"/api/": 503}):
        result = succeeds(CONVERT, *LISTING, env=hub.environment)
        assert json.loads(result.stdout)["source"].endswith("faces.gguf")
        assert not result.stderr


@pytest.mark.parametrize("status", [429, 502])
def test_a_listing_that_fails_is_not_an_empty_repository(hub, status):
    hub.files["README.md"] = b"# Faces"
    succeeds(CONVERT, *LISTING, env=hub.environment)
    next(Path(hub.environment["HF_HUB_CACHE"]).rglob("faces.gguf")).unlink()
    hub.failures = {"/api/": status}
    said = refusal(CONVERT, *LISTING, env=hub.environment)
    assert str(status) in said
    assert "try again later" in said


@pytest.mark.parametrize("part", ["/resolve/", "/"])
def test_a_gated_repository_asks_for_a_login(hub, part):
    hub.failures = {part: 401}
    assert "hf auth login" in refusal(CONVERT, *LISTING, env=hub.environment)


def test_a_latent_pipelines_autoencoder_is_fetched_too(hub):
    index = {"_class_name": "LDMPipeline", "vqvae": ["diffusers", "VQModel"]}
    weights = [f"{part}/diffusion_pytorch_model.bin" for part in ("unet", "vqvae")]
    unwanted = "vqvae/diffusion_pytorch_model.fp16.bin"
    hub.files = dict.fromkeys([*weights, unwanted], DIGITS.read_bytes())
    hub.files["model_index.json"] = json.dumps(index).encode()
    succeeds(CONVERT, *LISTING, env=hub.environment)
    [snapshot] = Path(hub.environment["HF_HUB_CACHE"]).glob("*/snapshots/*")
    assert sorted(snapshot.rglob("*.bin")) == [snapshot / name for name in weights]
