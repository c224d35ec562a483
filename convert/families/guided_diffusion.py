"""OpenAI's guided-diffusion and improved-diffusion, and their forks."""

import re
from dataclasses import replace
from functools import partial
from itertools import pairwise

from convert.families.family import Family
from convert.networks.pools import classify
from convert.networks.program import Value
from convert.networks.reading import Reading, readings
from convert.networks.state_dict import StateDict
from convert.networks.unet import UNet
from convert.plumbing.errors import ConvertError
from convert.settings import classifier
from convert.settings.files.flag_files import read_flag_files
from convert.settings.given import Given, Recognised
from convert.settings.published import M32, M64, M128, M256, M512, Published, plain_name
from convert.settings.resolver import CodeBase, resolve
from convert.settings.table import GUIDED
from convert.settings.visible_flags import would_build

_MEMBERS = {
    "norm1": ("in_layers.0",),
    "conv1": ("in_layers.2",),
    "time": ("emb_layers.1",),
    "norm2": ("out_layers.0",),
    "conv2": ("out_layers.3",),
    "skip": ("skip_connection",),
    "out": ("proj_out",),
}
_POOLS = {
    "adaptive": {"norm": "out.0", "classes": "out.3"},
    "attention": {
        "norm": "out.0",
        "position": "out.2.positional_embedding",
        "qkv": "out.2.qkv_proj",
        "classes": "out.2.c_proj",
    },
    "spatial": {"hidden": "out.0", "classes": "out.2"},
    "spatial_v2": {"hidden": "out.0", "norm": "out.1", "classes": "out.3"},
}


def _pool_of(network: StateDict) -> str:
    if network.modules & {"out.2.positional_embedding", "out.2.qkv_proj"}:
        return "attention"
    if network.tensor("out.0.weight").ndim == 1:
        return "adaptive"
    return "spatial_v2" if "out.3" in network else "spatial"


def _encode(u: UNet, depths: list[int]) -> Value:
    """`depths` counts each level's blocks."""
    u.embed("time_embed.0", "time_embed.2", "label_emb")
    h = u.enter("input_blocks.0.0")
    for level, depth in enumerate(depths):
        if level:
            h = u.descend(h, f"input_blocks.{len(u.skips)}.0", "op")
        for _ in range(depth):
            h = u.down(h, f"input_blocks.{len(u.skips)}.0", f"input_blocks.{len(u.skips)}.1")
    return u.middle(h, "middle_block.0", "middle_block.1", "middle_block.2")


def _unet(u: UNet) -> Value:
    levels = _levels_going_up(u.network)
    h = _encode(u, [len(blocks) - 1 for blocks in reversed(levels)])
    for blocks in levels:
        for block in blocks:
            h = u.up(h, f"{block}.0", f"{block}.1")
        if blocks is not levels[-1]:
            h = u.ascend(h, _upsampler(u.network, block) or f"{block}.1", "conv")
    return u.leave(h, "out.0", "out.2")


def _classifier(depths: list[int], u: UNet) -> Value:
    pool = _pool_of(u.network)
    return classify(u, _encode(u, depths), pool, _POOLS[pool])


def _upsampler(network: StateDict, block: str) -> str | None:
    places = (f"{block}.1", f"{block}.2")
    return next((p for p in places if f"{p}.conv" in network or f"{p}.in_layers" in network), None)


def _levels_going_up(network: StateDict) -> list[list[str]]:
    """A level ends with its upsampler. Without conv_resample, the way down has gaps instead."""
    down, up = network.children("input_blocks"), network.children("output_blocks")
    ends = [i + 1 for i, block in enumerate(up) if _upsampler(network, block)]
    ends = ends or sorted(len(down) - i for i, block in enumerate(down) if block not in network)
    return [up[start:end] for start, end in pairwise([0, *ends, None])]


def _read(network: StateDict) -> list[Reading]:
    if "output_blocks" in network:
        return readings(network, _MEMBERS, _unet)
    total = len(network.children("input_blocks"))  # levels * (blocks + 1)
    cuts = [[total // n - 1] * n for n in range(total // 2 or 1, 0, -1) if total % n == 0]
    return readings(network, _MEMBERS, *(partial(_classifier, cut) for cut in cuts))


_ALL = (32, 16, 8)
_c64 = partial(Published, num_head_channels=64)
_h4 = partial(Published, num_heads=4)
_new_cosine = partial(Published, use_new_attention_order=True, noise_schedule="cosine")
_improved = partial(_h4, resblock_updown=False, diffusion_steps=4000)
_improved_cosine = partial(_improved, noise_schedule="cosine")

_P2 = " ".join(
    f"{data}_{loss}"
    for data in ("ffhq", "afhq", "cub", "flower", "metface", "celebahq")
    for loss in ("p2", "baseline")
)

# fmt: off
_PUBLISHED = (
    # files; size, width, blocks, multipliers, attention
    # guided-diffusion, and the models of DPS and RePaint that have its flags
    _new_cosine("64x64_diffusion", 64, 192, 3, M64, _ALL, class_cond=True, num_head_channels=64),
    _h4("128x128_diffusion", 128, 256, 2, M128, _ALL, class_cond=True),
    _c64("256x256_diffusion", 256, 256, 2, M256, _ALL, class_cond=True),
    _c64("256x256_diffusion_uncond lsun_bedroom lsun_cat lsun_horse lsun_horse_nodropout "
         "imagenet256 celeba256_250000 places256_300000",
         256, 256, 2, M256, _ALL, sha256=("a37c32fffd316cd494cf3f35b339936d",)),
    _c64("512x512_diffusion", 512, 256, 2, M512, _ALL, class_cond=True),
    _h4("64_256_upsampler", 256, 192, 2, M256, _ALL, small_size=64, class_cond=True),
    _c64("128_512_upsampler", 512, 192, 2, M256, (32, 16), small_size=128, class_cond=True),
    # improved-diffusion, and the Disco Diffusion models that were tuned from its LSUN model
    _improved_cosine("imagenet64_uncond_100M_1500K imagenet64_uncond_vlb_100M_1500K",
                     64, 128, 3, M64, (16, 8), rescale_timesteps=True),
    _improved_cosine("cifar10_uncond_50M_500K cifar10_uncond_vlb_50M_500K",
                     32, 128, 3, M32, (16, 8), rescale_timesteps=True),
    _improved_cosine("imagenet64_cond_270M_250K", 64, 192, 3, M64, (16, 8), class_cond=True),
    _improved("upsample_cond_500K", 256, 192, 2, M256, (16, 8), small_size=64, class_cond=True),
    Published(
        "lsun_uncond_100M_1200K_bs128 lsun_uncond_100M_2400K_bs64 PADexpanded "
        "pixelartdiffusion_expanded pixel_art_diffusion_hard_256 pixel_art_diffusion_soft_256 "
        "pixelartdiffusion4k watercolordiffusion watercolordiffusion_2 PulpSciFiDiffusion "
        "256x256_openai_comics_faces_v2.by_alex_spirin_114k",
        256, 128, 2, M256, (16,), num_heads=1, resblock_updown=False, use_scale_shift_norm=False,
        sha256=("a73b40556634034bf43b5a716b531b46", "be4a9de943ec06eef32c65a1008c60ad",
                "d321590e46b679bf6def1f1914b47c89", "a1ba4f13f6dabb72b1064f15d8ae504d",
                "a3e6522f0c8f278f90788298d66383b1", "49c281b6092c61c49b0f1f8da93af9b9",
                "b79e62613b9f50b8a3173e5f61f0320c")),
    # Disco Diffusion
    _c64("512x512_diffusion_uncond_finetune_008100 FeiArt-Handpainted-CG-Diffusion "
         "IsometricDiffusionRevrart512px", 512, 256, 2, M512, _ALL,
         sha256=("9c111ab89e214862b76e1fa6a1b3f1d3", "85f95f0618f288476ffcec9f48160542")),
    _h4("portrait_generator_v001 portrait_generator_v001_ema_0.9999_1MM", 512, 128, 2, M512, _ALL,
        sha256=("b7e8c747af880d4480b6707006f1ace0",)),
    _h4("ukiyo-e", 256, 128, 2, M256, _ALL),
    # DPS, DiffPIR, ILVR and P2
    _c64(f"ffhq_10m diffusion_ffhq_10m afhq_dog_4m {_P2}", 256, 128, 1, M256, (16,)),
    # torchcfm
    _c64("otcfm_cifar10_weights_step_400000 cfm_cifar10_weights_step_400000 "
         "fm_cifar10_weights_step_400000", 32, 128, 2, M32, (16,), learn_sigma=False,
         use_scale_shift_norm=False, resblock_updown=False, prediction="flow"),
    # DDPM-IP, whose files all have the same two names
    _new_cosine("ADM-IP ADM-baseline", 32, 128, 3, M32, (16, 8), num_head_channels=32),
    _new_cosine("ADM-IP ADM-baseline", 64, 192, 3, M64, _ALL, num_head_channels=64),
    _new_cosine("ADM-IP ADM-baseline", 128, 256, 3, M128, _ALL, num_head_channels=64),
)
# fmt: on

_CODE = CodeBase(
    GUIDED, {}, _PUBLISHED, would_build, has_scaled_ends=True, rounds=False, has_upsamplers=True
)


def recognise_as(code: CodeBase, network: StateDict, given: Given) -> Recognised:
    flags = read_flag_files(given.configs, given.flags)
    reading = classifier.choose_reading(_read(network), flags)
    if reading.structure.pool:
        found = Recognised(code.name, network, *classifier.classifier_model(reading, flags))
    else:
        found = resolve(code, reading, given, flags)
    return replace(found, configs=given.configs)


def _recognise(network: StateDict, given: Given) -> Recognised:
    """torchcfm records its path only in the names of the file and of its folder."""
    name, folder = plain_name(given.checkpoint.name), given.checkpoint.absolute().parent.name
    is_hinted = (
        "si" in (folder, *name.split("_"))
        and "prediction" in given.implied.keys() - given.flags.keys()
    )
    if is_hinted or re.fullmatch(r"si_\w+_weights_step_\d+", name):
        raise ConvertError(
            "by its name, this is a flow along torchcfm's curved path `si`, and only straight ones "
            "(otcfm, icfm and fm) are supported; only --raw can convert it"
        )
    return recognise_as(_CODE, network, given)


FAMILY = Family(
    GUIDED,
    ("input_blocks.0.0.weight", "middle_block.0.in_layers.2.weight"),
    _read,
    _recognise,
    _PUBLISHED,
)
