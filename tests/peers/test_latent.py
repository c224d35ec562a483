"""Latent models beside CompVis's networks and diffusers', with random weights."""

import contextlib
import copy
import io
import json
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F  # noqa: N812
import yaml
from diffusers import AutoencoderKL, DDIMScheduler, UNet2DModel, VQModel
from safetensors.torch import save_file

import convert
from convert.cache import cached_gguf
from runtime_bridge import BridgeError, Model
from tests.support.cases import relative_error
from tests.support.networks import metadata

with contextlib.redirect_stdout(io.StringIO()):
    pytest.importorskip("ldm")
    from ldm.modules.diffusionmodules.model import Decoder, Encoder
    from ldm.modules.diffusionmodules.openaimodel import UNetModel
    from ldm.modules.ema import LitEma

pytestmark = pytest.mark.filterwarnings("ignore:.*autocast:DeprecationWarning")

BETAS = torch.linspace(0.0015**0.5, 0.0155**0.5, 1000, dtype=torch.float64) ** 2
ALPHAS = (1 - BETAS).cumprod(0)
TIME = torch.tensor([300.0])
JOBS = {
    "plain": (0, {"cond_stage_config": "__is_unconditional__"}),
    "upscale": (3, {"cond_stage_key": "LR_image", "cond_stage_config": {"target": "nn.Identity"}}),
    "inpaint": (4, {"cond_stage_key": "masked_image", "cond_stage_config": "__is_first_stage__"}),
}


@pytest.fixture(autouse=True)
def _seeded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def randomised(net):
    for name, weight in net.named_parameters():
        spread = weight[0].numel() ** -0.5 if weight.ndim > 1 else 0.1
        weight.copy_(torch.randn_like(weight) * spread + (weight.ndim == 1 and "weight" in name))
    return net.eval()


def trained(job="plain", first_stage="VQModelInterface", scale=1.0, **more):
    """Saves last.ckpt and project.yaml, as a run of CompVis's code leaves them."""
    beside, keys = JOBS[job]
    unet = {"image_size": 8, "in_channels": 3 + beside, "out_channels": 3, "model_channels": 32}
    unet |= {"attention_resolutions": [2, 16], "num_res_blocks": 1, "channel_mult": [1, 2]}
    unet |= {"num_heads": 2}
    is_kl = first_stage == "AutoencoderKL"
    coder = {"double_z": is_kl, "z_channels": 3, "resolution": 16, "in_channels": 3, "out_ch": 3}
    coder |= {"ch": 32, "ch_mult": [1, 2], "num_res_blocks": 1, "attn_resolutions": [8] * is_kl}
    whole, first = torch.nn.Module(), torch.nn.Module()
    whole.model = torch.nn.ModuleDict({"diffusion_model": randomised(UNetModel(**unet))})
    whole.model_ema, averaged = LitEma(whole.model), copy.deepcopy(whole.model.diffusion_model)
    randomised(whole.model)
    whole.register_buffer("betas", BETAS.float())
    params = {"image_size": 8, "unet_config": {"target": "moved.UNetModel", "params": unet}}
    if first_stage:
        first.encoder, first.decoder = Encoder(**coder), Decoder(**coder)
        first.quant_conv = torch.nn.Conv2d(3 + 3 * is_kl, 3 + 3 * is_kl, 1)
        first.post_quant_conv = torch.nn.Conv2d(3, 3, 1)
        if not is_kl:
            first.quantize = torch.nn.ModuleDict({"embedding": torch.nn.Embedding(50, 3)})
        whole.first_stage_model = randomised(first)
        if job == "inpaint":
            whole.cond_stage_model = first
        params |= keys | {"scale_factor": scale}
        params["first_stage_config"] = {"target": first_stage, "params": {"ddconfig": coder}}
    if more.get("scale_by_std"):
        whole.register_buffer("scale_factor", torch.tensor(params.pop("scale_factor")))
    moments = [{"state": {0: {"exp_avg": torch.ones(3)}}}]
    torch.save({"state_dict": whole.state_dict(), "optimizer_states": moments}, "last.ckpt")
    target = "LatentDiffusion" if first_stage else "DDPM"
    project = {"model": {"target": f"ldm.{target}", "params": params | more}}
    Path("project.yaml").write_text(yaml.safe_dump(project))

    def decode(z):
        z = z / scale
        if not is_kl:
            table = first.quantize.embedding.weight
            z = table[torch.cdist(z.permute(0, 2, 3, 1), table).argmin(-1)].permute(0, 3, 1, 2)
        return first.decoder(first.post_quant_conv(z))

    def encode(picture):
        return first.quant_conv(first.encoder(picture))[:, :3]

    return SimpleNamespace(whole=whole, unet=averaged, encode=encode, decode=decode)


def loaded(source="last.ckpt", type="f32", config="project.yaml", **options):
    convert.to_gguf(source, "a.gguf", type, config=config, measure=False, **options)
    return Model("a.gguf", "cpu", 1)


def clips():
    return metadata("a.gguf")["adm.diffusion.clip_denoised"]


def picture(height, width):
    return torch.rand(1, 3, height, width) * 2 - 1


def ddim(unet, condition, eta, seed):
    """Song et al. 2021, equation 12, over five steps."""
    torch.manual_seed(seed)
    x = torch.randn(1, 3, *condition.shape[2:])
    for t in range(800, -1, -200):
        now, then = ALPHAS[t].item(), ALPHAS[t - 200].item() if t else 1
        noise = unet(torch.cat([x, condition], 1), torch.tensor([t]))
        fresh = eta * ((1 - then) / (1 - now) * (1 - now / then)) ** 0.5
        x = (then / now) ** 0.5 * (x - (1 - now) ** 0.5 * noise)
        x += (1 - then - fresh**2) ** 0.5 * noise + fresh * torch.randn_like(x)
    return x


@pytest.mark.parametrize("first_stage", ["VQModelInterface", "AutoencoderKL"])
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_scale_is_folded_in(first_stage, is_stored):
    theirs, model = trained("plain", first_stage, 0.3, scale_by_std=is_stored), loaded()
    z, image = 0.3 * torch.randn(1, 3, 8, 6), picture(16, 12)
    assert relative_error(model.decode(z), theirs.decode(z).numpy()) < 1e-4
    assert relative_error(model.encode(image), 0.3 * theirs.encode(image).numpy()) < 1e-4
    assert (model.plan().passes, clips()) == (50, False)


def test_a_whole_upscaling():
    theirs, small, model = trained("upscale", "AutoencoderKL", 2.0), picture(12, 16), loaded()
    ours = model.restore("upscale", small, respacing="ddim5", seed=3)
    assert relative_error(ours, theirs.decode(ddim(theirs.unet, small, 1, 3)).numpy()) < 1e-3
    with pytest.raises(BridgeError, match="needs no encoder"):
        model.encode(ours)


def test_a_whole_inpainting_whose_condition_is_not_scaled():
    theirs, image, hole = (
        trained("inpaint", "AutoencoderKL", 0.5),
        picture(24, 16),
        torch.zeros(24, 16),
    )
    hole[5:14, 3:9] = 1
    mask = F.interpolate(2 * hole[None, None] - 1, scale_factor=0.5)
    condition = torch.cat([theirs.encode(image.masked_fill(hole > 0, -1)), mask], 1)
    expected = torch.where(hole > 0, theirs.decode(ddim(theirs.unet, condition, 0, 3)), image)
    ours = loaded().restore("inpaint", image, mask=hole, respacing="ddim5", seed=3)
    assert relative_error(ours, expected.numpy()) < 1e-3


def test_pictures_of_any_size():
    trained("upscale")
    upscaler = loaded(type="q8_0")
    trained("inpaint")
    inpainter = loaded(type="q4_0")
    for height, width in [(1, 1), (5, 19), (37, 3), (67, 45)]:
        image, hole = picture(height, width).numpy(), np.zeros((height, width), bool)
        hole[-2:, -3:] = hole[0, 0] = True
        assert upscaler.restore("upscale", image, steps=2).shape == (1, 3, 2 * height, 2 * width)
        filled = inpainter.restore("inpaint", image, mask=hole, steps=2)
        np.testing.assert_array_equal((filled != image).any(axis=(0, 1)), hole)


def test_tiles_are_blended_without_seams():
    theirs, model = trained("upscale"), loaded()
    z = torch.randn(1, 3, 16, 30)  # two tiles of 16 columns, which share 2
    left, right = theirs.decode(z[..., :16]), theirs.decode(z[..., 14:])
    share = torch.tensor([1, 3, 5, 7]) / 8
    between = torch.lerp(left[..., 28:], right[..., :4], share)
    expected = torch.cat([left[..., :28], between, right[..., 4:]], -1)
    assert relative_error(model.decode(z), expected.numpy()) < 1e-4


def test_the_average_is_taken_unless_a_key_names_the_plain_weights():
    theirs, x = trained(first_stage=None), torch.randn(1, 3, 8, 8)
    save_file(theirs.whole.state_dict(), "bare.safetensors")
    plain = theirs.whole.model.diffusion_model
    for source, key, unet in [
        ("last.ckpt", None, theirs.unet),
        ("last.ckpt", "state_dict.model", plain),
        ("bare.safetensors", None, theirs.unet),
        ("bare.safetensors", "model.diffusion_model", plain),
    ]:
        model = loaded(source, key=key)
        assert relative_error(model.forward(x, TIME), unet(x, TIME).numpy()) < 1e-4
    assert clips()
    np.testing.assert_allclose(metadata("a.gguf")["adm.diffusion.betas"], BETAS, rtol=1e-6)


def test_a_runs_own_project_file_is_found_and_no_other(tmp_path):
    trained("upscale")
    with pytest.raises(convert.ConvertError, match=r"--config project\.yaml"):
        loaded(config=())
    os.renames("last.ckpt", "run/checkpoints/last.ckpt")
    os.renames("project.yaml", "run/configs/2022-01-01T10-00-00-project.yaml")
    assert loaded("run", config=()).info.kind == "upsampler"


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("LR_image", "segmentation", "cond_stage_key is 'segmentation'"),
        ("nn.Identity", "ldm.SpatialRescaler", "SpatialRescaler"),
        ("ldm.LatentDiffusion", "ldm.ControlLDM", "ControlLDM"),
        ("scale_factor: 1.0", "shift_factor: 1.0", "shift_factor"),
        ("scale_factor: 1.0", "scale_factor: 0", "scale is 0"),
        ("scale_factor: 1.0", "scale_by_std: true", "holds no scale_factor"),
        ("double_z: false", "tanh_out: true", "tanh_out"),
        ("VQModelInterface", "AutoencoderKL", "weights contradict"),
        ("- 16\n", "- 1\n", "attention_resolutions"),
        ("model_channels: 32", "model_channels: 64", "num_channels 64"),
    ],
)
def test_a_project_that_is_not_understood_is_refused(tmp_path, old, new, cause):
    trained("upscale")
    path = tmp_path / "project.yaml"
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(convert.ConvertError, match=cause):
        loaded()


def pipeline(folder, name, coder, inputs=3):
    blocks = {"down_block_types": ["DownBlock2D"], "up_block_types": ["UpBlock2D"]}
    unet = UNet2DModel(8, inputs, 3, block_out_channels=[32], layers_per_block=1, **blocks)
    parts = {"unet": unet, "vqvae": randomised(coder), "scheduler": DDIMScheduler()}
    for part, module in parts.items():
        module.save_pretrained(folder / part)
    index = {part: ["diffusers", type(module).__name__] for part, module in parts.items()}
    (folder / "model_index.json").write_text(json.dumps({"_class_name": name, **index}))
    return folder


def coder_of(kind, **options):
    down, up = (
        ["DownEncoderBlock2D", "AttnDownEncoderBlock2D"],
        ["AttnUpDecoderBlock2D", "UpDecoderBlock2D"],
    )
    return kind(3, 3, down, up, (16, 32), latent_channels=3, norm_num_groups=8, **options)


@pytest.mark.parametrize(
    ("kind", "options", "scale"),
    [
        (VQModel, {}, 1),
        (VQModel, {"scaling_factor": 0.5, "mid_block_add_attention": False}, 0.5),
        (AutoencoderKL, {}, 0.18215),
        (
            AutoencoderKL,
            {"scaling_factor": 2, "use_quant_conv": False, "use_post_quant_conv": False},
            2,
        ),
    ],
)
def test_a_diffusers_pipeline(tmp_path, kind, options, scale):
    coder, z, image = coder_of(kind, **options), torch.randn(1, 3, 8, 8), picture(16, 16)
    model = loaded(pipeline(tmp_path / "ldm", "LDMPipeline", coder), config=())
    latent = coder.encode(image).latents if kind is VQModel else coder.encode(image)[0].mean
    assert relative_error(model.encode(image), scale * latent.numpy()) < 1e-4
    assert relative_error(model.decode(scale * z), coder.decode(z).sample.numpy()) < 1e-4
    assert not clips()


def test_the_autoencoder_is_among_a_conversions_inputs(tmp_path, monkeypatch):
    monkeypatch.setenv("ADM_CACHE_DIR", str(tmp_path / "cache"))
    coder = coder_of(VQModel, scaling_factor=0.5)
    folder = pipeline(tmp_path / "ldm", "LDMSuperResolutionPipeline", coder, 6)
    model, z = loaded(folder, config=(), depfile="a.d"), torch.randn(1, 3, 8, 8)
    assert relative_error(model.decode(z), coder.decode(z).sample.numpy()) < 1e-4
    assert model.restore("upscale", picture(5, 7), steps=2).shape == (1, 3, 10, 14)
    for file in (*(folder / "vqvae").iterdir(), folder / "model_index.json"):
        assert str(file) in (tmp_path / "a.d").read_text()
    first = cached_gguf(folder, quiet=True)
    randomised(coder).save_pretrained(folder / "vqvae")
    assert cached_gguf(folder, quiet=True) != first


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("StableDiffusionPipeline", {}, "StableDiffusionPipeline"),
        ("LDMSuperResolutionPipeline", {}, "call for 6 and 3"),
        ("LDMPipeline", {"shift_factor": 0.1}, "shift_factor"),
    ],
)
def test_other_pipelines_are_refused(tmp_path, name, options, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        loaded(pipeline(tmp_path / "ldm", name, coder_of(AutoencoderKL, **options)), config=())
