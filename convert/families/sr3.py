"""SR3, as Janspiry's Image-Super-Resolution-via-Iterative-Refinement has it."""

from dataclasses import replace
from functools import partial

import numpy as np

from convert.families.family import Family
from convert.networks.program import Value
from convert.networks.reading import Reading, readings
from convert.networks.state_dict import UNMODIFIED, StateDict
from convert.networks.unet import UNet
from convert.plumbing.errors import ConvertError
from convert.settings.files import janspiry
from convert.settings.given import Given, Recognised
from convert.settings.published import Published
from convert.settings.resolver import CodeBase, resolve
from convert.settings.table import SR3
from convert.settings.values import Setting

_MEMBERS = {
    "norm1": ("block1.block.0",),
    "conv1": ("block1.block.3",),
    "time": ("noise_func.noise_func.0",),
    "norm2": ("block2.block.0",),
    "conv2": ("block2.block.3",),
    "skip": ("res_conv",),
}


def _forward(u: UNet) -> Value:
    u.embed("noise_level_mlp.1", "noise_level_mlp.3", silu=False)
    h = u.enter("downs.0")
    for layer in u.network.children("downs")[1:]:
        if f"{layer}.conv" in u.network:
            h = u.descend(h, f"{layer}.conv")
        else:
            h = u.down(h, f"{layer}.res_block", f"{layer}.attn")
    h = u.middle(h, "mid.0.res_block", "mid.0.attn", "mid.1.res_block")
    for layer in u.network.children("ups"):
        if f"{layer}.conv" in u.network:
            h = u.ascend(h, f"{layer}.conv")
        else:
            h = u.up(h, f"{layer}.res_block", f"{layer}.attn")
    if u.structure.scale_shift:  # which it would apply before the norm
        raise ConvertError(f"SR3's use_affine_level is not supported; {UNMODIFIED}")
    return u.leave(h, "final_conv.block.0", "final_conv.block.3")


def _read(network: StateDict) -> list[Reading]:
    biases = {
        f"{module}.bias": np.zeros(network.length(f"{module}.weight", 0))
        for module in sorted(network.modules)
        if module.endswith(".attn.qkv") and f"{module}.bias" not in network
    }
    return readings(network.with_constants(biases), _MEMBERS, _forward)


_faces = partial(
    Published,
    learn_sigma=False,
    use_scale_shift_norm=False,
    resblock_updown=False,
    norm_num_groups=32,
    noise_schedule="linear",
    diffusion_steps=2000,
)
_PUBLISHED = (
    _faces("I640000_E37_gen", 128, 64, 2, (1, 2, 4, 8, 8), (16,), small_size=16),
    _faces("I830000_E32_gen", 512, 64, 1, (1, 2, 4, 8, 16), (), small_size=64, norm_num_groups=16),
    _faces("I1560000_E91_gen", 128, 64, 2, (1, 2, 4, 8, 8), (16,)),
)
PROCESS = {
    "condition": "first",
    "prediction": "epsilon",
    "diffusion_steps": 2000,
    "beta_start": 1e-6,
    "beta_end": 1e-2,
    "sigma_small": True,
    "num_heads": 1,
}
CONVENTIONS = {"flip_sin_to_cos": False}  # of the network, which Palette may use too
_CODE = CodeBase(SR3, PROCESS | CONVENTIONS, _PUBLISHED, has_upsamplers=True, has_usual_sizes=False)


def resolve_by_signal(
    code: CodeBase, reading: Reading, given: Given, configured: janspiry.Configured, power: float
) -> Recognised:
    """For a network whose time is this power of alpha-bar, and whose authors sample by DDPM."""
    flags = configured.flags | {"learn_sigma": Setting(False, f"{code.name}'s code")}
    found = resolve(code, reading, given, flags)
    if found.doubt.question:  # a measurement tries times that count steps, so it cannot help
        raise found.doubt.question
    diffusion = found.model.diffusion
    assert diffusion
    times = np.cumprod(1 - np.array(diffusion.betas)) ** power
    diffusion = replace(diffusion, timesteps=times.tolist())
    if "default_sampler" not in found.settings:
        steps = min(configured.steps or len(times), len(times))
        diffusion = replace(diffusion, sampler="ddpm", steps=steps)
    model = replace(found.model, diffusion=diffusion, enlarging="bicubic")
    return replace(found, model=model, configs=given.configs)


def _recognise(network: StateDict, given: Given) -> Recognised:
    (reading,) = _read(network)
    configured = janspiry.configured(janspiry.of_sr3, given, reading.structure)
    return resolve_by_signal(_CODE, reading, given, configured, power=0.5)


_MARKERS = ("noise_level_mlp.1.weight", "downs.1.res_block.noise_func.noise_func.0.weight")
FAMILY = Family(SR3, _MARKERS, _read, _recognise, _PUBLISHED)
