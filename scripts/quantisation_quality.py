#!/usr/bin/env python3
"""Measure what each weight type does to the picture, and draw the samples side by side."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from PIL import Image, ImageDraw

import convert
from runtime_bridge import Model
from runtime_bridge.pictures import to_pixels

_TYPES = ("f32", "f16", "bf16", "q8_0", "q5_0", "q4_0")
_DIGITS = Path(__file__).parents[1] / "models" / "digits16_diffusion.pt"
_CELL, _MARGIN = 64, 48


def measure(title: str, source: Path, config: list[Path], seeds: int) -> list[Image.Image]:
    """Print the table, and give one row of pictures for each type."""
    print(f"\n{title}\n\n| Type | MB | Median PSNR, dB | Worst, dB |\n|---|---|---|---|")
    rows, samples = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for name in _TYPES:
            summary = convert.to_gguf(source, Path(scratch, "model.gguf"), name, config=config)
            samples.append(
                Model(summary.target, "cpu").sample(seeds, sampler="ddim", respacing="ddim20")
            )
            errors = np.mean((samples[-1] - samples[0]) ** 2, axis=(1, 2, 3))
            psnr = 10 * np.log10(4 / errors) if name != "f32" else None
            cells = " | " if psnr is None else f"{np.median(psnr):.1f} | {psnr.min():.1f}"
            print(f"| {name} | {summary.target_bytes / 1e6:.2f} | {cells} |", flush=True)
            row = Image.fromarray(np.hstack(list(to_pixels(samples[-1][:12]))))
            rows.append(
                row.resize((row.width * _CELL // row.height, _CELL), Image.Resampling.NEAREST)
            )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", type=Path, help="the PNG to write")
    parser.add_argument("--seeds", type=int, default=16)
    args = parser.parse_args()
    cifar = "google/ddpm-cifar10-32"
    folder = Path(snapshot_download(cifar, allow_patterns=["*.json", "*.safetensors"]))
    rows = measure(cifar, folder, [], args.seeds)
    measure(_DIGITS.name, _DIGITS, [_DIGITS.with_suffix(".flags")], args.seeds)
    sheet = Image.new("RGB", (_MARGIN + rows[0].width, _CELL * len(rows)), "white")
    for index, (name, row) in enumerate(zip(_TYPES, rows, strict=True)):
        sheet.paste(row, (_MARGIN, _CELL * index))
        ImageDraw.Draw(sheet).text((6, _CELL * index + _CELL // 2 - 6), name, "black")
    sheet.save(args.picture, optimize=True)


if __name__ == "__main__":
    main()
