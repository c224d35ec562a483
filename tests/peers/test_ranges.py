"""The range of a model's data, and how its floats become bytes."""

import json

import numpy as np
import pytest
import torch
from diffusers import DDPMPipeline, DDPMScheduler
from PIL import Image, ImageSequence

import convert
from runtime_bridge import Model, pytorch
from tests.support import torch_samplers
from tests.support.cases import DIGITS, DIGITS_FLAGS, SAMPLE_TOLERANCE, relative_error
from tests.support.commands import BRIDGE, CONVERT, pixels_of, refusal, succeeds
from tests.support.torch_models import saved
from tests.support.torch_samplers import ALPHA_BAR, DEGRADATIONS, HOLE, IMAGE, SEED, SHAPE, STEPS

pytestmark = pytest.mark.filterwarnings("ignore")


class Scale:
    """The digits model, said to be trained on data from `black` to `white`."""

    def __init__(self, folder, text):
        self.path, self.ends = folder / "a.gguf", tuple(map(float, text.split(",")))
        words = ["--type", "f32", "--config", DIGITS_FLAGS, "--data_range", text, "--json"]
        self.summary = json.loads(succeeds(CONVERT, DIGITS, self.path, *words).stdout)
        self.model = Model(self.path, "cpu")
        self.radius, self.middle = (self.ends[1] - self.ends[0]) / 2, sum(self.ends) / 2

    def data(self, pictures):
        return self.radius * pictures + self.middle

    def pictures(self, data):
        return (data - self.middle) / self.radius


@pytest.fixture(scope="module", params=["0,1", "-0.5,2.5"])
def scale(request, tmp_path_factory):
    return Scale(tmp_path_factory.mktemp("range"), request.param)


def assert_close(ours, expected):
    assert relative_error(np.asarray(ours), np.asarray(expected)) <= SAMPLE_TOLERANCE


def estimates_of_ddim(network, ends):
    x, found = torch.randn(SHAPE, generator=torch.manual_seed(SEED)), []
    for step in torch_samplers.schedule():
        found.append(torch_samplers.estimates(network, x, *step[:2], ends)[0])
        x = torch_samplers.ddim(network, x, [step], ends)
    return found


def test_the_file_says_its_range(scale):
    assert scale.summary["settings"]["data_range"]["value"] in ("0,1", "-0.5,2.5")
    assert (scale.model.info.black, scale.model.info.white) == scale.ends


@pytest.mark.parametrize("text", ["1,0", "1,1", "255", "0,nan", "0,1,2"])
def test_a_range_is_black_and_then_white(tmp_path, text):
    said = refusal(CONVERT, DIGITS, tmp_path / "a.gguf", "--data_range", text, status=2)
    assert "black and of white" in said


def test_passes_and_callbacks_deal_in_data_and_samples_in_pictures(scale, network):
    model, x, t = scale.model, scale.data(IMAGE), torch.tensor([300])
    assert_close(model.forward(x, t), network(x, t))
    signal, sigma = ALPHA_BAR[300] ** 0.5, (1 / ALPHA_BAR[300] - 1) ** 0.5
    assert_close(model.denoise(x, sigma), x - sigma * network(signal * x, t)[:, :3])
    shown, expected = [], estimates_of_ddim(network, scale.ends)
    options = {"seed": SEED, "sampler": "ddim", "steps": STEPS}
    sample = model.sample(**options, callback=lambda step: shown.append(step.x0.copy()))
    assert_close(shown, torch.stack(expected))
    assert (np.min(shown), np.max(shown)) == scale.ends  # so the clipping has had its say
    assert_close(sample, scale.pictures(expected[-1]))


@pytest.mark.parametrize("noise_level", [0, 0.1])
@pytest.mark.parametrize("task", DEGRADATIONS)
def test_restoring_takes_pictures_and_gives_them(scale, network, task, noise_level):
    options = {"inpaint": {"mask": HOLE}, "upscale": {"factor": 4}, "colorize": {}}[task]
    degrade, sigma = DEGRADATIONS[task], 2 * scale.radius * noise_level
    options |= {"seed": SEED, "respacing": str(STEPS), "noise_level": noise_level, "resample": 1}
    measured = degrade(scale.data(IMAGE))
    expected = torch_samplers.ddnm(network, degrade, measured, sigma, 1, ends=scale.ends)
    assert_close(scale.model.restore(task, degrade(IMAGE), **options), scale.pictures(expected))


def test_so_do_editing_and_inversion(scale, network):
    options = {"steps": STEPS, "sampler": "ddim"}
    edited = scale.model.restore("edit", IMAGE, strength=0.75, seed=SEED, **options)
    expected = torch_samplers.sdedit(network, scale.data(IMAGE), scale.ends)
    assert_close(edited, scale.pictures(expected))
    noise = torch_samplers.inverted(network, scale.data(IMAGE), scale.ends)
    assert_close(scale.model.invert(IMAGE, **options), noise)


def test_deepinvs_denoiser_stays_on_the_scale_of_0_to_1(scale, network):
    signal, sigma = ALPHA_BAR[300] ** 0.5, (1 / ALPHA_BAR[300] - 1) ** 0.5
    x = (IMAGE + 1) / 2 + 0.3 * torch.randn(SHAPE, generator=torch.manual_seed(0))
    ours, theirs = x.clone().requires_grad_(), x.clone().requires_grad_()
    data = signal * scale.data(2 * theirs - 1)
    estimate = torch_samplers.estimates(network, data, 300, signal**2, scale.ends)[0]
    expected = (scale.pictures(estimate) + 1) / 2
    found = pytorch.Denoiser(scale.model)(ours, sigma / (2 * scale.radius))
    assert_close(found.detach(), expected.detach())
    assert_close(*torch.autograd.grad([found, expected], [ours, theirs], [IMAGE, IMAGE]))


def test_files_and_animations_run_from_black_to_white(tmp_path, scale, network, sampler_command):
    levels = [
        (scale.pictures(estimate[0]).permute(1, 2, 0) + 1) * 127.5
        for estimate in estimates_of_ddim(network, scale.ends)
    ]
    words = [scale.path, "--seed", SEED, "--sampler", "ddim", "--steps", STEPS, "--device", "cpu"]
    succeeds(sampler_command, *words, "-o", tmp_path / "a.png")
    np.testing.assert_allclose(pixels_of(tmp_path / "a.png"), levels[-1], atol=1.5)
    if "sample" in sampler_command:
        succeeds(sampler_command, *words, "-o", tmp_path / "a.webp")
        with Image.open(tmp_path / "a.webp") as animation:
            frames = [np.array(frame.convert("RGB")) for frame in ImageSequence.Iterator(animation)]
        assert abs(frames - torch.stack(levels).numpy()).mean((1, 2, 3)).max() < 1


def test_diffusers_files_have_the_bytes_of_its_pipeline(tmp_path, sampler_command):
    options = {"num_train_timesteps": 6, "beta_end": 0.5}
    network = saved(tmp_path, {"sample_size": 16}, options)
    pipeline = DDPMPipeline(network, DDPMScheduler(**options))
    (image,) = pipeline(generator=torch.manual_seed(2), num_inference_steps=6).images
    convert.to_gguf(tmp_path, path := tmp_path / "a.gguf", "f32")
    words = [path, "--seed", 2, "--sampler", "ddpm", "--respacing", 6, "--device", "cpu", "-o"]
    succeeds(sampler_command, *words, tmp_path / "a.png")
    ours = pixels_of(tmp_path / "a.png")
    assert abs(ours - np.asarray(image, int)).mean() < 0.01  # truncating would move half of them
    succeeds(BRIDGE, "sample", *words, tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as archive:
        np.testing.assert_array_equal(archive["arr_0"][0], ours)
