"""EDM beside deepinv's port of it; velocity and consistency beside diffusers; flow beside Euler."""

import diffusers
import numpy as np
import pytest
import torch

import convert
from runtime_bridge import Model
from tests.support import edm_files
from tests.support.cases import SAMPLE_TOLERANCE, relative_error
from tests.support.commands import RECORD, failures, succeeds
from tests.support.torch_models import RESNET, assert_same_outputs, edm_pair, saved, small_unet

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("kind", edm_files.KINDS)
def test_edm_denoises_as_in_pytorch(tmp_path, kind):
    path, theirs = edm_pair(tmp_path, kind)
    torch.manual_seed(0)
    x, sigma, y = torch.randn(2, 3, 8, 12), torch.tensor([0.1, 20]), torch.tensor([4, 1])
    expected = theirs(x, sigma, torch.eye(edm_files.CLASSES)[y]).numpy()
    assert relative_error(Model(path, "cpu").denoise(x, sigma, y), expected) < 1e-4


@pytest.mark.parametrize("ends_in_noise", [False, True])
@pytest.mark.parametrize("sampler", ["ddpm", "ddim"])
def test_velocity_samples_as_in_diffusers(tmp_path, ends_in_noise, sampler):
    options = {"prediction_type": "v_prediction", "rescale_betas_zero_snr": ends_in_noise}
    options |= {"num_train_timesteps": 12, "beta_end": 0.6}
    network = saved(tmp_path, scheduler=options)
    assert_same_outputs(tmp_path, network, tmp_path / "out.gguf")
    scheduler = getattr(diffusers, f"{sampler.upper()}Scheduler")(**options)
    scheduler.set_timesteps(12)
    torch.manual_seed(3)
    x, extra = (
        torch.randn(1, 3, 8, 8),
        {"use_clipped_model_output": True} if sampler == "ddim" else {},
    )
    with torch.no_grad():
        for t in scheduler.timesteps:
            x = scheduler.step(network(x, t).sample, t, x, **extra).prev_sample
    model = Model(tmp_path / "out.gguf", "cpu")
    assert (
        relative_error(model.sample(seed=3, sampler=sampler, steps=12), x.numpy())
        < SAMPLE_TOLERANCE
    )
    for other in ("ipndm", "dpmpp2m", "heun", "euler"):
        assert np.isfinite(model.sample(sampler=other, steps=6)).all()
    assert np.isfinite(model.restore("inpaint", x, mask=np.eye(8))).all()
    assert np.isfinite(model.sample(noise=model.invert(x, steps=6), steps=6)).all()


@pytest.mark.parametrize(
    ("name", "theirs", "ours"),
    [
        ("mine", {"num_inference_steps": 1}, {"steps": 1}),
        ("mine", {"num_inference_steps": 2}, {}),
        ("diffusers-cd_imagenet64_l2", {"num_inference_steps": None, "timesteps": [22, 0]}, {}),
    ],
)
def test_a_consistency_folder_samples_as_in_diffusers(tmp_path, name, theirs, ours):
    network = saved(tmp_path / "elsewhere", RESNET)
    pipeline = diffusers.ConsistencyModelPipeline(
        network, diffusers.CMStochasticIterativeScheduler()
    )
    pipeline.save_pretrained(tmp_path / name)
    assert_same_outputs(tmp_path / name, network, tmp_path / "out.gguf")
    expected = pipeline(class_labels=3, generator=torch.manual_seed(4), output_type="pt", **theirs)
    sample = Model(tmp_path / "out.gguf", "cpu").sample(seed=4, labels=[3], **ours)
    assert relative_error(sample, 2 * expected.images.numpy() - 1) < SAMPLE_TOLERANCE


@pytest.mark.parametrize(
    "scheduler",
    [
        diffusers.CMStochasticIterativeScheduler(),
        diffusers.DDPMScheduler(prediction_type="v_prediction", rescale_betas_zero_snr=True),
    ],
)
def test_a_record_proves_a_diffusers_relative(tmp_path, scheduler):
    saved(folder := tmp_path / "model")
    scheduler.save_pretrained(folder)
    succeeds(RECORD, folder, tmp_path / "record.npz")
    convert.to_gguf(folder, tmp_path / "out.gguf")
    assert failures(tmp_path / "out.gguf", tmp_path / "record.npz") == []


def test_a_flow_takes_eulers_steps(tmp_path):
    network, state = small_unet()
    torch.save({"net_model": state, "ema_model": state}, source := tmp_path / "a.pt")
    flags = "--image_size 8 --num_heads 2 --use_new_attention_order False"
    convert.to_gguf(source, tmp_path / "a.gguf", "f32", flags=flags)
    torch.manual_seed(1)
    x = torch.randn(1, 3, 8, 8)
    for i in range(5):
        x = x + network(x, torch.tensor([i / 5])) / 5
    ours = Model(tmp_path / "a.gguf", "cpu").sample(seed=1, sampler="euler", steps=5)
    assert relative_error(ours, x.numpy()) < SAMPLE_TOLERANCE
    succeeds(RECORD, source, tmp_path / "record.npz", flags)
    assert failures(tmp_path / "a.gguf", tmp_path / "record.npz") == []


def test_a_record_tells_a_consistency_model_from_its_teacher(tmp_path):
    state = {k: v[..., None] if v.ndim == 3 else v for k, v in small_unet()[1].items()}
    torch.save(state, source := tmp_path / "a.pt")
    flags = "--image_size 8 --num_heads 2 --training_mode "
    succeeds(RECORD, source, tmp_path / "record.npz", f"{flags}consistency_distillation")
    for mode, expected in (("consistency_distillation", []), ("edm", ["prediction"])):
        convert.to_gguf(source, tmp_path / "a.gguf", flags=flags + mode)
        assert failures(tmp_path / "a.gguf", tmp_path / "record.npz") == expected
