"""Names what a checkpoint holds, when that is no network that we can run."""

from convert.containers.descriptor import Tensors
from convert.networks.state_dict import StateDict
from convert.plumbing.errors import ConvertError, some_of

_OPTIMISER_STATE = (".exp_avg", ".exp_avg_sq", ".momentum_buffer", ".square_avg")
_LOOKALIKES = {
    ".transformer_blocks.": "a latent-diffusion model with cross-attention, such as Stable "
    "Diffusion or one of CompVis's for classes or text",
    ".patch_unembed.": "ResShift or SinSR, a UNet with Swin layers",
}
_RAW = "--raw converts any checkpoint's tensors, though the runner cannot use them"


def no_network(tensors: Tensors, has_shadows: bool) -> ConvertError:
    if not tensors:
        return ConvertError("it holds no tensors; convert the file with the model's weights")
    if any(name.endswith(_OPTIMISER_STATE) for name in tensors):
        return ConvertError(
            "this is an optimiser's state, with no network in it; convert the ema_*.pt or "
            "model*.pt file of the same run"
        )
    if has_shadows:
        return ConvertError(
            "this is an EMA's list of shadow_params, with no network beside it to name them; call "
            "ema.copy_to(model.parameters()), and save the model's state_dict"
        )
    if any(name.endswith("decoder.conv_in.weight") for name in tensors):
        return ConvertError(
            "this is an autoencoder alone; convert the latent model's checkpoint or pipeline, "
            "which holds it too"
        )
    if any(name.endswith("emb_fourier.freqs") for name in tensors):
        return ConvertError(f"this is an EDM2 model, whose network is not supported; {_RAW}")
    return ConvertError(
        "it holds no network of a family that we know; its tensors are "
        f"{some_of((repr(name) for name in tensors), 3)}; {_RAW}"
    )


def refuse_lookalikes(network: StateDict, may_be_latent: bool) -> None:
    for sign, cause in _LOOKALIKES.items():
        if any(sign in name for name in network.tensors):
            raise ConvertError(f"this is {cause}, which is not supported; {_RAW}")
    first = network.tensors.get("input_blocks.0.0.weight", network.tensors.get("conv_in.weight"))
    if first is not None and first.ndim in (3, 5):
        raise ConvertError(
            f"this is a {first.ndim - 2}-D UNet, and only 2-D ones are supported; {_RAW}"
        )
    if any("first_stage_model." in name for name in network.checkpoint) and not may_be_latent:
        raise ConvertError(
            "this is a latent-diffusion model whose UNet is not where CompVis's code keeps it, "
            f"which is not supported; {_RAW}"
        )
