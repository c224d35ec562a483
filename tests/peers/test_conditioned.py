"""Models that are conditioned on a picture, or guided away from an empty class."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import torch
from diffusers import DDIMScheduler, DDPMPipeline, DDPMScheduler, UNet2DModel
from PIL import Image

import convert
from runtime_bridge import BridgeError, Model, pytorch
from tests.support.cases import SAMPLE_TOLERANCE, relative_error
from tests.support.commands import BRIDGE, contents, pixels_of, program, refusal, succeeds
from tests.support.torch_models import seeded

pytestmark = pytest.mark.filterwarnings("ignore")
STEPS = {"sampler": "ddim", "respacing": "ddim4"}
WORDS = ["--sampler", "ddim", "--respacing", "ddim4", "--device", "cpu"]
BLOCKS = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2}


class Pair:
    """A diffusers network, and its file."""

    def __init__(self, folder, inputs, outputs, flags, **options):
        sizes = {"block_out_channels": (32, 32), "layers_per_block": 1}
        self.net = seeded(UNet2DModel(8, inputs, outputs, **sizes, **BLOCKS, **options))
        self.net.requires_grad_(False)
        DDPMPipeline(self.net, DDPMScheduler()).save_pretrained(folder / "run")
        self.path = folder / "model.gguf"
        convert.to_gguf(folder / "run", self.path, type="f32", flags=flags)
        self.model = Model(self.path, "cpu")
        self.sample = [*BRIDGE, "sample", self.path, *WORDS]


@pytest.fixture(scope="module")
def painter(tmp_path_factory):
    """A colour picture, from 0 to 1, in front of a grey image."""
    flags = "--condition first --condition_range 0,1"
    return Pair(tmp_path_factory.mktemp("painter"), 4, 1, flags)


@pytest.fixture(scope="module")
def scanner(tmp_path_factory):
    """Five scans behind the image, and an empty class between two others."""
    flags = "--condition last --null_class 1"
    return Pair(tmp_path_factory.mktemp("scanner"), 6, 1, flags, num_class_embeds=3)


def ddim(noise_in, seed, shape=(1, 1, 8, 8)):
    scheduler = DDIMScheduler()
    scheduler.set_timesteps(4)
    x = torch.randn(shape, generator=torch.manual_seed(seed))
    for t in scheduler.timesteps:
        x = scheduler.step(noise_in(x, t), t, x, use_clipped_model_output=True).prev_sample
    return x


def painted(painter, pixels, seed):
    condition = torch.tensor(pixels / 255).float().permute(2, 0, 1)[None]
    x = ddim(lambda x, t: painter.net(torch.cat([condition, x], 1), t).sample, seed)
    return (x[0, 0].numpy() + 1) * 127.5


def photo(path, height=8, width=8):
    rng = np.random.default_rng([*path.name.encode()])
    pixels = rng.integers(256, size=(height, width, 3), dtype=np.uint8)
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path)
    return pixels


def scans(count=1, height=8, width=8):
    return torch.rand(count, 5, height, width, generator=torch.manual_seed(1))


def assert_close(ours, expected):
    assert relative_error(np.asarray(ours), np.asarray(expected)) <= SAMPLE_TOLERANCE


def test_a_picture_is_scaled_as_in_training_by_both_commands(painter, tmp_path):
    expected = painted(painter, photo(tmp_path / "a.png"), 5)
    for command in (painter.sample, [*program("adm-run"), painter.path, *WORDS]):
        succeeds(command, "--condition", tmp_path / "a.png", "--seed", 5, "-o", tmp_path / "out")
        assert np.abs(pixels_of(tmp_path / "out/seed_000005.png") - expected).max() <= 0.6
        (tmp_path / "out/seed_000005.png").unlink()


def test_a_folder_of_any_sizes_is_named_after_its_pictures_and_resumed(painter, tmp_path):
    sizes = {"a": (8, 8), "b": (5, 3), "c": (21, 30)}
    pictures = {name: photo(tmp_path / f"in/{name}.png", *size) for name, size in sizes.items()}
    command = [*painter.sample, "--condition", tmp_path / "in", "--num-samples", 4, "-o"]
    succeeds(command, out := tmp_path / "out")
    for seed, name in enumerate("abca"):
        assert pixels_of(out / f"{name}_seed_{seed:06}.png").shape == sizes[name]
    variation = pixels_of(out / "a_seed_000003.png")
    assert np.abs(variation - painted(painter, pictures["a"], 3)).max() <= 0.6

    before = contents(out)
    (out / "c_seed_000002.png").unlink()
    assert "after 3 of 4" in succeeds(command, out).stderr
    assert contents(out) == before
    assert "b.png: it is 3x5" in refusal(command, tmp_path / "grid.png")
    assert "would pass for inputs" in refusal(command, tmp_path / "in")
    photo(tmp_path / "other.png")
    (tmp_path / "other.png").replace(tmp_path / "in/a.png")
    assert "another input" in refusal(command, out)


def test_an_array_is_taken_as_it_is_and_no_seed_draws_the_empty_class(scanner, tmp_path):
    np.save(tmp_path / "scans.npy", (given := scans(12)).double().numpy())
    succeeds(scanner.sample, "--condition", tmp_path / "scans.npy", "-o", tmp_path / "a.npz")
    with np.load(tmp_path / "a.npz") as archive:
        pixels, labels = archive["arr_0"], torch.tensor(archive["arr_1"])
    assert set(labels.tolist()) == {0, 2}
    x = ddim(lambda x, t: scanner.net(torch.cat([x, given[7:8]], 1), t, labels[7:8]).sample, 7)
    assert np.abs(pixels[7, ..., 0] - (x[0, 0].numpy() + 1) * 127.5).max() <= 0.6


@pytest.mark.skipif(not find_spec("mpi4py"), reason="needs MPI")
def test_ranks_share_the_conditions(scanner, tmp_path):
    np.save(tmp_path / "scans.npy", scans(5, 9, 12).numpy())
    command = [*scanner.sample, "--condition", tmp_path / "scans.npy", "--guidance-scale", 2, "-o"]
    succeeds(command, tmp_path / "one.npz")
    succeeds([Path(sys.executable).with_name("mpiexec"), "-n", 2, *command], tmp_path / "two.npz")
    assert (tmp_path / "one.npz").read_bytes() == (tmp_path / "two.npz").read_bytes()


@pytest.mark.parametrize("scale", [0, 2.5, -1])
def test_guidance_is_away_from_the_empty_class(scanner, scale):
    def guided(x, t, label):
        x = torch.cat([x, scans()], 1)
        wanted, empty = (scanner.net(x, t, torch.tensor([y])).sample for y in (label, 1))
        return empty + scale * (wanted - empty)

    ours = scanner.model.sample(
        2, 3, labels=[2, 0], condition=scans(), guidance_scale=scale, **STEPS
    )
    assert_close(ours[:1], ddim(lambda x, t: guided(x, t, 2), 3))
    assert_close(ours[1:], ddim(lambda x, t: guided(x, t, 0), 4))


def test_a_window_sees_only_its_own_part_of_the_condition(scanner):
    given = scans(1, 8, 200).numpy()
    changed = given.copy()
    changed[..., -2:] += 1
    first, second = (scanner.model.sample(labels=0, condition=c, **STEPS) for c in (given, changed))
    assert np.array_equal(first[..., :100], second[..., :100])
    assert not np.array_equal(first[..., -2:], second[..., -2:])


def test_gradients_pass_the_condition_by(painter):
    x, t = torch.randn(2, 1, 8, 8, generator=torch.manual_seed(0)), torch.tensor([10, 600])
    x.requires_grad_()
    condition = scans(2)[:, :3]
    theirs = painter.net(torch.cat([condition, x], 1), t).sample
    ours = pytorch.UNet(painter.model)(x, t, condition=condition)
    assert_close(*(torch.autograd.grad(out.square().sum(), x)[0] for out in (ours, theirs)))


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((8, 8, 5), np.float32), "float32 [8, 8, 5], and the model takes 5 channels"),
        (np.zeros((5, 8, 8), np.uint8), "uint8 [5, 8, 8]"),
        (np.zeros((0, 5, 8, 8)), "[0, 5, 8, 8]"),
        (np.full((5, 8, 8), np.nan), "NaN"),
        (np.array([{}]), "not a whole .npy file of numbers"),
    ],
)
def test_an_array_that_could_be_misread_is_refused(scanner, tmp_path, array, cause):
    np.save(path := tmp_path / "a.npy", array)
    said = refusal(scanner.sample, "--condition", path, "-o", tmp_path / "out.png")
    assert f"{path}: " in said
    assert cause in said


def test_another_task_is_refused_with_the_command_that_fits(painter):
    grey = np.zeros((1, 1, 8, 8))
    for task in ("upscale", "colorize", "edit"):
        with pytest.raises(BridgeError, match=f"not trained to {task}.*adm sample --condition"):
            painter.model.restore(task, grey)
    with pytest.raises(BridgeError, match=r"needs a condition.*adm sample --condition"):
        painter.model.sample()
    with pytest.raises(BridgeError, match="--null_class"):
        painter.model.sample(condition=scans()[:, :3], guidance_scale=2)


def test_info_shows_what_the_model_takes(scanner):
    shown = json.loads(succeeds(BRIDGE, "info", scanner.path, "--json").stdout)
    assert (shown["channels"], shown["condition_channels"], shown["null_class"]) == (1, 5, 1)
