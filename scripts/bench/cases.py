"""The networks that are timed. The published ones get seeded random weights."""

import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ADM = {
    "learn_sigma": True,
    "resblock_updown": True,
    "num_head_channels": 64,
    "attention_resolutions": "32,16,8",
}
_CIFAR = "google/ddpm-cifar10-32"
_TINY = "tiny"  # for rehearsals. It is not published, so the converter is told its flags.


@dataclass(frozen=True)
class Case:
    name: str
    size: int
    batch: int = 1
    flags: dict[str, Any] = field(default_factory=dict)
    pulls_back: bool = False  # the pass is followed by its gradient

    @property
    def is_classifier(self) -> bool:
        return self.name.endswith("classifier")

    @property
    def is_edm(self) -> bool:
        return self.name.startswith("edm-")

    def inputs(self) -> list[NDArray[Any]]:
        """x, t and, where the network takes them, labels."""
        x = np.random.default_rng(0).standard_normal(
            (self.batch, 3, self.size, self.size), np.float32
        )
        labelled = self.is_classifier or self.flags.get("class_cond")
        return [
            x,
            np.full(self.batch, 0.5 if self.is_edm else 500, np.float32),
            *([np.full(self.batch, 207)] if labelled else []),
        ]

    def untrained_network(self) -> Any:
        from guided_diffusion import script_util

        if self.is_edm:  # deepinv's port of it
            from deepinv.models import NCSNpp

            bare = type("Bare", (NCSNpp,), {"forward": NCSNpp.forward_unet})
            return bare(img_resolution=self.size, pretrained=None, **self.flags)
        if self.is_classifier:
            return script_util.create_classifier(
                **script_util.classifier_defaults() | {"image_size": self.size}
            )
        flags = script_util.model_and_diffusion_defaults() | self.flags | {"image_size": self.size}
        return script_util.create_model_and_diffusion(**flags)[0]

    def network(self, folder: Path) -> Any:
        """A module that takes inputs() as tensors, and gives one tensor."""
        import torch

        if self.name == _CIFAR:
            from diffusers import UNet2DModel

            class Plain(UNet2DModel):  # type: ignore[misc]
                def forward(self, x: Any, t: Any) -> Any:
                    return super().forward(x, t).sample

            return (
                Plain.from_pretrained(self.checkpoint(folder), low_cpu_mem_usage=False)
                .eval()
                .requires_grad_(False)
            )
        with torch.device("meta"):
            network = self.untrained_network()
        shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
        weights = torch.load(self.checkpoint(folder))
        network.load_state_dict({k: v.view(shapes[k]) for k, v in weights.items()}, assign=True)
        if not self.is_classifier:
            # Attention always recomputes itself, which exporters cannot follow.
            for module in network.modules():
                if hasattr(module, "_forward"):
                    module.forward = module._forward
        return network.eval().requires_grad_(self.is_classifier)

    def checkpoint(self, folder: Path) -> Path:
        if self.name == _CIFAR:
            from huggingface_hub import snapshot_download

            return Path(snapshot_download(_CIFAR, allow_patterns=["*.json", "*.safetensors"]))
        path = self.file(folder, ".pt")
        if not path.exists():
            import torch

            torch.manual_seed(0)
            weights = self.untrained_network().state_dict()
            for name, tensor in weights.items():  # a fresh network's last convolutions are zero
                if tensor.ndim > 1 and not name.endswith("filter"):
                    tensor.normal_(std=tensor[0].numel() ** -0.5)
                if tensor.ndim == 3 and self.name in CONSISTENCY_CASES:  # as that project has them
                    tensor.unsqueeze_(3)
            torch.save(weights, partial := path.with_suffix(".partial"))
            partial.rename(path)  # a run that is stopped must leave no half for the next one
        return path

    def gguf(self, folder: Path, weight_type: str) -> Path:
        path = self.file(folder, f".{weight_type}.gguf")
        if not path.exists():
            command = [
                "-m",
                "convert",
                self.checkpoint(folder),
                path,
                "--type",
                weight_type,
                "--quiet",
                *["--training_mode=edm"] * self.is_edm,
                *(f"--{flag}={value}" for flag, value in self.flags.items() if self.name == _TINY),
            ]
            subprocess.run([sys.executable, *map(str, command)], check=True)
        return path

    def file(self, folder: Path, suffix: str) -> Path:
        return folder / (self.name.rpartition("/")[2] + suffix)


_CLASSES = {"class_cond": True}
_WIDE = _ADM | {"num_channels": 256}
_CONSISTENCY = {"learn_sigma": False, "use_new_attention_order": True}
_FOUR_HEADS = {"num_heads": 4, "num_head_channels": -1}

CASES = {
    case.name: case
    for case in (
        Case(
            "64x64_diffusion",
            64,
            flags=_ADM
            | _CLASSES
            | {"num_channels": 192, "num_res_blocks": 3, "use_new_attention_order": True},
        ),
        Case("ffhq_10m", 256, flags=_ADM | {"num_res_blocks": 1, "attention_resolutions": "16"}),
        Case("256x256_diffusion_uncond", 256, flags=_WIDE),
        Case(_CIFAR, 32, batch=16),
        Case("256x256_classifier", 256),
        Case(
            "cd_imagenet64_l2",
            64,
            flags=_ADM | _CLASSES | _CONSISTENCY | {"num_channels": 192, "num_res_blocks": 3},
        ),
        Case(
            "cd_bedroom256_lpips", 256, flags=_WIDE | _CONSISTENCY | {"use_scale_shift_norm": False}
        ),
        Case("edm-cifar10-vp", 32, 16, {"model_type": "ddpm", "channel_mult": (2, 2, 2)}),
        Case("edm-cifar10-ve", 32, 16, {"model_type": "ncsn", "channel_mult": (2, 2, 2)}),
        Case("128x128_diffusion", 128, flags=_WIDE | _CLASSES | _FOUR_HEADS),
        Case("512x512_diffusion", 512, flags=_WIDE | _CLASSES),
        Case(
            "cifar10_uncond_50M_500K",
            32,
            flags=_FOUR_HEADS
            | {"learn_sigma": True, "num_res_blocks": 3, "channel_mult": "1,2,2,2"},
        ),
        Case(
            _TINY,
            16,
            flags=_ADM
            | {"num_channels": 32, "channel_mult": "1,2", "attention_resolutions": "8"}
            | {"image_size": 16, "num_res_blocks": 1, "noise_schedule": "linear"},
        ),
    )
}
CIFAR = CASES[_CIFAR]
CPU_CASES = list(CASES)[:5]
CONSISTENCY_CASES = [name for name in CASES if name.startswith("cd_")]
