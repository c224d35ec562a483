"""The published models, whose shapes stand for their flags."""

from dataclasses import dataclass

from convert.architectures.flags import Flags, parse_flags
from convert.architectures.source import Family


@dataclass(frozen=True)
class Published:
    name: str
    flag_text: str
    family: Family = "guided-diffusion"

    @property
    def flags(self) -> Flags:
        """Every visible flag, and the hidden ones that are not guided-diffusion's default."""
        return parse_flags(self.flag_text, "published model")


def _adm(
    name: str, size: str, width: int, blocks: int, mult: str, attention: str, rest: str
) -> Published:
    large, _, small = size.partition("/")
    sizes = f"--large_size {large} --small_size {small}" if small else f"--image_size {large}"
    return Published(
        name,
        f"{sizes} --num_channels {width} --num_res_blocks {blocks} --channel_mult {mult} "
        f"--attention_resolutions {attention} --learn_sigma True --class_cond False "
        f"--use_scale_shift_norm True --resblock_updown True {rest}",
    )


def _ddpm(name: str, size: int, mult: str, sigma_small: bool) -> Published:
    return Published(
        name,
        f"--image_size {size} --num_channels 128 --num_res_blocks 2 --channel_mult {mult} "
        f"--attention_resolutions 16 --learn_sigma False --class_cond False "
        f"--use_scale_shift_norm False --resblock_updown False --sigma_small {sigma_small}",
        "DDPM",
    )


# The multipliers that guided-diffusion takes from the image size.
CHANNEL_MULT_OF_SIZE: dict[int, tuple[float, ...]] = {
    64: (1, 2, 3, 4),
    128: (1, 1, 2, 3, 4),
    256: (1, 1, 2, 2, 4, 4),
    512: (0.5, 1, 1, 2, 2, 4, 4),
}
_M32 = "1,2,2,2"
_M64, _M128, _M256, _M512 = (",".join(map(str, mult)) for mult in CHANNEL_MULT_OF_SIZE.values())
_CLASSES = "--class_cond True"
_C32, _C64 = "--num_head_channels 32", "--num_head_channels 64"
_H1, _H4 = "--num_heads 1", "--num_heads 4"
_NEW_COSINE = "--use_new_attention_order True --noise_schedule cosine"
_IMPROVED = f"{_H4} --resblock_updown False --diffusion_steps 4000"
_COSINE_RESCALED = "--noise_schedule cosine --rescale_timesteps True"
_PLAIN_BLOCKS = "--resblock_updown False --use_scale_shift_norm False"

# fmt: off
PUBLISHED = (
    # name; size (large/small), width, blocks, multipliers, attention, other flags
    _adm("guided-diffusion's 64x64_diffusion",
         "64", 192, 3, _M64, "32,16,8", f"{_CLASSES} {_C64} {_NEW_COSINE}"),
    _adm("guided-diffusion's 128x128_diffusion",
         "128", 256, 2, _M128, "32,16,8", f"{_CLASSES} {_H4}"),
    _adm("guided-diffusion's 256x256_diffusion",
         "256", 256, 2, _M256, "32,16,8", f"{_CLASSES} {_C64}"),
    _adm("guided-diffusion's 256x256_diffusion_uncond or LSUN models, DPS's or RePaint's",
         "256", 256, 2, _M256, "32,16,8", _C64),
    _adm("guided-diffusion's 512x512_diffusion",
         "512", 256, 2, _M512, "32,16,8", f"{_CLASSES} {_C64}"),
    _adm("guided-diffusion's 64_256_upsampler",
         "256/64", 192, 2, _M256, "32,16,8", f"{_CLASSES} {_H4}"),
    _adm("guided-diffusion's 128_512_upsampler",
         "512/128", 192, 2, _M256, "32,16", f"{_CLASSES} {_C64}"),
    _adm("improved-diffusion's imagenet64_uncond",
         "64", 128, 3, _M64, "16,8", f"{_IMPROVED} {_COSINE_RESCALED}"),
    _adm("improved-diffusion's cifar10_uncond",
         "32", 128, 3, _M32, "16,8", f"{_IMPROVED} {_COSINE_RESCALED}"),
    _adm("improved-diffusion's imagenet64_cond",
         "64", 192, 3, _M64, "16,8", f"{_IMPROVED} {_CLASSES} --noise_schedule cosine"),
    _adm("improved-diffusion's upsample_cond",
         "256/64", 192, 2, _M256, "16,8", f"{_IMPROVED} {_CLASSES}"),
    _adm("improved-diffusion's lsun_uncond, or KaliYuga's or Alex Spirin's Disco Diffusion models",
         "256", 128, 2, _M256, "16", f"{_H1} {_PLAIN_BLOCKS}"),
    _adm("Disco Diffusion's 512x512_diffusion_uncond_finetune, FeiArt or Isometric",
         "512", 256, 2, _M512, "32,16,8", _C64),
    _adm("Disco Diffusion's portrait_generator",
         "512", 128, 2, _M512, "32,16,8", _H4),
    _adm("Disco Diffusion's Ukiyo-e",
         "256", 128, 2, _M256, "32,16,8", _H4),
    _adm("DPS's and ILVR's ffhq_10m, ILVR's afhq_dog_4m or P2's models",
         "256", 128, 1, _M256, "16", _C64),
    _adm("DDPM-IP's CIFAR-10",
         "32", 128, 3, _M32, "16,8", f"{_C32} {_NEW_COSINE}"),
    _adm("DDPM-IP's 64x64",
         "64", 192, 3, _M64, "32,16,8", f"{_C64} {_NEW_COSINE}"),
    _adm("DDPM-IP's FFHQ 128x128",
         "128", 256, 3, _M128, "32,16,8", f"{_C64} {_NEW_COSINE}"),
    _ddpm("DDPM's CIFAR-10", 32, _M32, sigma_small=False),
    _ddpm("DDPM's LSUN or CelebA-HQ", 256, _M256, sigma_small=True),
    _ddpm("DDIM's CelebA", 64, "1,2,2,2,4", sigma_small=False),
)
# fmt: on
