"""The autoencoder of a diffusers pipeline."""

from pathlib import Path
from typing import Any

from convert.containers.checkpoint import read_checkpoint
from convert.containers.json_files import read_object
from convert.families.latent import Latent
from convert.networks.autoencoder import CODES, Layout
from convert.networks.state_dict import StateDict
from convert.plumbing.errors import ConvertError
from convert.settings.files.diffusers_folder import ConfigFile, LatentPipeline
from convert.settings.files.diffusers_options import AUTOENCODER, Options
from convert.settings.values import Setting
from convert.sources.locate import locate_checkpoint


def attention_names(network: StateDict) -> tuple[str, str, str, str, str]:
    """Of the norm, q, k, v and the output, which diffusers has renamed."""
    if any(module.endswith(".query") for module in network.modules):
        return "group_norm", "query", "key", "value", "proj_attn"
    return "group_norm", "to_q", "to_k", "to_v", "to_out.0"


def _scale(options: Options, pipeline: LatentPipeline) -> Setting:
    if pipeline.upscales:
        return Setting(1.0, "the upscaling pipeline, which never scales")
    usual = AUTOENCODER["scaling_factor"][0]
    if options["_class_name"] == "VQModel" and options["scaling_factor"] == usual:
        return Setting(1.0, f"CompVis's default, since diffusers gives any VQModel {usual}")
    return options.stated.get("scaling_factor", Setting(usual, "diffusers' default"))


def read_latent(pipeline: LatentPipeline) -> tuple[Latent, list[Path]]:
    """And the files that it was read from."""
    weights, _ = locate_checkpoint(pipeline.folder)
    values: dict[str, Any] = {"_class_name": pipeline.autoencoder} | read_object(pipeline.config)
    options = Options(ConfigFile(pipeline.config, values), AUTOENCODER)
    network = StateDict(f"{pipeline.folder.name}/", read_checkpoint(weights))
    is_quantised = options["_class_name"] == "VQModel"
    stated = {
        CODES: is_quantised,
        "post_quant_conv": options["use_post_quant_conv"],
        "decoder.mid_block.attentions": options["mid_block_add_attention"],
    }
    for module in (name for name, is_there in stated.items() if is_there != (name in network)):
        cause = f"it and the weights beside it disagree on whether there is a '{module}'"
        raise ConvertError(f"{cause}; use the files that were saved together", pipeline.config)
    layout = Layout(
        levels="{}_blocks",
        blocks="resnets",
        attentions="attentions",
        resampler="{}samplers.0.conv",
        middle=("mid_block.resnets.0", "mid_block.attentions.0", "mid_block.resnets.1"),
        last_norm="conv_norm_out",
        skip="conv_shortcut",
        attention=attention_names(network),
        finest_is_first=False,
    )
    scale, groups = _scale(options, pipeline), options["norm_num_groups"]
    latent = Latent("upsampler" if pipeline.upscales else "unet", network, layout, scale, groups)
    return latent, [pipeline.index, pipeline.config, weights]
