"""Running out of memory is an error, and never the end of the host process."""

import resource
import sys
from functools import partial

import numpy as np
import pytest

from runtime_bridge import BridgeError, Model
from tests.support.commands import program, run
from tests.support.synthetic import Design, Level, write


@pytest.mark.parametrize("kernels", ["auto", "portable"])
def test_weights_that_do_not_fit(tmp_path, kernels):
    path = write(Design(levels=(Level(channels=65536),)), tmp_path / "huge.gguf", hollow=True)
    with pytest.raises(BridgeError, match=r"huge\.gguf: the weights would take \d{4}\.\d+ GB"):
        Model(path, "cpu", kernels=kernels)
    path.unlink()


def test_activations_that_do_not_fit(tmp_path):
    design = Design(levels=(Level(channels=1024),), image_channels=1, types=("Q4_0",))
    model = Model(write(design, tmp_path / "wide.gguf", hollow=True), "cpu", kernels="auto")
    with pytest.raises(BridgeError, match=r"the activations would take \d{4}\.\d+ GB"):
        model.forward(np.zeros((1, 1, 8192, 8192), np.float32), 0)
    with pytest.raises(BridgeError, match="the activations would take"):
        model.sample(height=8192, width=8192, progress=lambda *_: 1 / 0)
    assert not model.forward(np.ones((1, 1, 2, 2)), 0).any()  # it still runs, on its zero weights


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps to the limit")
@pytest.mark.parametrize("options", [["--threads", 64], ["--kernels", "portable", "--threads", 1]])
def test_any_limit_on_the_address_space(tmp_path, converted, options):
    command = [*program("adm-run"), converted("digits16_diffusion"), "-o", tmp_path / "a.png"]

    def status(limit):
        limited = partial(resource.setrlimit, resource.RLIMIT_AS, (limit, limit))
        return run(
            command, "--device", "cpu", "--steps", 1, *options, preexec_fn=limited
        ).returncode

    statuses = set(map(status, range(16 << 20, 48 << 20, 1 << 18)))
    assert 1 in statuses
    assert statuses <= {0, 1, 127}  # 127: the program itself could not be mapped
