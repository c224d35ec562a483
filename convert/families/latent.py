"""What latent models share, whichever code base saved them."""

from dataclasses import dataclass, replace

from convert.networks.autoencoder import Layout, latent_channels, picture_channels, read_autoencoder
from convert.networks.model import Kind
from convert.networks.state_dict import StateDict
from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError
from convert.settings.given import Given, Recognised
from convert.settings.kinds import widths
from convert.settings.values import Flags, Setting, spell

# The DDIM steps and eta of CompVis's script for each job.
_AUTHORS = {"unet": (50, 1.0), "upsampler": (100, 1.0), "inpainter": (50, 0.0)}
# Of these flags a latent model takes no other value.
_FIXED = {
    "clip_denoised": False,
    "data_range": "-1,1",
    "condition": "last",
    "large_size": None,
    "small_size": None,
}


@dataclass(frozen=True)
class Latent:
    kind: Kind
    network: StateDict  # the autoencoder
    layout: Layout
    scale: Setting
    groups: int = 32

    def flags(self, structure: Structure, given: Given) -> Flags:
        """What the autoencoder settles of the UNet, which must fit it."""
        for name in _FIXED.keys() & given.flags.keys():
            if (value := given.flags[name].value) != _FIXED[name]:
                raise ConvertError(f"a latent model has no --{name} {spell(value)}; leave it out")
        own = latent_channels(self.network)
        beside = {"upsampler": picture_channels(self.network), "inpainter": own + 1}
        inputs, outputs = own + beside.get(self.kind, 0), structure.out_channels
        if structure.in_channels != inputs or outputs not in (own, 2 * own):
            raise ConvertError(
                f"{widths(structure)}, where its job and its autoencoder call for {inputs} and "
                f"{own}; use the configuration and the autoencoder that it was trained with"
            )
        flags = {"learn_sigma": Setting(outputs != own, "the autoencoder")}
        return flags | ({"condition": Setting("last", "its job")} if inputs > own else {})

    def around(self, found: Recognised) -> Recognised:
        """`found` is the UNet alone."""
        model, scale = found.model, self.scale.value
        if not 1e-6 <= scale <= 1e6:
            raise ConvertError(
                f"the latent's scale is {scale:g} in {self.scale.origin}; make it that of training"
            )
        if model.diffusion is None or not model.diffusion.betas:
            raise ConvertError("a latent model without a schedule of betas is not supported")
        has_encoder = self.kind != "upsampler"
        autoencoder = read_autoencoder(self.network, self.layout, scale, has_encoder, self.groups)
        diffusion = replace(model.diffusion, clip_denoised=False)
        if not diffusion.sampler:
            steps, eta = _AUTHORS[self.kind]
            diffusion = replace(diffusion, sampler="ddim", steps=steps, eta=eta)
        model = replace(
            model,
            kind=self.kind,
            diffusion=diffusion,
            autoencoder=autoencoder,
            low_res_size=model.height if self.kind == "upsampler" else 0,
            condition_scale=1 / scale if self.kind == "inpainter" else 1,  # CompVis leaves it out
        )
        moot = ("condition", "clip_denoised", "clip_sample")
        settings = {name: value for name, value in found.settings.items() if name not in moot}
        return replace(found, model=model, settings=settings | {"scale_factor": self.scale})
