"""A published model, and how a checkpoint is known to be it."""

import hashlib
import re
from dataclasses import dataclass, fields
from pathlib import Path

from convert.settings.values import Flags, Setting

ORIGIN = "published model"
M32 = (1, 2, 2, 2)
M64 = (1, 2, 3, 4)
M128 = (1, 1, 2, 3, 4)
M256 = (1, 1, 2, 2, 4, 4)
M512 = (0.5, 1, 1, 2, 2, 4, 4)
# The multipliers that guided-diffusion takes from the image size.
CHANNEL_MULT_OF_SIZE: dict[int, tuple[float, ...]] = {64: M64, 128: M128, 256: M256, 512: M512}
EDM_NAMES = r"(edm|baseline)_\w+_\d+x\d+_(un)?cond_(vp|ve|adm)"  # as plain_name gives them


def own_name(name: str) -> str:
    """A file's name without the hash and the address that EDM's download cache puts before it."""
    return re.sub(r"^[0-9a-f]{32}_(https?___.*_(?=edm-|baseline-))?", "", name)


def plain_name(name: str) -> str:
    """Without its suffix, and without what browsers and people do to a file's name."""
    pattern = r"(\s*\(\d+\)|\.(pt|pth|ckpt|bin|pkl|safetensors))+$"
    return re.sub(pattern, "", own_name(name).casefold()).replace("-", "_")


@dataclass(frozen=True)
class Published:
    """From `image_size` on, the fields are guided-diffusion's flags, and None is its default."""

    files: str  # the names of all that share these flags, with spaces between them
    image_size: int
    num_channels: int
    num_res_blocks: int
    channel_mult: tuple[float, ...]
    attention_resolutions: tuple[int, ...]
    small_size: int | None = None  # of an upsampler, whose image size is its --large_size
    learn_sigma: bool = True
    class_cond: bool = False
    use_scale_shift_norm: bool = True
    resblock_updown: bool = True
    num_heads: int | None = None
    num_head_channels: int | None = None
    use_new_attention_order: bool | None = None
    norm_num_groups: int | None = None
    noise_schedule: str | None = None
    diffusion_steps: int | None = None
    rescale_timesteps: bool | None = None
    sigma_small: bool | None = None
    prediction: str | None = None
    training_mode: str | None = None
    second_sigma: float | None = None
    sha256: tuple[str, ...] = ()  # how the known digests of those files begin

    @property
    def name(self) -> str:
        return self.files.split()[0]

    def is_called(self, name: str) -> bool:
        return plain_name(name) in map(plain_name, self.files.split())

    def has_digest_of(self, path: Path) -> bool:
        if not self.sha256:
            return False
        digest = hashlib.sha256()
        with path.open("rb") as file:
            while piece := file.read(1 << 20):
                digest.update(piece)
        return digest.hexdigest().startswith(self.sha256)

    @property
    def flags(self) -> Flags:
        values = {field.name: getattr(self, field.name) for field in fields(self)[1:-1]}
        values["num_res_blocks"] = (self.num_res_blocks,)
        if self.small_size:
            values["large_size"] = values.pop("image_size")
        return {k: Setting(v, ORIGIN) for k, v in values.items() if v is not None}
