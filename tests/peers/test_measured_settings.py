"""What the trained CIFAR-10 weights say of their own settings."""

import json
import shutil

import pytest
import torch
from diffusers import UNet2DModel

import convert
from convert.sources.locate import locate_checkpoint
from runtime_bridge import Model
from tests.peers.ddpm_names import with_ddpm_names
from tests.support.commands import BRIDGE, CONVERT, ENVIRONMENT, refusal, run, succeeds
from tests.support.networks import model_in

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module")
def cifar(tmp_path_factory):
    hub, folder = (
        locate_checkpoint("hf:google/ddpm-cifar10-32")[0],
        tmp_path_factory.mktemp("cifar"),
    )
    unet = UNet2DModel.from_pretrained(hub.parent, low_cpu_mem_usage=False)
    torch.save(with_ddpm_names(unet), folder / "model.pt")
    (folder / "model").mkdir()
    for name in (hub.name, "config.json"):
        shutil.copy(hub.parent / name, folder / "model")
    convert.to_gguf(hub, folder / "right.gguf", measure=False)
    return folder


def test_a_clear_measurement_vouches_for_published_shapes(tmp_path, cifar):
    summary = convert.to_gguf(cifar / "model.pt", tmp_path / "out.gguf")
    assert "a measurement" in summary.notes[0]
    assert model_in(tmp_path / "out.gguf") == model_in(cifar / "right.gguf")


def test_without_the_runner_both_commands_are_offered(tmp_path, cifar):
    environment = ENVIRONMENT | {"ADM_LIBRARY": str(tmp_path / "absent.so")}
    message = refusal(CONVERT, cifar / "model.pt", tmp_path / "out.gguf", env=environment)
    assert "out.gguf --like ddpm_cifar10\n" in message
    assert "out.gguf --image_size PIXELS" in message
    assert not list(tmp_path.iterdir())


def test_a_bare_state_dict_gives_the_pictures_of_its_folder(tmp_path, cifar):
    (weights,) = (cifar / "model").glob("*.safetensors")
    bare = shutil.copy(weights, tmp_path / "tuned.safetensors")
    convert.to_gguf(bare, tmp_path / "out.gguf", flags="--image_size 32 --num_heads 1")
    ours, theirs = (Model(path, "cpu") for path in (tmp_path / "out.gguf", cifar / "right.gguf"))
    assert (ours.plan().sampler, ours.plan().steps) == ("ipndm", 15)
    assert (ours.sample(1) == theirs.sample(1)).all()


def test_the_right_file_is_confirmed(cifar):
    only = "--only", "noise_schedule,diffusion_steps,prediction"
    assert "confirmed" in succeeds(BRIDGE, "check", cifar / "right.gguf", "--quick", *only).stdout


@pytest.mark.parametrize(
    ("wrong", "better"),
    [
        ({"beta_schedule": "squaredcos_cap_v2"}, "--noise_schedule linear"),
        ({"num_train_timesteps": 4000, "beta_end": 0.005}, "--diffusion_steps 1000"),
        ({"prediction_type": "sample"}, "--prediction epsilon"),
        ({"prediction_type": "v_prediction"}, "--prediction epsilon"),
    ],
)
def test_a_wrong_setting_is_named(tmp_path, cifar, wrong, better):
    (config := tmp_path / "s.json").write_text(json.dumps({"_class_name": "DDPMScheduler"} | wrong))
    convert.to_gguf(cifar / "model", tmp_path / "out.gguf", config=config, measure=False)
    only = "--only", "noise_schedule,diffusion_steps,prediction"
    result = run(BRIDGE, "check", tmp_path / "out.gguf", "--quick", *only)
    assert result.returncode == 1
    assert better in result.stdout.splitlines()[-1]
