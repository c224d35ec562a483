import filecmp
import json
import re

import pytest
import torch
from diffusers import DDPMScheduler, UNet2DModel

import convert
from runtime_bridge import Model
from tests.support.cases import reference, relative_error, synthesized
from tests.support.networks import metadata

pytestmark = pytest.mark.filterwarnings("ignore")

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


def saved(folder, options=(), scheduler=(), scheduler_folder=None, **saving):
    unet = UNet2DModel(**BASE | dict(options)).eval()
    unet.load_state_dict(
        {k: torch.from_numpy(synthesized(k, v.shape, 0)) for k, v in unet.state_dict().items()}
    )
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


@pytest.mark.parametrize(
    "options",
    [
        {},
        GOOGLE,
        RESNET,
        RESNET | {"attn_norm_num_groups": 32},
        {
            "add_attention": False,
            "time_embedding_dim": 50,
            "in_channels": 1,
            "out_channels": 1,
            "sample_size": [8, 12],
        },
    ],
)
def test_each_kind_of_network(tmp_path, options):
    assert_same_outputs(tmp_path, saved(tmp_path, options), tmp_path / "out.gguf")


@pytest.mark.parametrize("saving", [{}, {"safe_serialization": False}, {"max_shard_size": "1MB"}])
def test_a_pipeline_with_subfolders(tmp_path, saving):
    unet = saved(tmp_path / "unet", scheduler_folder=tmp_path / "scheduler", **saving)
    for source in (tmp_path, tmp_path / "unet"):
        assert_same_outputs(source, unet, tmp_path / "out.gguf")


def with_ddpm_names(unet):
    levels = len(unet.config.block_out_channels)
    renamings = [
        (r"time_embedding\.linear_(\d)", lambda m: f"temb.dense.{int(m[1]) - 1}"),
        (r"up_blocks\.(\d)", lambda m: f"up.{levels - 1 - int(m[1])}"),
        (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
        (r"mid_block\.attentions\.0", "mid.attn_1"),
        (r"(down|up)samplers\.0", r"\1sample"),
        (r"to_([qkv])\.", r"\1."),
        ("down_blocks", "down"),
        ("resnets", "block"),
        ("attentions", "attn"),
        ("time_emb_proj", "temb_proj"),
        ("conv_shortcut", "nin_shortcut"),
        ("group_norm", "norm"),
        (r"to_out\.0", "proj_out"),
        ("conv_norm_out", "norm_out"),
    ]
    state = {}
    for name, tensor in unet.state_dict().items():
        renamed = name
        for pattern, replacement in renamings:
            renamed = re.sub(pattern, replacement, renamed)
        state[renamed] = (
            tensor[..., None, None] if "attn" in renamed and tensor.ndim == 2 else tensor
        )
    return state


def test_the_original_ddpm_naming_and_old_attention_names(tmp_path):
    unet = saved(tmp_path, GOOGLE, safe_serialization=False)
    torch.save(with_ddpm_names(unet), tmp_path / "model.ckpt", _use_new_zipfile_serialization=False)
    assert_same_outputs(
        tmp_path / "model.ckpt",
        unet,
        tmp_path / "out.gguf",
        flags="--image_size 8 --attention_resolutions 8",
    )
    old = {"to_q": "query", "to_k": "key", "to_v": "value", "to_out.0": "proj_attn"}
    state = {re.sub("|".join(old), lambda m: old[m[0]], k): v for k, v in unet.state_dict().items()}
    torch.save(state, tmp_path / "diffusion_pytorch_model.bin")
    assert_same_outputs(tmp_path, unet, tmp_path / "out.gguf")


def test_cifar_10_under_the_ddpm_naming_needs_no_flags_and_is_the_same_model(tmp_path):
    folder = convert.hub.download("hf:google/ddpm-cifar10-32").parent
    unet = UNet2DModel.from_pretrained(folder, low_cpu_mem_usage=False)
    torch.save(with_ddpm_names(unet), tmp_path / "model.ckpt")
    convert.to_gguf(tmp_path / "model.ckpt", tmp_path / "ddpm.gguf", "f32")
    convert.to_gguf(folder, tmp_path / "diffusers.gguf", "f32")
    assert filecmp.cmp(tmp_path / "ddpm.gguf", tmp_path / "diffusers.gguf", shallow=False)
    data = reference("ddpm-cifar10-32")
    assert (
        relative_error(
            Model(tmp_path / "ddpm.gguf", "cpu").forward(data["x"], data["t"]), data["out"]
        )
        < 1e-4
    )


@pytest.mark.parametrize("schedule", ["linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid"])
def test_the_schedulers_betas(tmp_path, schedule):
    options = {"beta_schedule": schedule, "num_train_timesteps": 300, "beta_end": 0.03}
    saved(tmp_path, scheduler=options | {"prediction_type": "sample", "clip_sample": False})
    convert.to_gguf(tmp_path, tmp_path / "out.gguf")
    keys = metadata(tmp_path / "out.gguf")
    assert keys["adm.diffusion.betas"] == pytest.approx(
        DDPMScheduler(**options).betas.tolist(), rel=1e-5
    )
    assert [keys[f"adm.diffusion.{k}"] for k in ("prediction", "variance", "clip_denoised")] == [
        "xstart",
        "fixed_small",
        False,
    ]


@pytest.mark.parametrize(
    ("file", "name", "value"),
    [
        ("config", "act_fn", "mish"),
        ("config", "center_input_sample", True),
        ("config", "norm_num_groups", 16),
        ("config", "time_embedding_type", "fourier"),
        ("config", "mid_block_scale_factor", 2),
        ("config", "down_block_types", ["SkipDownBlock2D", "DownBlock2D"]),
        ("config", "a_future_option", 1),
        ("config", "layers_per_block", 2),
        ("config", "sample_size", None),
        ("scheduler_config", "prediction_type", "v_prediction"),
        ("scheduler_config", "thresholding", True),
        ("scheduler_config", "_class_name", "CMStochasticIterativeScheduler"),
    ],
)
def test_an_option_that_we_cannot_honour_is_named(tmp_path, file, name, value):
    saved(tmp_path)
    path = tmp_path / f"{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {name: value}))
    with pytest.raises(convert.ConvertError, match=f"/{file}.json: {name} is "):
        convert.to_gguf(tmp_path, tmp_path / "out.gguf")
