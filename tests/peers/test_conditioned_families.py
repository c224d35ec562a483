"""MONAI's network, and the live modules and records of networks that have a condition."""

import json

import pytest
import torch
from diffusers import UNet2DModel
from guided_diffusion.unet import UNetModel

import convert
from convert.plumbing.errors import MissingFlagsError
from runtime_bridge import Model
from runtime_bridge.pytorch import accelerate
from tests.support.cases import relative_error
from tests.support.commands import BRIDGE, RECORD, succeeds
from tests.support.torch_models import BASE, seeded

nets = pytest.importorskip("monai.networks.nets")

PROCESS = "--image_size 8 --noise_schedule linear --diffusion_steps 1000 --prediction epsilon"
SHAPES = {"channels": [32, 64], "attention_levels": [True, True], "num_res_blocks": [1, 2]}
TIMES = torch.tensor([30.0, 700.0])


def monai_unet(dimensions=2, **options):
    return seeded(nets.DiffusionModelUNet(dimensions, 3, 1, **SHAPES | options))


def saved(folder, state):
    torch.save(state, folder / "net.pt")
    return folder / "net.pt"


@torch.no_grad()
def assert_same(source, net, folder, flags, first=False, **options):
    torch.manual_seed(0)
    x, picture = torch.randn(2, 1, 8, 8), torch.randn(2, 2, 8, 8)
    theirs = net(torch.cat([picture, x] if first else [x, picture], 1), TIMES)
    flags += f" --condition {'first' if first else 'last'}"
    convert.to_gguf(source, folder / "net.gguf", "f32", flags=flags, measure=False, **options)
    ours = Model(folder / "net.gguf").forward(x.numpy(), TIMES.numpy(), condition=picture.numpy())
    assert relative_error(ours, getattr(theirs, "sample", theirs).numpy()) < 1e-4


def assert_recorded(source, folder, flags):
    succeeds(RECORD, source, record := folder / "record.npz", *flags.split())
    succeeds(BRIDGE, "verify", folder / "net.gguf", record)


@pytest.mark.parametrize(
    ("options", "heads"),
    [
        ({"num_head_channels": (8, 32), "resblock_updown": True}, "8,32"),
        ({"num_head_channels": (0, 64), "attention_levels": [False, False]}, "0,64"),
        ({"use_combined_linear": True, "include_fc": False}, "8"),
    ],
)
def test_monai_as_a_file_and_as_a_module(tmp_path, options, heads):
    net, flags = monai_unet(**options), f"{PROCESS} --num_head_channels {heads}"
    assert_same(net, net, tmp_path, PROCESS, first=True)
    assert_same(path := saved(tmp_path, net.state_dict()), net, tmp_path, flags)
    assert_recorded(path, tmp_path, f"{flags} --condition last")
    x = torch.randn(2, 3, 8, 8)
    with torch.no_grad():
        ours = accelerate(net, precision="exact")(x, timesteps=TIMES, context=None)
        assert relative_error(ours.numpy(), net(x, TIMES).numpy()) < 1e-4


def test_monai_generative_never_applies_its_proj_attn(tmp_path):
    old = {
        name.replace("attn.out_proj", "proj_attn")
        .replace("attn.to", "to")
        .replace("postconv", "conv"): v
        for name, v in monai_unet().state_dict().items()
    }
    net, flags = monai_unet(include_fc=False), f"{PROCESS} --num_head_channels 8"
    net.load_old_state_dict(dict(old))
    assert_same(path := saved(tmp_path, old), net, tmp_path, flags, first=True)
    assert_recorded(path, tmp_path, f"{flags} --condition first")


def test_a_bundles_configuration(tmp_path):
    options = {"num_head_channels": [16, 32], "norm_num_groups": 8}
    net, config = monai_unet(**options), tmp_path / "train.json"
    network = {"_target_": "monai.networks.nets.DiffusionModelUNet", **SHAPES, **options}
    scheduler = {"_target_": "DDPMScheduler", "schedule": "scaled_linear_beta", "beta_end": 0.0195}
    bundle = {"groups": 8, "net": network | {"norm_num_groups": "@groups"}, "noise": scheduler}
    config.write_text(json.dumps(bundle))
    path = saved(tmp_path, net.state_dict())
    assert_same(path, net, tmp_path, "--image_size 8", config=config)
    assert_recorded(path, tmp_path, f"--image_size 8 --condition last --config {config}")
    assert Model(tmp_path / "net.gguf").schedule.betas[-1] == pytest.approx(0.0195)
    for change, words in [
        ({"groups": "$2 * 4"}, "give --norm_num_groups"),
        ({"coder": {"_target_": "AutoencoderKL"}}, "a latent model"),
        ({"fast": {"_target_": "DDIMScheduler"}}, "differs from another section"),
        ({"net": network | {"channels": [32, 32]}}, "the weights have 32,64"),
    ]:
        config.write_text(json.dumps(bundle | change))
        with pytest.raises(convert.ConvertError, match=words):
            convert.recognise_checkpoint(path, config=config)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"dimensions": 3}, "3-D"),
        ({"with_conditioning": True, "cross_attention_dim": 4}, "with_cond"),
    ],
)
def test_monais_other_networks_are_refused_by_name(tmp_path, options, words):
    with pytest.raises(convert.ConvertError, match=f"MONAI's DiffusionModelUNet .*{words}"):
        convert.recognise_checkpoint(saved(tmp_path, monai_unet(**options).state_dict()))


@pytest.mark.parametrize("first", [False, True])
def test_guided_diffusion_and_diffusers_with_a_condition(tmp_path, first):
    order = f"--condition {'first' if first else 'last'}"
    net = seeded(UNetModel(8, 3, 32, 1, 1, (2,), channel_mult=(1, 2), num_heads=2))
    assert_same(net, net, tmp_path, PROCESS, first)
    flags = f"{PROCESS} {order} --num_heads 2 --use_new_attention_order False"
    assert_recorded(saved(tmp_path, net.state_dict()), tmp_path, flags)

    net = seeded(UNet2DModel(**BASE | {"in_channels": 3, "out_channels": 1, "sample_size": 8}))
    assert_same(net, net, tmp_path, PROCESS, first)
    net.save_pretrained(tmp_path / "unet")
    assert_recorded(tmp_path / "unet", tmp_path, f"{PROCESS} {order}")


def test_a_conditioned_checkpoint_is_asked_once_for_everything(tmp_path):
    path = saved(tmp_path, UNetModel(8, 5, 32, 2, 1, (2,), channel_mult=(1, 2)).state_dict())
    with pytest.raises(MissingFlagsError, match="conditioned") as caught:
        convert.to_gguf(path, tmp_path / "net.gguf")
    answers = {"learn_sigma": True, "condition": "first", "image_size": 8, "num_heads": 1}
    answers |= {"noise_schedule": "linear", "diffusion_steps": 1000, "prediction": "epsilon"}
    answers |= {"use_new_attention_order": False, "rescale_timesteps": False}
    assert caught.value.needed.keys() == answers.keys()
    assert convert.recognise_checkpoint(path, flags=answers).model.condition_channels == 4
