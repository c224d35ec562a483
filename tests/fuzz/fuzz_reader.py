"""Fuzzes the checkpoint reader with atheris. Anything but a ConvertError is a finding.

python -m tests.fuzz.fuzz_reader CORPUS_FOLDER -max_total_time=900 -timeout=5 -rss_limit_mb=1000
"""

import json
import sys
import tempfile
import zipfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

from tests.support import edm_files, torch_files
from tests.support.cases import DATA

# What an editable install's own loader imports, atheris leaves without coverage.
sys.meta_path[:] = [hook for hook in sys.meta_path if "editable" not in type(hook).__module__]
with atheris.instrument_imports(include=["convert.containers"]):
    import convert

# A checksum would stop nearly every mutation of a zipped pickle, so those are fuzzed bare.
BARE_PICKLE = b"P!"
STORAGES = {f"data/{key}": bytes(range(256)) * 4 for key in range(12)}


def write_seeds(corpus):
    corpus.mkdir(parents=True, exist_ok=True)
    for path in (DATA / "kinds").glob("*.pt"):
        (corpus / path.name).write_bytes(path.read_bytes())
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            for name in (name for name in archive.namelist() if name.endswith("data.pkl")):
                (corpus / path.stem).write_bytes(BARE_PICKLE + archive.read(name))
    values = np.ones((2, 3), np.float32)
    torch_files.save_safetensors({"a": values}, corpus / "safetensors")
    network = edm_files.persistent(
        "Net", _parameters=torch_files.tensors({"a": values, "b": values})
    )
    for protocol in (3, 4):
        torch_files.save_plain({"ema": network}, corpus / f"plain{protocol}", protocol)
    (corpus / "index").write_text(json.dumps({"weight_map": {"a": "shard"}}))
    rebuild = torch_files.Global("torch._utils", "_rebuild_device_tensor_from_numpy")
    embedded = rebuild(values, torch_files.Global("torch", "float16"), "xla", False)
    for protocol in (2, 5):
        (corpus / f"embedded{protocol}").write_bytes(
            BARE_PICKLE + torch_files.pickled(embedded, protocol)[0]
        )


def read(path, data):
    if data.startswith(BARE_PICKLE):
        torch_files.write_zip(path, {"data.pkl": data[len(BARE_PICKLE) :], **STORAGES})
    else:
        path.write_bytes(data)
    with suppress(convert.ConvertError):
        for tensor in convert.read_checkpoint(path).values():
            with suppress(convert.ConvertError):
                assert tensor.numpy().shape == tensor.shape


if __name__ == "__main__":
    write_seeds(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as scratch:
        torch_files.save_safetensors({"a": np.ones(2, np.float32)}, Path(scratch, "shard"))
        atheris.Setup(sys.argv, lambda data: read(Path(scratch, "input"), data))
        atheris.Fuzz()
