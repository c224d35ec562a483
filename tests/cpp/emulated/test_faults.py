"""The emulator must catch each fault that is planted in a copy of the kernels.

One file of the copy is compiled, and preloaded into emulated-operations-test.
"""

import os
import re
import shutil
import signal
from dataclasses import dataclass

import pytest

from tests.support.cases import ROOT
from tests.support.commands import BIN, ENVIRONMENT, run, succeeds

POISON = "poison reached its result"


@dataclass(frozen=True)
class Fault:
    edits: dict[str, str]  # each text occurs once in all the kernels
    symptom: str
    gpu: str = "sm_90a"
    source: str = "conv.cu"


QUICK = {
    "barriers in the memory of the sums, as they once were": Fault(
        {
            "bytes = ring_stages * tile_bytes;": "bytes = ring_stages * tile_bytes + 128;",
            "shared_address(shared_memory()) + barriers": "shared_address(tile(ring_stages))",
        },
        f"Convolution .* {POISON}",
    ),
    "the wrong parity": Fault({"/ ring_stages % 2": "% 2"}, f"{POISON}|factor changed|deadlock"),
    "a stage is refilled under its product": Fault(
        {"step + ahead, stage == 0 ? ahead : stage - 1": "step + ahead, stage"},
        "a factor changed under a product|two arrivals",
    ),
    "a copy is awaited a step late": Fault(
        {"await_copies<ahead - 1>": "await_copies<ahead>"}, f"{POISON}|copy in flight", "sm_80"
    ),
    "sums are handed over while the rings are read": Fault(
        {"__syncthreads();\n    store<Width>": "store<Width>"}, f"{POISON}|is off by", "sm_80"
    ),
}
THOROUGH = {
    "no barrier between steps": Fault(
        {"__syncthreads();\n            Fragments": "Fragments"}, POISON, "sm_80"
    ),
    "a factor is loaded under its product": Fault(
        {"weights.finish_product": "patches.load(a, patch, 1); weights.finish_product"},
        "a factor changed under a product",
    ),
    "barriers are used as they open": Fault(
        {"fence_background();\n    }\n    __syncthreads();": "fence_background(); }"},
        "used before it is opened|opening was not fenced",
    ),
    "barriers are not fenced": Fault({"    fence_background();": ""}, "opening was not fenced"),
    "registers are not fenced": Fault({"    fence_products();": ""}, "starts without a fence"),
    "products are not committed": Fault({"    commit_products();": ""}, "product in flight"),
    "a copy past the last step": Fault(
        {"step >= steps || threadIdx.x": "step > steps || threadIdx.x"},
        "bulk copy in flight|SIGSEGV",
    ),
    "a descriptor counts in the wrong unit": Fault({"b + 2 * k": "b + k"}, "is off by"),
    "attention refills a tile that is being read": Fault(
        {"__syncthreads();\n        request(stage_);": "request(stage_); __syncthreads();"},
        f"Attention.* {POISON}",
        source="attention.cu",
    ),
    "moments are summed before all are stored": Fault(
        {"__syncthreads();\n        const int pair": "const int pair"}, POISON, source="resample.cu"
    ),
    "a row past the image is written": Fault(
        {"y < extent.height && x": "y <= extent.height && x"},
        f"outside a buffer|{POISON}|SIGSEGV",
        source="resample.cu",
    ),
    "a bias past the last is read, and not used": Fault(
        {
            "const Octet bias =": "if (target.bias) *(const volatile float*)&target.bias[256];\n"
            "const Octet bias ="
        },
        "SIGSEGV",
    ),
}


def operations_test_with(fault, folder):
    kernels = shutil.copytree(ROOT / "cpp" / "src" / "cuda", folder / "cuda")
    for text, replacement in fault.edits.items():
        found = [path for path in kernels.iterdir() for _ in range(path.read_text().count(text))]
        assert len(found) == 1, f"the kernels have changed; plant this anew: {text!r}"
        found[0].write_text(found[0].read_text().replace(text, replacement))
    library = folder / "faulty.so"
    succeeds(
        [os.environ.get("CXX", "c++"), "-std=c++20", "-shared", "-fPIC", "-o", library],
        *(
            f"-I{path}"
            for path in (ROOT / "tests" / "cpp" / "emulated", folder, ROOT / "cpp" / "src")
        ),
        *("-x", "c++", kernels / fault.source),
    )
    variables = {"LD_PRELOAD": str(library), "ADM_EMULATED_GPU": fault.gpu, "TMPDIR": str(folder)}
    return run([BIN / "emulated-operations-test", "emulated", 1], env=ENVIRONMENT | variables)


@pytest.mark.parametrize(
    "name", [*QUICK, *(pytest.param(name, marks=pytest.mark.thorough) for name in THOROUGH)]
)
def test_a_fault_is_caught(tmp_path, name):
    fault = (QUICK | THOROUGH)[name]
    result = operations_test_with(fault, tmp_path)
    assert result.returncode != 0
    said = signal.Signals(-result.returncode).name if result.returncode < 0 else result.stdout
    assert re.search(fault.symptom, said), said + result.stderr


@pytest.mark.thorough
def test_a_copy_without_a_fault_passes(tmp_path):
    result = operations_test_with(Fault({}, symptom=""), tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
