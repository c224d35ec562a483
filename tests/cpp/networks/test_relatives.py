"""Every job with every family. tests/peers has their numbers beside PyTorch's."""

import functools
from functools import partial

import numpy as np
import pytest

import convert
from runtime_bridge import BridgeError, Classifier, Model
from tests.support import cases, edm_files, torch_files
from tests.support.cases import relative_error
from tests.support.commands import succeeds

FAMILIES = (*edm_files.KINDS, "vp", "ve", "v", "flow", "consistency")


@pytest.fixture(scope="module")
def file_of(tmp_path_factory):
    folder = tmp_path_factory.mktemp("relatives")

    @functools.cache
    def path_of(name, weight_type="f32"):
        flags, target = "", folder / f"{name}.{weight_type}.gguf"
        if name in edm_files.KINDS:
            source = edm_files.save(folder / "a.pkl", edm_files.weights(name, 32))
        elif name in ("vp", "ve"):
            arrays = edm_files.weights("ddpm++")
            source = edm_files.save(folder / "a.pkl", arrays, f"{name.upper()}Precond")
        else:
            arrays, flags = cases.weights("additive_non_square"), "--image_size 16 --num_heads 1 "
            flags += f"--noise_schedule cosine --prediction {name}"
            if name == "consistency":
                arrays = {k: v[..., None] if v.ndim == 3 else v for k, v in arrays.items()}
                flags = "--image_size 16 --num_heads 1 --training_mode consistency_training"
            source = torch_files.save(torch_files.tensors(arrays), folder / "a.pt")
        convert.to_gguf(source, target, weight_type, flags=flags, measure=False)
        return target

    return path_of


def picture(model):
    shape = (2, model.info.channels, model.info.height, model.info.width)
    return np.random.default_rng(0).uniform(-1, 1, shape).astype(np.float32)


@pytest.mark.parametrize("name", FAMILIES)
def test_each_type_and_kind_of_operations_agrees(file_of, name):
    def denoised(model):
        return model.denoise(picture(model), [0.3, 5], [1, 2] if model.info.class_count else None)

    expected = denoised(Model(file_of(name), "cpu"))
    assert relative_error(denoised(Model(file_of(name), "cpu", 1, "portable")), expected) < 1e-4
    for weight_type in ("f16", "q8_0"):
        error = relative_error(denoised(Model(file_of(name, weight_type), "cpu")), expected)
        assert error < cases.PASS_TOLERANCE[weight_type]


@pytest.mark.parametrize("name", FAMILIES)
def test_restoration_keeps_what_was_measured(file_of, name):
    model = Model(file_of(name), "cpu")
    image = picture(model)
    hole = np.zeros(image.shape[2:], bool)
    hole[2:5, 1:4] = True
    restore = partial(model.restore, labels=0 if model.info.class_count else None)
    filled = restore("inpaint", image, mask=hole, steps=3)
    assert np.array_equal(filled[..., ~hole], image[..., ~hole])
    assert np.isfinite(filled).all()
    assert np.isfinite(restore("edit", image)).all()
    assert restore("upscale", image, factor=2, steps=3).shape[2] == 2 * image.shape[2]


@pytest.mark.parametrize("name", ["ncsn++", "flow", "consistency"])
def test_the_default_command_works(tmp_path, sampler_command, file_of, name):
    succeeds(sampler_command, file_of(name), "-o", tmp_path / "a.png")
    assert (tmp_path / "a.png").exists()


@pytest.mark.parametrize(
    ("name", "options", "passes"),
    [
        ("consistency", {}, 2),
        ("consistency", {"steps": 1}, 1),
        ("adm", {"sampler": "heun", "steps": 4}, 7),
        ("adm", {}, 15),
        ("flow", {"sampler": "euler", "steps": 4}, 4),
    ],
)
def test_the_passes_of_a_run(file_of, name, options, passes):
    model, seen = Model(file_of(name), "cpu"), []
    model.sample(callback=lambda step: seen.append(step.index), **options)
    assert seen == list(range(passes))
    assert model.schedule.sigmas is model.schedule.betas is None


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("consistency", {"sampler": "ddpm"}, "ddpm sampler .* a consistency model"),
        ("consistency", {"sampler": "heun"}, "heun sampler .* a consistency model"),
        ("adm", {"sampler": "consistency"}, "no consistency model"),
        ("flow", {"respacing": "ddim25"}, "this model has none"),
    ],
)
def test_a_senseless_pairing_is_refused_by_name(file_of, name, options, cause):
    with pytest.raises(BridgeError, match=cause):
        Model(file_of(name), "cpu").sample(**options)


def test_a_classifier_needs_steps_and_a_consistency_model_has_no_way_back(file_of, converted):
    with pytest.raises(BridgeError, match="classifier counts steps"):
        Model(file_of("adm"), "cpu").sample(classifier=Classifier(converted("digits16_classifier")))
    with pytest.raises(BridgeError, match="consistency model"):
        (model := Model(file_of("consistency"), "cpu")).invert(picture(model))
