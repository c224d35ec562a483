import inspect
import json
import re

import diffusers
import pytest
import torch
import yaml
from diffusers import DDPMPipeline, DDPMScheduler, UNet2DModel
from diffusers.training_utils import EMAModel

import convert
from convert.settings.files.diffusers_options import SAMPLERS
from convert.sources.locate import locate_checkpoint
from runtime_bridge import Model
from tests.peers.ddpm_names import with_ddpm_names
from tests.support.cases import psnr
from tests.support.commands import BRIDGE, succeeds
from tests.support.networks import metadata
from tests.support.torch_models import (
    BASE,
    GOOGLE,
    RESNET,
    assert_same_outputs,
    saved,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "options",
    [
        {},
        GOOGLE,
        RESNET,
        RESNET | {"attn_norm_num_groups": 32},
        {"block_out_channels": (8, 24), "norm_num_groups": 4, "attn_norm_num_groups": 3},
        RESNET | {"block_out_channels": (50, 70), "norm_num_groups": 10, "attention_head_dim": 5},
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


def test_a_training_run_gives_its_newest_ema(tmp_path):
    unet = saved(tmp_path / "unet", scheduler_folder=tmp_path / "scheduler")
    (tmp_path / "model_index.json").write_text('{"vae": [null, null]}')
    for step in (900, 1000):
        unet.save_pretrained(tmp_path / f"checkpoint-{step}" / "unet")
        unet.conv_out.weight.data *= -2
        ema = EMAModel(unet.parameters(), model_cls=UNet2DModel, model_config=unet.config)
        ema.save_pretrained(tmp_path / f"checkpoint-{step}" / "unet_ema")
    for part in ("", "checkpoint-1000", "checkpoint-1000/unet_ema"):
        assert_same_outputs(tmp_path / part, unet, tmp_path / "out.gguf")


def test_a_notebooks_file_with_shadow_params_and_no_configuration(tmp_path):
    unet = saved(tmp_path / "elsewhere", RESNET | {"norm_num_groups": 16})
    ema = EMAModel(unet.parameters())
    plain = {name: -tensor for name, tensor in unet.state_dict().items()}
    torch.save({"model": plain, "ema": ema.state_dict()}, source := tmp_path / "last.pt")
    asked = r"--image_size .* --num_heads .* --flip_sin_to_cos .* --freq_shift .* --noise"
    with pytest.raises(convert.ConvertError, match=asked):
        convert.to_gguf(source, tmp_path / "out.gguf")
    flags = "--image_size 8 --num_head_channels 8 --noise_schedule cosine --norm_num_groups 16"
    flags += " --flip_sin_to_cos True --freq_shift 0"
    assert_same_outputs(source, unet, tmp_path / "out.gguf", flags=flags)
    succeeds(BRIDGE, "record", source, tmp_path / "reference.npz", *flags.split())
    succeeds(BRIDGE, "verify", tmp_path / "out.gguf", tmp_path / "reference.npz")


NETWORK = BASE | GOOGLE
SCHEDULER = {"beta_schedule": "squaredcos_cap_v2", "num_train_timesteps": 300}
HYDRA = {
    "model": {"_target_": "diffusers.UNet2DModel", **NETWORK},
    "noise_scheduler": {"_target_": "diffusers.DDPMScheduler", **SCHEDULER},
}
WANDB = {name: {"desc": None, "value": value} for name, value in (NETWORK | SCHEDULER).items()}
KEYWORDS = [", ".join(f"{k}={v!r}" for k, v in part.items()) for part in (NETWORK, SCHEDULER)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("hydra.yaml", yaml.safe_dump(HYDRA)),
        ("hydra.json", json.dumps(HYDRA)),
        ("wandb.yaml", yaml.safe_dump(WANDB)),
        ("wandb.json", json.dumps(WANDB)),
        ("flat.yaml", yaml.safe_dump(NETWORK | SCHEDULER)),
        ("flat.json", json.dumps(NETWORK | SCHEDULER)),
        ("sections.yaml", yaml.safe_dump({"unet": NETWORK, "scheduler": SCHEDULER})),
        ("dicts.py", f"unet_config = {NETWORK}\nscheduler_config = {SCHEDULER}"),
        ("calls.py", "net = UNet2DModel({})\nscheduler = DDPMScheduler({})".format(*KEYWORDS)),
    ],
    ids=lambda text: text[:10],
)
def test_any_kind_of_file_may_state_the_options(tmp_path, name, text):
    unet = saved(tmp_path / "elsewhere", GOOGLE)
    torch.save(unet.state_dict(), source := tmp_path / "tuned.pth")
    (config := tmp_path / name).write_text(text)
    assert_same_outputs(source, unet, tmp_path / "out.gguf", config=config, measure=False)
    betas = metadata(tmp_path / "out.gguf")["adm.diffusion.betas"]
    assert betas == pytest.approx(DDPMScheduler(**SCHEDULER).betas.tolist(), rel=1e-5)


def test_any_sampler_that_diffusers_swaps_in_leaves_the_model_as_it_is(tmp_path):
    saved(tmp_path)
    own = DDPMScheduler(beta_schedule="scaled_linear", beta_start=0.001, beta_end=0.03)
    samplers = [kind for kind in own.compatibles if "dummy" not in kind.__module__]
    samplers.remove(diffusers.EDMEulerScheduler)  # it has no betas
    assert len(samplers) > 10
    for kind in samplers:
        kind.from_config(own.config, steps_offset=1).save_pretrained(tmp_path)
        betas = convert.recognise_checkpoint(tmp_path).model.diffusion.betas
        assert betas == pytest.approx(own.betas.tolist(), rel=1e-5)


def test_each_scheduler_has_its_own_defaults_and_clips_only_if_it_can(tmp_path):
    saved(tmp_path)
    kinds = [getattr(diffusers, name) for name in SAMPLERS]
    for kind in (kind for kind in kinds if "dummy" not in kind.__module__):
        can_clip = "clip_sample" in inspect.signature(kind.__init__).parameters
        for options in ({}, {"clip_sample": True}):
            theirs = kind.from_config(options)
            text = json.dumps({"_class_name": kind.__name__, **options})
            (tmp_path / "scheduler_config.json").write_text(text)
            ours = convert.recognise_checkpoint(tmp_path).model.diffusion
            assert ours.clip_denoised == (can_clip and theirs.config.clip_sample), kind
            assert ours.betas == pytest.approx(theirs.betas.tolist(), rel=1e-5), kind


def test_the_recipe_for_the_images_of_ddpm_pipeline(tmp_path):
    folder = locate_checkpoint("hf:google/ddpm-cifar10-32")[0].parent
    unet = UNet2DModel.from_pretrained(folder, low_cpu_mem_usage=False)
    pipeline = DDPMPipeline(unet, DDPMScheduler.from_pretrained(folder))
    theirs = pipeline(generator=torch.manual_seed(5), num_inference_steps=20, output_type="np")
    convert.to_gguf(folder, tmp_path / "out.gguf", "f32")
    ours = Model(tmp_path / "out.gguf", "cpu").sample(seed=5, sampler="ddpm", respacing="ddim20")
    assert psnr(ours, theirs.images.transpose(0, 3, 1, 2) * 2 - 1) > 60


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
        ("config", "mid_block_type", None),
        ("config", "time_embedding_type", "fourier"),
        ("config", "mid_block_scale_factor", 2),
        ("config", "down_block_types", ["SkipDownBlock2D", "DownBlock2D"]),
        ("config", "a_future_option", 1),
        ("config", "layers_per_block", 2),
        ("scheduler_config", "use_flow_sigmas", True),
        ("scheduler_config", "prediction_type", "flow_prediction"),
        ("scheduler_config", "rescale_betas_zero_snr", True),
        ("scheduler_config", "thresholding", True),
        ("scheduler_config", "_class_name", "ScoreSdeVeScheduler"),
    ],
)
def test_an_option_that_we_cannot_honour_is_named(tmp_path, file, name, value):
    saved(tmp_path)
    path = tmp_path / f"{file}.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {name: value}))
    with pytest.raises(convert.ConvertError, match=f"/{file}.json: {name} is "):
        convert.to_gguf(tmp_path, tmp_path / "out.gguf")
