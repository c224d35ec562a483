import numpy as np
import pytest

from runtime_bridge import BridgeError, Model
from tests.support import synthetic
from tests.support.synthetic import LINEAR, Coder, Design


def timed_decoder():
    decoder = Coder("decoder")
    decoder.conv(len(decoder.calls), 3, addend=decoder.conv(decoder.time(4), 3, LINEAR))
    return decoder


def pooled_decoder():
    decoder = Coder("decoder")
    decoder.add("mean", 3, [len(decoder.calls)])
    return decoder


def shrinking_decoder():
    decoder = Coder("encoder")
    decoder.name = "decoder"
    return decoder


def load(tmp_path, coders, kind="unet", **keys):
    design = Design(kind=kind, coders=coders, codes=4)
    changed = design.keys() | {f"adm.{key}": value for key, value in keys.items()}
    design.keys = lambda: changed
    return Model(synthetic.write(design, tmp_path / "a.gguf"), "cpu", 1)


def test_a_sound_file_decodes(tmp_path):
    model = load(tmp_path, [Coder("encoder"), Coder("decoder")])
    assert model.decode(model.encode(np.zeros((1, 3, 6, 4)))).shape == (1, 3, 6, 4)


@pytest.mark.parametrize(
    ("coders", "cause"),
    [
        ([timed_decoder()], "decoder does not map just an image"),
        ([pooled_decoder()], "decoder does not map just an image"),
        ([shrinking_decoder()], "autoencoder does not fit"),
        ([Coder("decoder", inputs=4)], "autoencoder does not fit"),
        ([Coder("decoder"), Coder("encoder", levels=2)], "autoencoder does not fit"),
        ([Coder("decoder"), Coder("encoder", inputs=1)], "autoencoder does not fit"),
        ([Coder("decoder"), Coder("encoder", outputs=6)], "autoencoder does not fit"),
        ([Coder("encoder")], "no use|not used|unexpected|unknown"),
    ],
)
def test_coders_that_do_not_fit_are_refused(tmp_path, coders, cause):
    with pytest.raises(BridgeError, match=cause):
        load(tmp_path, coders)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"decoder.codes": 5}, "decoder.codes"),
        ({"decoder.codes": 0}, "decoder.codes"),
        ({"decoder.codes": 1 << 21}, "outside"),
        ({"inpainter.condition_scale": 0.0}, "outside"),
    ],
)
def test_bad_keys_are_refused(tmp_path, keys, cause):
    with pytest.raises(BridgeError, match=cause):
        load(tmp_path, [Coder("decoder")], **keys)


def test_an_inpainter_needs_its_encoder(tmp_path):
    with pytest.raises(BridgeError, match="channels do not fit"):
        load(tmp_path, [Coder("decoder")], "inpainter")
