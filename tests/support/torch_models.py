"""Small networks in their own code, with seeded weights. Only tests/peers can import this."""

import deepinv
import torch
from diffusers import DDPMScheduler, UNet2DModel
from guided_diffusion import unet

import convert
from runtime_bridge import Model
from tests.support import edm_files
from tests.support.cases import relative_error, synthesized

BASE = {
    "sample_size": 8,
    "block_out_channels": (32, 64),
    "layers_per_block": 1,
    "down_block_types": ("AttnDownBlock2D", "DownBlock2D"),
    "up_block_types": ("UpBlock2D", "AttnUpBlock2D"),
}
GOOGLE = {
    "attention_head_dim": None,
    "downsample_padding": 0,
    "flip_sin_to_cos": False,
    "freq_shift": 1,
    "norm_eps": 1e-6,
}
RESNET = {
    "resnet_time_scale_shift": "scale_shift",
    "downsample_type": "resnet",
    "up_block_types": ("ResnetUpsampleBlock2D", "UpBlock2D"),
    "num_class_embeds": 5,
}


def seeded(network):
    state = network.state_dict().items()
    network.load_state_dict({k: torch.from_numpy(synthesized(k, v.shape, 0)) for k, v in state})
    return network.eval()


def saved(folder, options=(), scheduler=(), scheduler_folder=None, **saving):
    unet = seeded(UNet2DModel(**BASE | dict(options)))
    unet.save_pretrained(folder, **saving)
    DDPMScheduler(**dict(scheduler)).save_pretrained(scheduler_folder or folder)
    return unet


def assert_same_outputs(source, unet, target, **options):
    convert.to_gguf(source, target, "f32", **options)
    torch.manual_seed(0)
    x, t = torch.randn(2, unet.config.in_channels, 8, 12), torch.tensor([3, 900])
    y = torch.tensor([4, 0]) if unet.config.num_class_embeds else None
    expected = unet(x, t, y).sample.detach().numpy()
    assert relative_error(Model(target, "cpu").forward(x, t, y), expected) < 1e-4


def edm_pair(folder, kind):
    """Ours and deepinv's, which always has 32 groups, as EDM has from 128 channels up."""
    arrays = edm_files.weights(kind, 128, (1, 2, 1))
    shapes = {"img_resolution": edm_files.SIZE, "label_dim": edm_files.CLASSES, "augment_dim": 9}
    shapes |= {"model_channels": 128, "channel_mult": (1, 2, 1), "num_blocks": 1}
    shapes |= {"attn_resolutions": (4,), "pretrained": None, "pixel_std": 0.5}
    if kind == "adm":
        theirs = deepinv.models.ADMUNet(**shapes)
    else:
        theirs = deepinv.models.NCSNpp(kind[:4], **shapes)
    theirs.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    convert.to_gguf(edm_files.save(folder / "a.pkl", arrays), folder / "a.gguf", "f32")
    return folder / "a.gguf", theirs.eval().requires_grad_(False)


def small_unet():
    network = seeded(unet.UNetModel(8, 3, 32, 3, 1, (2,), channel_mult=(1, 2), num_heads=2))
    return network.requires_grad_(False), network.state_dict()
