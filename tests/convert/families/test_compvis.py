"""CompVis's published models, by their shapes. tests/peers has what needs weights."""

import numpy as np
import pytest

import convert
from convert.containers.descriptor import TensorDescriptor, in_memory
from convert.families.selection import select_network
from convert.rivals import can_be_measured
from convert.settings.given import Given
from tests.support.networks import guided_shapes, heads_in

LDSR = {"width": 160, "mult": (1, 2, 2, 4), "attention": {8}, "inputs": 6}
FACES = {"width": 224, "mult": (1, 2, 3, 4), "attention": {2, 4, 8}}
INPAINTING = FACES | {"width": 256, "inputs": 7, "updown": True}


def autoencoder_shapes(channels):
    """The least that is one."""
    layers = {
        "quant_conv": (channels, channels, 1, 1),
        "post_quant_conv": (channels, channels, 1, 1),
    }
    for coder in ("encoder", "decoder"):
        layers |= {f"{coder}.conv_in": (32, channels, 3, 3), f"{coder}.norm_out": (32,)}
        layers[f"{coder}.conv_out"] = (channels, 32, 3, 3)
        for block in (f"{coder}.mid.block_1", f"{coder}.mid.block_2"):
            layers |= {f"{block}.norm{i}": (32,) for i in (1, 2)}
            layers |= {f"{block}.conv{i}": (32, 32, 3, 3) for i in (1, 2)}
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return shapes | {"quantize.embedding.weight": (8192, channels)}


def recognised(unet, last_beta, channels=3, more=(), like=None):
    own = guided_shapes(**{"blocks": 2, "updown": False, "scale_shift": False} | unet)
    own |= {"out.2.weight": (channels, unet["width"], 3, 3), "out.2.bias": (channels,)}
    shapes = {f"model.diffusion_model.{name}": shape for name, shape in own.items()}
    shapes |= {f"first_stage_model.{k}": v for k, v in autoencoder_shapes(channels).items()}
    tensors = {
        name: TensorDescriptor(name, "float32", shape, (0,) * len(shape))
        for name, shape in (shapes | dict(more)).items()
        if shape
    }
    if last_beta:
        betas = (np.linspace(0.0015**0.5, last_beta**0.5, 1000) ** 2).astype(np.float16)
        tensors["betas"] = in_memory(TensorDescriptor("betas", "float32", (), ()), betas)
    return select_network(tensors).recognise(Given({}, like=like))


@pytest.mark.parametrize(
    ("unet", "last_beta", "kind", "heads", "steps", "eta"),
    [
        (LDSR, 0.0155, "upsampler", {20}, 100, 1),
        (INPAINTING, 0.0205, "inpainter", {8}, 50, 0),
        (FACES, 0.0195, "unet", {14, 21, 28}, 50, 1),
    ],
)
def test_a_published_model_needs_no_flags(unet, last_beta, kind, heads, steps, eta):
    found = recognised(unet, last_beta)
    keys = found.model.keys()
    assert (keys["adm.kind"], keys["adm.image.height"], set(heads_in(keys))) == (kind, 64, heads)
    assert (keys["adm.diffusion.steps"], keys["adm.diffusion.eta"]) == (steps, eta)
    assert ("adm.encoder.operations" in keys) == (kind != "upsampler")
    assert not found.doubt.question
    assert not can_be_measured(keys)


@pytest.mark.parametrize("last_beta", [None, 0.0195])
def test_shapes_without_their_schedule_prove_nothing(last_beta):
    with pytest.raises(convert.ConvertError, match="--like LDSR, or --config"):
        recognised(LDSR, last_beta)
    betas = recognised(LDSR, last_beta, like="bsr_sr").model.diffusion.betas
    assert betas[-1] == pytest.approx(last_beta or 0.0155, rel=1e-3)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"cond_stage_model.channel_mapper.weight": (3, 182, 1, 1)}, "semantic map"),
        ({"model.diffusion_model.middle_block.1.patch_unembed.proj.weight": (4,)}, "ResShift"),
        ({"first_stage_model.decoder.adapter.weight": (4,)}, "no use for"),
        ({"first_stage_model.quantize.used": (4,)}, "no use for"),
        ({"first_stage_model.quantize.embedding.weight": (8192, 4)}, "codes"),
        ({"first_stage_model.quantize.embedding.weight": None}, "--config"),
        ({"first_stage_model.decoder.norm_out.bias": None}, "norm_out.bias' is missing"),
    ],
)
def test_what_cannot_be_read_is_refused(more, cause):
    with pytest.raises(convert.ConvertError, match=cause):
        recognised(LDSR, 0.0155, more=more)


def test_ldsr_s2_is_refused_by_name():
    with pytest.raises(convert.ConvertError, match="LDSR-S2"):
        recognised(LDSR | {"inputs": 8}, 0.0155, channels=4)
