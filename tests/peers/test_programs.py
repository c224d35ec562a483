"""Networks that the runner was never taught: they come only from the file's program."""

import re

import numpy as np
import pytest
import torch
from guided_diffusion import unet
from torch import nn

import convert
from convert import cli
from convert.families import selection
from runtime_bridge import Classifier, Model
from tests.support.cases import PASS_TOLERANCE, ROOT, SAMPLE_TOLERANCE, relative_error
from tests.support.commands import RECORD, failures, succeeds
from tests.support.torch_models import saved, seeded

pytestmark = pytest.mark.filterwarnings("ignore")

X, T = torch.randn(2, 3, 8, 8, generator=torch.manual_seed(0)), torch.tensor([3, 900])
TOLERANCE = PASS_TOLERANCE["f32"]


def converted_from(network, folder, flags):
    torch.save(network.state_dict(), folder / "a.pt")
    convert.to_gguf(folder / "a.pt", folder / "a.gguf", "f32", flags=flags, measure=False)
    return folder / "a.gguf"


def assert_a_record_proves(source, model, flags):
    succeeds(RECORD, source, model.with_suffix(".npz"), *flags.split())
    assert failures(model, model.with_suffix(".npz")) == []


@pytest.mark.parametrize(
    ("blocks", "mult", "attention"), [(1, (1, 2), (2,)), (2, (1, 1, 1), ()), (1, (1, 2, 2), (1, 4))]
)
def test_a_unet_that_resamples_without_convolutions(tmp_path, blocks, mult, attention):
    shapes = {"channel_mult": mult, "conv_resample": False, "num_heads": 2}
    theirs = seeded(unet.UNetModel(8, 3, 32, 3, blocks, attention, **shapes))
    flags = "--image_size 8 --num_heads 2 --use_new_attention_order False --noise_schedule linear"
    ours = Model(path := converted_from(theirs, tmp_path, flags), "cpu")
    out = theirs(x := X.clone().requires_grad_(), T)
    (gradient,) = torch.autograd.grad(out, x, X.flip(0))
    assert relative_error(ours.forward(X, T), out.detach().numpy()) < TOLERANCE
    assert relative_error(ours.vjp(X, T, X.flip(0)), gradient.numpy()) < 3 * TOLERANCE
    if len(mult) == 2:
        assert_a_record_proves(tmp_path / "a.pt", path, flags)


@pytest.mark.parametrize(
    ("pool", "blocks", "mult"),
    [
        ("attention", 1, (1, 2)),
        ("adaptive", 2, (1, 1)),
        ("spatial", 1, (1, 1, 1)),
        ("spatial_v2", 2, (1, 2, 2)),
    ],
)
def test_a_classifier_that_does(tmp_path, pool, blocks, mult):
    shapes = {"channel_mult": mult, "conv_resample": False, "num_head_channels": 16, "pool": pool}
    theirs = seeded(unet.EncoderUNetModel(8, 3, 32, 5, blocks, (2,), **shapes))
    flags = "--classifier_num_head_channels 16"
    ours = Classifier(path := converted_from(theirs, tmp_path, flags), "cpu")
    logits = theirs(x := X.clone().requires_grad_(), T)
    (gradient,) = torch.autograd.grad(logits.log_softmax(-1)[:, 4].sum(), x)
    assert relative_error(ours.logits(X, T), logits.detach().numpy()) < TOLERANCE
    assert relative_error(ours.gradient(X, T, 4), gradient.numpy()) < 3 * TOLERANCE
    if pool == "attention":
        assert_a_record_proves(tmp_path / "a.pt", path, flags)


@pytest.mark.parametrize("kept", ["both", "config.json", "neither"])
def test_a_flow_with_diffusers_weights_takes_eulers_steps(tmp_path, kept):
    theirs, flags = saved(folder := tmp_path / "model"), "--prediction flow"
    if kept != "both":
        (folder / "scheduler_config.json").unlink()
    if kept == "neither":
        (folder / "config.json").unlink()
        flags += " --image_size 8 --num_head_channels 8"
        flags += " --flip_sin_to_cos True --freq_shift 0 --downsample_padding 1"
    convert.to_gguf(folder, path := tmp_path / "a.gguf", "f32", flags=flags)
    x = torch.randn(1, 3, 8, 8, generator=torch.manual_seed(1))
    for i in range(5):
        x = x + theirs(x, torch.tensor([i / 5])).sample.detach() / 5
    ours = Model(path, "cpu").sample(seed=1, sampler="euler", steps=5)
    assert relative_error(ours, x.numpy()) < SAMPLE_TOLERANCE
    if kept == "config.json":
        assert_a_record_proves(folder, path, flags)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.norm1, self.conv1 = nn.GroupNorm(32, inputs), nn.Conv2d(inputs, outputs, 3, padding=1)
        self.norm2, self.conv2 = (
            nn.GroupNorm(32, outputs),
            nn.Conv2d(outputs, outputs, 3, padding=1),
        )
        self.clock = nn.Linear(64, outputs)
        self.shortcut = nn.Conv2d(inputs, outputs, 1) if inputs != outputs else nn.Identity()

    def forward(self, x, embedding):
        h = self.conv1(nn.functional.silu(self.norm1(x))) + self.clock(embedding)[..., None, None]
        return self.conv2(nn.functional.silu(self.norm2(h))) + self.shortcut(x)


class Tiny(nn.Module):
    """The network of docs/contributing.md."""

    def __init__(self):
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(32, 64), nn.SiLU(), nn.Linear(64, 64), nn.SiLU())
        self.stem, self.mix = nn.Conv2d(3, 32, 3, padding=1), nn.Conv2d(32, 32, 1)
        self.encoder = nn.ModuleList([Block(32, 32), Block(32, 64)])
        self.centre = nn.ModuleList([Block(64, 64), Block(64, 64)])
        self.decoder = nn.ModuleList([Block(128, 64), Block(96, 64), Block(96, 32), Block(64, 32)])
        self.norm, self.head = nn.GroupNorm(32, 32), nn.Conv2d(32, 3, 3, padding=1)

    def forward(self, x, t):
        angles = t[:, None] * 10000 ** -(torch.arange(16) / 16)
        embedding = self.mlp(torch.cat([angles.sin(), angles.cos()], 1))
        skips = [h := self.stem(x)]
        for i, block in enumerate(self.encoder):
            if i:
                skips.append(h := nn.functional.avg_pool2d(h, 2))
            skips.append(h := block(h, embedding))
        for block in self.centre:
            h = block(h, embedding)
        for i, block in enumerate(self.decoder):
            if i and i % 2 == 0:
                h = nn.functional.interpolate(h, scale_factor=2)
            h = block(torch.cat([h, skips.pop()], 1), embedding)
        return self.head(nn.functional.silu(self.norm(h + self.mix(h.relu()))))


def test_the_family_of_the_contributors_page(tmp_path, monkeypatch, capsys):
    (source,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/contributing.md").read_text(), re.S
    )
    exec(source, tiny := {})
    monkeypatch.setattr(selection, "_FAMILIES", (tiny["FAMILY"], *selection._FAMILIES))
    monkeypatch.chdir(tmp_path)
    torch.save((theirs := seeded(Tiny())).state_dict(), "a.pt")
    assert cli.main(arguments=["a.pt", "a.gguf", "--type", "f32", "--image_size", "8"]) == 0
    assert "Tiny UNet, unconditional, widths 32-64" in capsys.readouterr().err
    ours = Model(tmp_path / "a.gguf", "cpu")
    assert relative_error(ours.forward(X, T), theirs(X, T).detach().numpy()) < TOLERANCE
    assert np.isfinite(ours.sample(steps=3)).all()
