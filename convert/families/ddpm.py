"""The original DDPM, as ported to PyTorch for DDIM, SDEdit and DDRM."""

from functools import partial

from convert.architectures.family import Family
from convert.architectures.from_flags import Dialect, with_steps
from convert.architectures.model import Conventions
from convert.architectures.naming import by_level
from convert.architectures.published import M32, M256, Published
from convert.architectures.state_dict import Naming, StateDict


def _prepare(network: StateDict) -> tuple[StateDict, list[Naming]]:
    blocks = tuple(network.count(f"down.{depth}.block") for depth in range(network.count("down")))
    lone = {
        "time.0": "temb.dense.0",
        "time.1": "temb.dense.1",
        "input": "conv_in",
        "middle.0.res": "mid.block_1",
        "middle.0.attn": "mid.attn_1",
        "middle.1.res": "mid.block_2",
        "output.norm": "norm_out",
        "output.conv": "conv_out",
    }
    patterns = {
        "down.{depth}.{block}.res": "down.{depth}.block.{block}",
        "down.{depth}.{block}.attn": "down.{depth}.attn.{block}",
        "down.{depth}.resample": "down.{depth}.downsample.conv",
        "up.{depth}.{block}.res": "up.{depth}.block.{block}",
        "up.{depth}.{block}.attn": "up.{depth}.attn.{block}",
        "up.{depth}.resample": "up.{depth}.upsample.conv",
    }
    members = {
        "time": ("temb_proj",),
        "skip": ("nin_shortcut",),
        "qkv": ("q", "k", "v"),
        "out": ("proj_out",),
    }
    return network, [Naming(blocks, by_level(blocks, lone, patterns), members)]


_plain = partial(Published, learn_sigma=False, use_scale_shift_norm=False, resblock_updown=False)
_LSUN_AND_CELEBA_HQ = "ddpm_lsun model-2388000 model-1761000 model-4432000 celeba_hq"
_PUBLISHED = (
    _plain("ddpm_cifar10 model-790000", 32, 128, 2, M32, (16,), sigma_small=False),
    _plain(_LSUN_AND_CELEBA_HQ, 256, 128, 2, M256, (16,), sigma_small=True),
    _plain("ddim_celeba", 64, 128, 2, (1, 2, 2, 2, 4), (16,), sigma_small=False),
)
_DIALECT = Dialect(
    conventions=lambda _: Conventions(
        sines_first=True, frequency_shift=1, norm_epsilon=1e-6, downsample_padding=0
    ),
    diffusion=partial(with_steps, lambda _: 1),
    usual_schedule=True,
    # It has no switches for these: one head, and no rescaled timesteps.
    fixed={
        "num_heads": 1,
        "num_head_channels": -1,
        "num_heads_upsample": -1,
        "use_new_attention_order": False,
        "rescale_timesteps": False,
    },
)
FAMILY = Family(
    "DDPM",
    ("temb.dense.0.weight", "down.0.block.0.temb_proj.weight"),
    _prepare,
    _DIALECT.recognise,
    _PUBLISHED,
)
