"""The YAML of a run of CompVis's latent-diffusion code, whose sections name classes."""

from collections.abc import Mapping
from pathlib import Path

from convert.plumbing.errors import ConvertError, blaming_contents
from convert.settings.files.keys import Entry
from convert.settings.flags import parse_pairs
from convert.settings.values import NULLS, Flags

Section = tuple[str, ...]
MODEL = ("model", "params")
UNET = (*MODEL, "unet_config", "params")
FIRST_STAGE, CONDITION = (*MODEL, "first_stage_config"), (*MODEL, "cond_stage_config")


def _any(names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), "")


# The keys that we understand, each with the only values that we can honour, if not all.
_KNOWN: Mapping[Section, Mapping[str, str]] = {
    ("model",): {"target": "LatentDiffusion DDPM", **_any("base_learning_rate")},
    MODEL: {
        "parameterization": "eps x0 v",
        "conditioning_key": "concat adm",
        "num_timesteps_cond": "1",
        "v_posterior": "0 0. 0.0",
        "cond_stage_config": "__is_unconditional__ __is_first_stage__",
        "cond_stage_forward": "null",
        "use_positional_encodings": "false",
        **_any(
            """beta_schedule channels ckpt_path clip_denoised concat_mode cond_stage_key
            cond_stage_trainable cosine_s first_stage_key given_betas ignore_keys image_size
            l_simple_weight learn_logvar linear_end linear_start load_only_unet log_every_t
            logvar_init loss_type make_it_fit monitor original_elbo_weight reset_ema
            reset_num_ema_updates scale_by_std scale_factor timesteps ucg_training use_ema"""
        ),
    },
    UNET[:-1]: {"target": "UNetModel"},
    UNET: {
        "dims": "2",
        "use_spatial_transformer": "false",
        "n_embed": "null",
        **_any(
            """attention_resolutions channel_mult context_dim conv_resample dropout image_size
            in_channels legacy model_channels num_classes num_head_channels num_heads
            num_heads_upsample num_res_blocks out_channels resblock_updown transformer_depth
            use_checkpoint use_fp16 use_new_attention_order use_scale_shift_norm"""
        ),
    },
    FIRST_STAGE: {"target": "VQModelInterface AutoencoderKL IdentityFirstStage"},
    (*FIRST_STAGE, "params"): {
        "remap": "null",
        **_any(
            """batch_resize_range ckpt_path colorize_nlabels embed_dim ignore_keys image_key
            lr_g_factor monitor n_embed sane_index_shape vq_interface"""
        ),
    },
    (*FIRST_STAGE, "params", "ddconfig"): {
        "attn_type": "vanilla vanilla-xformers none",
        "resamp_with_conv": "true",
        **dict.fromkeys(("tanh_out", "give_pre_end", "use_linear_attn"), "false"),
        **_any(
            """attn_resolutions ch ch_mult double_z dropout in_channels num_res_blocks out_ch
            resolution z_channels"""
        ),
    },
    CONDITION: {"target": "Identity"},
}
_OF_TRAINING = {"scheduler_config", "lossconfig"}
_UNET_FLAGS = """channel_mult in_channels out_channels num_head_channels num_heads
num_heads_upsample num_res_blocks resblock_updown use_new_attention_order use_scale_shift_norm"""
_SCHEDULES = {"linear": "scaled_linear", "sqrt_linear": "linear", "cosine": "cosine"}


def project_of_run(checkpoint: Path) -> list[Path]:
    """A run keeps checkpoints/NAME.ckpt, and a configs/TIME-project.yaml for each of its starts."""
    folder = checkpoint.absolute().parent
    is_of_run = folder.name == "checkpoints" and checkpoint.suffix == ".ckpt"
    return sorted(folder.parent.glob("configs/*-project.yaml"))[-1:] if is_of_run else []


def is_project(entries: list[Entry]) -> bool:
    return any(entry.sections == UNET[:-1] for entry in entries)


class Project:
    def __init__(self, path: Path, entries: list[Entry]) -> None:
        self.path = path
        self._entries = {
            (entry.sections, entry.key): entry
            for entry in entries
            if entry.sections[:1] == ("model",) and _OF_TRAINING.isdisjoint(entry.sections)
            if entry.key and (entry.text or "").lower() not in NULLS
        }
        for section, key in self._entries:
            values = _KNOWN.get(section, {}).get(key)
            if values is None or (
                values and self.text(section, key).lower() not in values.lower().split()
            ):
                raise self.refusal(section, key, "which is not supported; use CompVis's code")

    def text(self, section: Section, key: str, default: str = "") -> str:
        """Of a class, only the name, since copies of the code move it to other packages."""
        entry = self._entries.get((section, key))
        text = (entry.text or "").strip() if entry else default
        return text.rpartition(".")[2] if key == "target" else text

    def refusal(self, section: Section, key: str, reason: str) -> ConvertError:
        entry = self._entries.get((section, key), f"{'.'.join((*section, key))} is absent")
        return ConvertError(f"{entry}, {reason}", self.path)

    def scale(self) -> float:
        if self.text(MODEL, "scale_by_std").lower() == "true":
            reason = "but the checkpoint holds no scale_factor; convert the whole checkpoint"
            raise self.refusal(MODEL, "scale_by_std", reason)
        try:
            return float(self.text(MODEL, "scale_factor", "1"))
        except ValueError:
            raise self.refusal(MODEL, "scale_factor", "which is no number; correct it") from None

    def flags(self, needs_schedule: bool) -> Flags:
        texts = {name: self.text(UNET, name) for name in _UNET_FLAGS.split()}
        if self.text(UNET, "legacy").lower() == "false":  # then all take their width from num_heads
            texts["num_heads_upsample"] = ""
        texts["num_channels"] = self.text(UNET, "model_channels")
        texts["image_size"] = self.text(MODEL, "image_size", "256")
        prediction = self.text(MODEL, "parameterization", "eps").lower()
        texts["prediction"] = {"eps": "epsilon", "x0": "xstart"}.get(prediction, prediction)
        is_plain = self.text(("model",), "target") == "DDPM"
        texts["clip_denoised"] = self.text(MODEL, "clip_denoised", "true") if is_plain else "false"
        texts |= self._schedule() if needs_schedule else {}
        with blaming_contents(self.path):
            pairs = ((name, text) for name, text in texts.items() if text not in ("", "-1"))
            return parse_pairs(pairs, self.path.name)

    def _schedule(self) -> dict[str, str]:
        if betas := self.text(MODEL, "given_betas"):
            return {"betas": betas}
        name = self.text(MODEL, "beta_schedule", "linear")
        if name not in _SCHEDULES or (name == "cosine" and self.text(MODEL, "cosine_s")):
            reason = "which we cannot compute; convert a checkpoint that holds its betas"
            raise self.refusal(MODEL, "cosine_s" if name == "cosine" else "beta_schedule", reason)
        return {
            "noise_schedule": _SCHEDULES[name],
            "diffusion_steps": self.text(MODEL, "timesteps", "1000"),
            "beta_start": self.text(MODEL, "linear_start", "1e-4"),
            "beta_end": self.text(MODEL, "linear_end", "2e-2"),
        }
