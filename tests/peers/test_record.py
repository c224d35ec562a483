import pytest

import convert
from tests.support import cases
from tests.support.commands import BRIDGE, RECORD, contents, failures, refusal, succeeds
from tests.support.torch_models import GOOGLE, RESNET, saved

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(
    "name",
    [
        "conv_resample",
        "upsampler",
        "grey",
        "predict_xstart",
        "classifier_attention",
        "classifier_spatial",
    ],
)
def test_a_record_proves_the_conversion(tmp_path, checkpoint, converted, name):
    succeeds(
        RECORD, checkpoint(name), tmp_path / "record.npz", cases.case(name)["flags"] or "--batch=1"
    )
    for weight_type in ("f32", "q4_0"):
        assert failures(converted(name, weight_type), tmp_path / "record.npz") == []


@pytest.mark.parametrize("options", [GOOGLE, RESNET])
def test_a_diffusers_model(tmp_path, options):
    saved(folder := tmp_path / "model", options, {"beta_schedule": "squaredcos_cap_v2"})
    succeeds(RECORD, folder, record := tmp_path / "record.npz")
    convert.to_gguf(folder, model := tmp_path / "model.gguf", "q8_0")
    assert failures(model, record) == []
    saved(folder, options, {"prediction_type": "sample", "clip_sample": False})
    convert.to_gguf(folder, model, "q8_0")
    assert failures(model, record) == ["noise_levels", "prediction", "clip_denoised"]


def test_flags_that_build_another_network_are_refused(tmp_path):
    flags = ["--config", cases.DIGITS_FLAGS, "--num_channels", 64]
    assert "--num_channels 64" in refusal(RECORD, cases.DIGITS, tmp_path / "record.npz", *flags)
    assert not any(tmp_path.iterdir())


def test_it_replaces_only_a_reference(tmp_path, converted):
    command = [*RECORD, cases.DIGITS, tmp_path / "a.npz", "--config", cases.DIGITS_FLAGS]
    succeeds(BRIDGE, "sample", converted("grey"), "-o", tmp_path / "a.npz", "--steps", 1)
    before = contents(tmp_path)
    assert "not a reference" in refusal(command)
    assert contents(tmp_path) == before
    succeeds(command, "--overwrite")
    succeeds(command)
