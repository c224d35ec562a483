"""LDSR from 128 to 512 pixels, and inpainting 512x512, beside CompVis's networks.

Each network is timed alone, and a job's time is their sum with the authors' number of steps.
"""

import contextlib
import io
import statistics
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.workers import Worker, apart, timed

Part = Callable[[], NDArray[Any]]

_LATENT, _PICTURE = 128, 512
_CODER = {
    "double_z": False,
    "z_channels": 3,
    "resolution": 256,
    "in_channels": 3,
    "out_ch": 3,
    "ch": 128,
    "ch_mult": (1, 2, 4),
    "num_res_blocks": 2,
    "attn_resolutions": (),
}
_loaded: dict[str, Part] = {}


@dataclass(frozen=True)
class _Job:
    name: str
    steps: int
    last_beta: float
    attention: str  # of the autoencoder
    parts: tuple[str, ...]
    unet: dict[str, Any]

    def inputs(self, part: str) -> list[NDArray[Any]]:
        channels = self.unet["in_channels"] if part == "unet" else 3
        side = _PICTURE if part == "encoder" else _LATENT
        x = np.random.default_rng(0).standard_normal((1, channels, side, side), np.float32)
        return [x, np.full(1, 500, np.float32)] if part == "unet" else [x.clip(-1, 1)]

    def module(self) -> Any:
        """With the names of a checkpoint, and no weights."""
        import torch
        from torch import nn

        with torch.device("meta"), contextlib.redirect_stdout(io.StringIO()):
            from ldm.modules.diffusionmodules.model import Decoder, Encoder
            from ldm.modules.diffusionmodules.openaimodel import UNetModel

            unet = UNetModel(image_size=64, out_channels=3, num_res_blocks=2, **self.unet)
            first = {
                "encoder": Encoder(**_CODER, attn_type=self.attention),
                "decoder": Decoder(**_CODER, attn_type=self.attention),
                "quant_conv": nn.Conv2d(3, 3, 1),
                "post_quant_conv": nn.Conv2d(3, 3, 1),
                "quantize": nn.ModuleDict({"embedding": nn.Embedding(8192, 3)}),
            }
        wrapper = nn.ModuleDict({"diffusion_model": unet})
        return nn.ModuleDict({"model": wrapper, "first_stage_model": nn.ModuleDict(first)})

    def checkpoint(self, folder: Path) -> Path:
        if not (path := folder / f"{self.name}.ckpt").exists():
            import torch

            torch.manual_seed(0)
            weights = {
                name: torch.randn(like.shape) * like[0].numel() ** -0.5
                if like.ndim > 1
                else torch.full(like.shape, float(name.endswith("weight")))
                for name, like in self.module().state_dict().items()
            }
            weights["betas"] = torch.linspace(0.0015**0.5, self.last_beta**0.5, 1000) ** 2
            torch.save({"state_dict": weights}, partial := path.with_suffix(".partial"))
            partial.rename(path)
        return path

    def gguf(self, folder: Path, weight_type: str) -> Path:
        if not (path := folder / f"{self.name}.{weight_type}.gguf").exists():
            words = self.checkpoint(folder), path, "--type", weight_type, "--quiet"
            subprocess.run([sys.executable, "-m", "convert", *map(str, words)], check=True)
        return path

    def networks(self, folder: Path) -> dict[str, Any]:
        import torch

        whole, weights = self.module(), torch.load(self.checkpoint(folder))["state_dict"]
        del weights["betas"]
        whole.load_state_dict(weights, assign=True)
        for module in whole.modules():  # each recomputes itself, which exporters cannot follow
            if hasattr(module, "_forward"):
                module.forward = module._forward
        first = whole.first_stage_model

        class Nearest(torch.nn.Module):  # type: ignore[misc]
            def __init__(self) -> None:
                super().__init__()
                self.table = first.quantize.embedding.weight

            def forward(self, z: Any) -> Any:
                table, rows = self.table, z[0].flatten(1).T
                distances = (rows**2).sum(1, keepdim=True) + (table**2).sum(1) - 2 * rows @ table.T
                return table[distances.argmin(1)].T.reshape(z.shape)

        networks = {
            "unet": whole.model.diffusion_model,
            "encoder": torch.nn.Sequential(first.encoder, first.quant_conv),
            "decoder": torch.nn.Sequential(Nearest(), first.post_quant_conv, first.decoder),
        }
        return {part: networks[part].eval().requires_grad_(False) for part in self.parts}

    def onnx(self, folder: Path) -> dict[str, Path]:
        paths = {part: folder / f"{self.name}.{part}.onnx" / "model.onnx" for part in self.parts}
        if not all(map(Path.exists, paths.values())):
            import torch

            for part, network in self.networks(folder).items():
                paths[part].parent.mkdir(exist_ok=True)
                inputs = tuple(map(torch.from_numpy, self.inputs(part)))
                torch.onnx.export(network, inputs, paths[part], external_data=True, verbose=False)
        return paths


# fmt: off
_JOBS = (
    _Job("LDSR", 100, 0.0155, "vanilla", ("unet", "decoder"),
         {"in_channels": 6, "model_channels": 160, "channel_mult": (1, 2, 2, 4),
          "attention_resolutions": (8,), "num_head_channels": 32}),
    _Job("inpainting_big", 50, 0.0205, "none", ("encoder", "unet", "decoder"),
         {"in_channels": 7, "model_channels": 256, "channel_mult": (1, 2, 3, 4),
          "attention_resolutions": (2, 4, 8), "num_heads": 8, "resblock_updown": True}),
)
# fmt: on


def _engine(engine: str, job: _Job, folder: Path, threads: int, weight_type: str) -> dict[str, Any]:
    if engine == "ours":
        from runtime_bridge import Model

        model = Model(job.gguf(folder, weight_type), "cpu", threads)
        return {
            "unet": lambda x, t: model.forward(x[:, :3], t, condition=x[:, 3:]),
            "encoder": model.encode,
            "decoder": model.decode,
        }
    if engine == "eager":
        import torch

        torch.set_num_threads(threads)
        return {
            part: lambda *x, run=network: run(*map(torch.from_numpy, x)).numpy()
            for part, network in job.networks(folder).items()
        }
    import openvino

    core, options = openvino.Core(), {"INFERENCE_NUM_THREADS": threads}
    compiled = {k: core.compile_model(path, "CPU", options) for k, path in job.onnx(folder).items()}
    return {part: lambda *x, run=network: run(x)[0] for part, network in compiled.items()}


def _load(engine: str, job: _Job, *how: Any) -> NDArray[Any]:
    """Only the UNet is warmed up, since a job runs each of the others once."""
    networks = _engine(engine, job, *how)
    for part in job.parts:
        _loaded[part] = lambda part=part: networks[part](*job.inputs(part))  # type: ignore[misc]
    return _loaded["unet"]()


def _seconds(part: str) -> float:
    return timed(_loaded[part])


def compare_latent(
    folder: Path, threads: int, weight_type: str, peers: list[str], rounds: int
) -> None:
    for job in _JOBS:
        print(f"\n{job.name}: seconds on {threads} threads. A job has {job.steps} passes.")
        print(f"{'':10}" + "".join(f"{name:>9}" for name in (*job.parts, "job", "ratio", "MB")))
        apart(job.gguf, folder, weight_type)
        if "openvino" in peers:
            apart(job.onnx, folder)
        totals, outputs = [], []
        for engine in ("ours", *peers):
            with Worker() as worker:
                outputs.append(worker.call(_load, engine, job, folder, threads, weight_type))
                times = {
                    part: statistics.median(
                        worker.call(_seconds, part) for _ in range(rounds if part == "unet" else 1)
                    )
                    for part in job.parts
                }
                megabytes = worker.peak_megabytes()
            totals.append(sum(times.values()) + (job.steps - 1) * times["unet"])
            cells = "".join(
                f"{x:9.2f}" for x in (*times.values(), totals[-1], totals[-1] / totals[0])
            )
            off = np.linalg.norm(outputs[-1] - outputs[0]) / np.linalg.norm(outputs[-1])
            remark = f"   its pass differs from ours by {off:.0e}" * (engine != "ours")
            print(f"{engine:10}{cells}{megabytes:9.0f}{remark}", flush=True)
