import re


def with_ddpm_names(unet):
    levels = len(unet.config.block_out_channels)
    renamings = [
        (r"time_embedding\.linear_(\d)", lambda m: f"temb.dense.{int(m[1]) - 1}"),
        (r"up_blocks\.(\d)", lambda m: f"up.{levels - 1 - int(m[1])}"),
        (r"mid_block\.resnets\.(\d)", lambda m: f"mid.block_{int(m[1]) + 1}"),
        (r"mid_block\.attentions\.0", "mid.attn_1"),
        (r"(down|up)samplers\.0", r"\1sample"),
        (r"to_([qkv])\.", r"\1."),
        ("down_blocks", "down"),
        ("resnets", "block"),
        ("attentions", "attn"),
        ("time_emb_proj", "temb_proj"),
        ("conv_shortcut", "nin_shortcut"),
        ("group_norm", "norm"),
        (r"to_out\.0", "proj_out"),
        ("conv_norm_out", "norm_out"),
    ]
    state = {}
    for name, tensor in unet.state_dict().items():
        renamed = name
        for pattern, replacement in renamings:
            renamed = re.sub(pattern, replacement, renamed)
        state[renamed] = (
            tensor[..., None, None] if "attn" in renamed and tensor.ndim == 2 else tensor
        )
    return state
