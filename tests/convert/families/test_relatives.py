"""How EDM, consistency and flow checkpoints are told apart, and what is refused."""

from collections import OrderedDict

import numpy as np
import pytest

import convert
from convert.families import consistency
from convert.settings.flags import parse_flags
from convert.settings.given import Given
from tests.support import cases, edm_files, networks, torch_files
from tests.support.networks import metadata, model_in

SONG = edm_files.weights("ncsn++")
BLOCK = "model.enc.4x4_block0"


def test_an_edm_pickle_needs_no_flags_and_its_folder_will_do(tmp_path):
    attributes = {"sigma_data": np.float64(0.25), "sigma_max": 50, f"{BLOCK}.num_heads": 2}
    edm_files.save(tmp_path / "network-snapshot-000100.pkl", SONG, attributes=attributes)
    summary = convert.to_gguf(tmp_path, tmp_path / "out.gguf")
    assert summary.settings["prediction"].value == "edm"
    keys = metadata(tmp_path / "out.gguf")
    assert (keys["adm.diffusion.sigma_data"], keys["adm.diffusion.sigma_max"]) == (0.25, 50)
    assert networks.heads_in(keys) == [2, 1, 1]
    assert not keys["adm.diffusion.clip_denoised"]


@pytest.mark.parametrize(
    ("saving", "cause"),
    [
        ({"wrapper": "ECMPrecond"}, "ECT"),
        ({"loss": "ECMLoss"}, "ECT"),
        ({"loss": None}, "SiD.*--training_mode edm"),
        ({"loss": "OtherLoss"}, "trained with OtherLoss"),
        ({"wrapper": "iDDPMPrecond"}, "iDDPMPrecond"),
        ({"wrapper": "VPPrecond", "attributes": {"beta_d": 9.9}}, "beta_d"),
        ({"attributes": {f"{BLOCK}.skip_scale": np.float64(1)}}, "skip_scale is 1"),
        ({"attributes": {f"{BLOCK}.norm0.num_groups": 1}}, "num_groups is 1"),
        ({"attributes": {f"{BLOCK}.num_heads": 5}}, "5 heads"),
        ({"attributes": {"sigma_min": 100}}, "noise levels"),
        ({"arrays": {"unet.emb_fourier.freqs": np.ones(2)}}, "EDM2"),
        ({"arrays": SONG | {"enc.4x4_aux_skip.weight": np.ones(2)}}, "image pyramids"),
        ({"arrays": SONG | {"enc.4x4_down.skip.resample_filter": np.ones((4, 4))}}, "neither"),
    ],
)
def test_what_is_no_ordinary_edm_model_is_refused_by_name(tmp_path, saving, cause):
    source = edm_files.save(tmp_path / "a.pkl", **{"arrays": SONG} | saving)
    with pytest.raises(convert.ConvertError, match=cause):
        convert.to_gguf(source, tmp_path / "out.gguf")


@pytest.mark.parametrize("container", [torch_files.save, torch_files.save_legacy])
@pytest.mark.parametrize(
    ("saving", "key", "value"),
    [
        ({"wrapper": "VPPrecond"}, "diffusion.prediction", "vp"),
        ({"wrapper": "VEPrecond"}, "diffusion.prediction", "ve"),
        ({"attributes": {"sigma_data": 1}}, "diffusion.sigma_data", 1),
        ({"attributes": {"sigma_data": np.float64(0.75)}}, "diffusion.sigma_data", 0.75),
        ({"attributes": {"sigma_max": np.float32(20)}}, "diffusion.sigma_max", 20),
    ],
)
def test_a_training_state_keeps_its_class_and_attributes(tmp_path, container, saving, key, value):
    source = edm_files.save_training_state(tmp_path / "a.pt", SONG, container=container, **saving)
    for flags in ("", "--training_mode edm"):
        summary = convert.to_gguf(source, tmp_path / "a.gguf", flags=flags)
        assert metadata(tmp_path / "a.gguf")[f"adm.{key}"] == value
        assert "not the averaged" in summary.notes[-1]


@pytest.mark.parametrize(
    ("saving", "cause"),
    [
        ({"wrapper": "ECMPrecond"}, "ECT"),
        ({"attributes": {f"{BLOCK}.skip_scale": np.float64(1)}}, "skip_scale is 1"),
        ({"attributes": {"sigma_data": torch_files.tensor(1.0)}}, "sigma_data is no plain number"),
    ],
)
def test_no_flag_makes_another_training_state_plain_edm(tmp_path, saving, cause):
    source = edm_files.save_training_state(tmp_path / "a.pt", SONG, **saving)
    with pytest.raises(convert.ConvertError, match=cause):
        convert.recognise_checkpoint(source, flags="--training_mode edm")


@pytest.mark.parametrize("around", [lambda n: n, lambda n: [3, n], lambda n: {"ema_0.9": {7: n}}])
def test_the_class_is_found_wherever_the_network_lies(tmp_path, around):
    source = torch_files.save(around(edm_files.network(SONG, "VPPrecond")), tmp_path / "a.pt")
    found = convert.recognise_checkpoint(source)
    assert (found.model.diffusion.prediction, list(found.notes)) == ("vp", [])


@pytest.mark.parametrize(
    ("before", "name", "after"),
    [
        ("0a" * 16 + "_https___nvlabs-fi-cdn.nvidia.com_edm_pretrained_", "edm", ""),
        ("0a" * 16 + "_https___nvlabs-fi-cdn.nvidia.com_edm_pretrained_baseline_", "baseline", ""),
        ("0a" * 16 + "_", "edm", ""),
        ("", "edm", " (1)"),
    ],
)
def test_a_download_keeps_its_published_name_and_licence(tmp_path, before, name, after):
    name = f"{name}-cifar10-32x32-cond-vp{after}"
    source = edm_files.save(tmp_path / f"{before}{name}.pkl", SONG, loss=None)
    convert.to_gguf(source, tmp_path / "a.gguf")
    keys = metadata(tmp_path / "a.gguf")
    assert (keys["general.name"], keys["general.license"]) == (name, "cc-by-nc-sa-4.0")


def test_a_bare_state_dict_converts_once_its_training_is_stated(tmp_path):
    convert.to_gguf(edm_files.save(tmp_path / "a.pkl", SONG), tmp_path / "a.gguf")
    source = torch_files.save(OrderedDict(torch_files.tensors(SONG)), tmp_path / "b.pt")
    with pytest.raises(convert.ConvertError, match="--training_mode edm"):
        convert.to_gguf(source, tmp_path / "b.gguf")
    convert.to_gguf(source, tmp_path / "b.gguf", flags="--training_mode edm")
    assert model_in(tmp_path / "a.gguf") == model_in(tmp_path / "b.gguf")


@pytest.mark.parametrize("name", sorted(SONG)[::3])
@pytest.mark.parametrize("shape", [(), (2, 3), (1, 2, 3, 4)])
def test_a_misshapen_tensor_is_a_clean_error(tmp_path, name, shape):
    if name.startswith("map_augment"):
        pytest.skip("sampling has no use for it")
    arrays = torch_files.tensors(SONG | {name: np.ones(shape, np.float32)})
    with pytest.raises(convert.ConvertError):
        convert.recognise_checkpoint(
            torch_files.save(arrays, tmp_path / "a.pt"), flags="--training_mode edm"
        )


@pytest.mark.parametrize(
    ("lost", "cause"),
    [
        ("enc.2x2_aux_residual.", "'ema.model.enc.2x2_aux_residual.weight' is missing"),
        ("enc.4x4_aux_residual.", "'ema.model.enc.4x4_aux_residual.weight' is missing"),
        ("enc.4x4_block0.", "a block is missing before 'ema.model.enc.2x2_down'"),
        ("dec.2x2_block1.", "a block is missing before 'ema.model.dec.4x4_up'"),
        ("dec.8x8_block1.", "a block is missing before 'ema.model.dec.8x8_aux_norm'"),
    ],
)
def test_a_missing_module_is_pointed_at(tmp_path, lost, cause):
    arrays = {k: v for k, v in edm_files.weights("ncsn++").items() if not k.startswith(lost)}
    with pytest.raises(convert.ConvertError, match=cause):
        convert.recognise_checkpoint(edm_files.save(tmp_path / "a.pkl", arrays))


def consistency_model(name, flags=""):
    shapes = networks.guided_shapes(192, 3, (1, 2, 3, 4), (2, 4, 8), classes=1000)
    shapes |= {"out.2.weight": (3, 192, 3, 3), "out.2.bias": (3,)}
    network = networks.network_of({k: (*s, 1) if len(s) == 3 else s for k, s in shapes.items()})
    found = network.recognise(Given(parse_flags(flags), checkpoint=cases.ROOT / name))
    if found.doubt.question:
        raise found.doubt.question
    return found.model.diffusion


@pytest.mark.parametrize(
    ("name", "prediction", "second_sigma"),
    [
        (
            "cd_imagenet64_lpips (1).pt",
            "consistency",
            (80 ** (1 / 7) * 17 / 39 + 0.002 ** (1 / 7) * 22 / 39) ** 7,
        ),
        ("ct_imagenet64.pt", "consistency", (80 ** (1 / 7) * 0.47 + 0.002 ** (1 / 7) * 0.53) ** 7),
        ("edm_imagenet64_ema.pt", "edm", None),
    ],
)
def test_a_published_name_settles_the_kind_and_the_second_level(name, prediction, second_sigma):
    diffusion = consistency_model(name)
    assert diffusion.prediction == prediction
    assert second_sigma is None or diffusion.noise.second_sigma == pytest.approx(second_sigma, 1e-4)


@pytest.mark.parametrize(("name", "index"), [("cd_cat256_lpips", 17), ("cd_cat256_l2", 18)])
def test_the_cats_have_the_second_level_that_is_published_for_lsun(name, index):
    (model,) = (model for model in consistency.FAMILY.published if model.is_called(name))
    expected = (80 ** (1 / 7) * (39 - index) / 39 + 0.002 ** (1 / 7) * index / 39) ** 7
    assert model.second_sigma == pytest.approx(expected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("", "--training_mode"),
        ("--image_size 64 --num_head_channels 64", "--training_mode"),
        ("--training_mode edm", "--num_heads"),
        ("--training_mode edm --noise_schedule cosine", "no --noise_schedule"),
    ],
)
def test_any_other_name_settles_nothing(flags, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        consistency_model("model.pt", flags)


def test_torchcfms_wrapper_says_flow(tmp_path):
    state = torch_files.tensors(cases.weights("additive_non_square"))
    flags = "--image_size 32 --num_heads 1"
    saved = {"net_model": state, "ema_model": state, "step": 1}
    summary = networks.convert_object(tmp_path, saved, flags)
    assert (summary.key, summary.settings["prediction"].value) == ("ema_model", "flow")
    assert "adm.diffusion.betas" not in metadata(tmp_path / "out.gguf")
    with pytest.raises(convert.ConvertError, match=r"torchcfm.*--prediction"):
        networks.convert_object(tmp_path, saved, f"{flags} --noise_schedule cosine")
    with pytest.raises(convert.ConvertError, match="no --training_mode"):
        networks.convert_object(tmp_path, saved, f"{flags} --training_mode edm")


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("si_cifar10_weights_step_400000.pt", ""),
        ("si_cifar10_weights_step_20000 (1).pt", "--prediction flow"),
        ("si/last.pt", ""),
        ("faces-si.pt", ""),
    ],
)
def test_torchcfms_curved_path_is_refused(tmp_path, name, flags):
    state = torch_files.tensors(cases.weights("additive_non_square"))
    (tmp_path / "si").mkdir()
    source = torch_files.save({"net_model": state, "ema_model": state}, tmp_path / name)
    with pytest.raises(convert.ConvertError, match="curved path"):
        convert.recognise_checkpoint(source, flags=f"--image_size 32 --num_heads 1 {flags}")


@pytest.mark.parametrize("line", ["prediction_type: v_prediction", "objective: pred_v"])
def test_a_configuration_may_say_velocity(tmp_path, line):
    (config := tmp_path / "c.yaml").write_text(f"diffusion:\n  {line}\n")
    state = torch_files.tensors(cases.weights(networks.CASE))
    summary = networks.convert_object(tmp_path, state, config=config)
    assert summary.settings["prediction"].value == "v"
