"""What `auto` takes on a GPU. The emulated library offers our CUDA kernels on the CPU."""

import json
import sys

import numpy as np
import pytest

import convert
from tests.support import cases, edm_files, torch_files
from tests.support.commands import BIN, BRIDGE, ENVIRONMENT, refusal, succeeds
from tests.support.synthetic import Design, Level, Network, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the emulator needs Linux")
EMULATED = ENVIRONMENT | {"ADM_LIBRARY": str(BIN / "libadm-emulated.so")}
ASK = """
import json, sys
from runtime_bridge import Model
model = Model(sys.argv[1], precision=sys.argv[2])
print(json.dumps([model.info.kernels, model.info.note, model.plan().full_batch_size]))
"""


def chosen(path, precision="fast"):
    return json.loads(succeeds([sys.executable, "-c", ASK], path, precision, env=EMULATED).stdout)


def test_auto_takes_our_kernels_and_a_batch_that_fills_a_gpu(converted):
    assert chosen(converted("digits16_diffusion")) == ["cuda", "", 256]
    assert chosen(converted("digits16_diffusion"), "exact")[0] != "cuda"


@pytest.mark.parametrize("odd", ["norm", "attention", "filter"])
def test_a_model_that_they_do_not_serve_gets_the_stock_graph(tmp_path, odd):
    path, cause = tmp_path / "a.gguf", "above 3x3" if odd == "filter" else "no multiples of 8"
    if odd == "norm":
        write(Design(levels=(Level(12),), groups=4), path)
    elif odd == "attention":
        network = Network()
        network.add("attention", 3, [network.conv(network.image(), 9)], [1])
        write(network, path)
    else:
        weights = edm_files.weights("ncsn++", 8, (1, 2))
        convert.to_gguf(edm_files.save(tmp_path / "a.pkl", weights), path)
    command = [*BRIDGE, "sample", path, "-o", tmp_path / "a.png", "--steps", 1, "--threads", 1]
    report = succeeds(command, env=EMULATED).stderr
    assert cause in report
    assert "(portable, " in report
    assert cause in refusal(command, "--kernels", "cuda", env=EMULATED)


@pytest.mark.parametrize(
    ("factor", "cause"), [(3e4, "an activation overflowed"), (1e9, "too large for f16")]
)
def test_an_overflow_of_f16_is_named(tmp_path, factor, cause):
    weights = cases.weights("grey")
    weights["input_blocks.0.0.weight"] = weights["input_blocks.0.0.weight"] * np.float32(factor)
    source = torch_files.save(torch_files.tensors(weights), tmp_path / "a.pt")
    flags = cases.case("grey")["flags"]
    convert.to_gguf(source, tmp_path / "a.gguf", "f32", flags=flags, measure=False)
    command = [*BRIDGE, "sample", tmp_path / "a.gguf", "-o", tmp_path / "a.png", "--steps", 1]
    command += ["--width", 8, "--height", 8]
    succeeds(command)
    assert cause in refusal(command, "--kernels", "cuda", env=EMULATED)
