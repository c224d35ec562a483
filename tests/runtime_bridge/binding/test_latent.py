"""The ends of a run, with latents whose channels are not the picture's."""

import numpy as np
import pytest

from runtime_bridge import BridgeError, Model
from tests.support import synthetic
from tests.support.synthetic import Coder, Design


def latent_model(folder, kind):
    coders = [Coder("encoder", outputs=4), Coder("decoder", inputs=4)]
    design = Design(kind=kind, height=4, width=4, image_channels=4, coders=coders)
    return Model(synthetic.write(design, folder / "a.gguf"), "cpu", 1)


def pictures(count, height, width):
    return np.random.default_rng(0).uniform(-1, 1, (count, 3, height, width)).astype(np.float32)


def test_a_sample_is_the_decoding_of_the_last_estimate(tmp_path):
    model, estimates = latent_model(tmp_path, "unet"), []
    options = {"sampler": "ddim", "steps": 2, "height": 12, "width": 40}
    samples = model.sample(2, callback=lambda step: estimates.append(step.x0.copy()), **options)
    assert estimates[-1].shape == (2, 4, 6, 20)
    np.testing.assert_allclose(samples, model.decode(estimates[-1]), atol=1e-4)
    np.testing.assert_array_equal(samples[1:], model.sample(1, seed=1, **options))


def test_an_edit_and_an_inversion_start_from_the_encoding(tmp_path):
    model, image = latent_model(tmp_path, "unet"), pictures(1, 8, 12)
    untouched = model.restore("edit", image, strength=0)
    np.testing.assert_allclose(untouched, model.decode(model.encode(image)), atol=1e-4)
    assert model.restore("edit", pictures(2, 9, 35), steps=3).shape == (2, 3, 9, 35)
    noise = model.invert(image, steps=3)
    assert noise.shape == (1, 4, 4, 6)
    assert model.sample(noise=noise, steps=3).shape == image.shape


def test_each_image_is_inpainted_as_it_would_be_alone(tmp_path):
    model, images = latent_model(tmp_path, "inpainter"), pictures(2, 41, 75)
    holes = np.zeros((2, 1, 41, 75), bool)
    holes[0, :, 3:9, 60:] = holes[1, :, 30:, :5] = holes[1, :, 1, 71] = True
    both = model.restore("inpaint", images, mask=holes, steps=2)
    np.testing.assert_array_equal((both != images).any(1, keepdims=True), holes)
    alone = model.restore("inpaint", images[1:], mask=holes[1:], steps=2, seed=1)
    np.testing.assert_array_equal(both[1:], alone)


def test_what_does_not_fit_is_refused(tmp_path):
    model = latent_model(tmp_path, "unet")
    with pytest.raises(BridgeError, match="channels"):
        model.decode(pictures(1, 4, 4))
    with pytest.raises(BridgeError, match="multiples of 2"):
        model.encode(pictures(1, 5, 4))
    with pytest.raises(BridgeError, match="not trained to upscale"):
        model.restore("upscale", pictures(1, 4, 4))
