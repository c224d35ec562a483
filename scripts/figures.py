#!/usr/bin/env python3
"""Make the pictures and quality figures in docs/, from the two trained models."""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageOps

import convert
from runtime_bridge import Classifier, Model
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.files.pictures import from_pixels, to_pixels
from runtime_bridge.tuning.quality import psnr, texture

_ROOT = Path(__file__).parents[1]
_CELL = 64


class Models:
    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch

    def converted(self, name: str, weight_type: str = "f32") -> Path:
        target = self.scratch / f"{name}.{weight_type}.gguf"
        if name == "cifar10":
            convert.to_gguf("hf:google/ddpm-cifar10-32", target, weight_type)
        else:
            source = _ROOT / "models" / f"digits16_{'diffusion' if name == 'digits' else name}.pt"
            convert.to_gguf(
                source, target, weight_type, config=list(_ROOT.glob(f"models/{source.stem}.flags"))
            )
        return target

    def load(self, name: str, weight_type: str = "f32") -> Model:
        return Model(self.converted(name, weight_type), "cpu")


def photographs() -> Floats:
    from skimage import data

    names = ("astronaut", "coffee", "chelsea", "rocket", "camera", "immunohistochemistry")
    photos = (Image.fromarray(getattr(data, name)()).convert("RGB") for name in names)
    return from_pixels(np.array([ImageOps.fit(photo, (32, 32)) for photo in photos]))


def print_row(*cells: object) -> None:
    print(
        "|",
        " | ".join(f"{c:.1f}" if isinstance(c, np.floating) else str(c) for c in cells),
        "|",
        flush=True,
    )


def draw(name: str, rows: Mapping[str, Floats], labelled: bool = True) -> None:
    margin = 12 + 6 * max(map(len, rows)) if labelled else 0
    sheet = Image.new(
        "RGB", (margin + _CELL * max(map(len, rows.values())), _CELL * len(rows)), "white"
    )
    for index, (label, images) in enumerate(rows.items()):
        strip = Image.fromarray(np.hstack(list(to_pixels(images))))
        sheet.paste(
            strip.resize((_CELL * len(images), _CELL), Image.Resampling.NEAREST),
            (margin, _CELL * index),
        )
        if labelled:
            ImageDraw.Draw(sheet).text((6, _CELL * index + _CELL // 2 - 6), label, "black")
    sheet.save(_ROOT / "docs" / "images" / f"{name}.png", optimize=True)


def samples(models: Models) -> None:
    images = models.load("cifar10", "f16").sample(24)
    draw("samples", {"top": images[:12], "bottom": images[12:]}, labelled=False)


def guidance(models: Models) -> None:
    guide, labels = Classifier(models.converted("classifier"), "cpu"), np.arange(100) % 10
    images = models.load("digits").sample(
        100, sampler="ddpm", steps=50, labels=labels, classifier=guide, classifier_scale=3
    )
    print(
        f"{np.sum(guide.logits(images, 0).argmax(1) == labels)} of 100 are of the class asked for"
    )
    draw("guidance", {str(row): images[10 * row :][:10] for row in range(4)}, labelled=False)


def quantisation(models: Models) -> None:
    for name in ("digits", "cifar10"):
        print_row(name, "MB", "median dB", "worst dB")
        rows = {}
        for kind in ("f32", "f16", "bf16", "q8_0", "q5_0", "q4_0"):
            model = models.load(name, kind)
            rows[kind] = model.sample(16, sampler="ddim", respacing="ddim20")
            scores = psnr(rows[kind], rows["f32"])
            print_row(
                kind,
                f"{Path(model.path).stat().st_size / 1e6:.2f}",
                np.median(scores),
                scores.min(),
            )
    draw("quantisation", {kind: images[:12] for kind, images in rows.items()})


def samplers(models: Models) -> None:
    counts = (5, 10, 15, 30)
    for name, seeds in (("digits", 32), ("cifar10", 16)):
        model = models.load(name, "f16")
        truth = model.sample(seeds, sampler="dpmpp2m", steps=250)
        names = ("ddim", "dpmpp2m", "ipndm")
        runs = {(s, n): model.sample(seeds, sampler=s, steps=n) for s in names for n in counts}
        print_row(name, *counts)
        for sampler in names:
            scores = (np.median(psnr(runs[sampler, n], truth)) for n in counts)
            grains = (texture(runs[sampler, n]) / texture(truth) for n in counts)
            print_row(sampler, *map("{:.1f} ({:.2f})".format, scores, grains))
    shown = {f"{s} {n}": images[:10] for (s, n), images in runs.items() if n in (5, 15)}
    draw("samplers", {"converged": truth[:10], **shown})


def restoration(models: Models) -> None:
    model, random = models.load("cifar10"), np.random.default_rng(0)
    truth = model.sample(8, sampler="ddim", steps=50)
    scattered, hole = random.random((8, 1, 32, 32)) < 0.5, np.zeros((32, 32), bool)
    hole[8:24, 8:24] = True
    small = truth.reshape(8, 3, 16, 2, 16, 2).mean((3, 5))
    noisy = (small + random.normal(0, 0.1, small.shape)).astype(np.float32)
    tasks: dict[str, tuple[Floats, dict[str, Any]]] = {
        "inpaint": (truth * ~scattered, {"mask": scattered}),
        "inpaint, resample 3": (truth * ~hole, {"mask": hole, "resample": 3}),
        "upscale": (small, {}),
        "upscale, noise 0.05": (noisy, {"noise_level": 0.05}),
        "colorize": (truth.mean(1, keepdims=True).repeat(3, 1), {}),
        "edit, strength 0.3": (truth, {"strength": 0.3}),
    }
    rows = {}
    print_row("task", "input, dB", "result, dB", "worst, dB")
    for title, (before, options) in tasks.items():
        after = model.restore(title.partition(",")[0], before, seed=100, **options)
        shown = before.repeat(32 // before.shape[2], 2).repeat(32 // before.shape[3], 3)
        print_row(
            title,
            np.median(psnr(shown, truth)),
            np.median(psnr(after, truth)),
            psnr(after, truth).min(),
        )
        rows[title] = np.stack([shown[:5], after[:5]], axis=1).reshape(10, 3, 32, 32)
    draw("restoration", rows)
    photos = photographs()
    scores = psnr(model.sample(noise=model.invert(photos)), photos)
    print_row("invert photographs, and sample", "", np.median(scores), scores.min())


def edit(models: Models) -> None:
    before, model = photographs(), models.load("cifar10", "f16")
    print_row("strength", "median dB", "least", "most")
    for strength in (0.1, None, 0.3, 0.5):
        scores = psnr(model.restore("edit", before, strength=strength), before)
        print_row(strength or "default", np.median(scores), scores.min(), scores.max())


_FIGURES: dict[str, Callable[[Models], None]] = {
    figure.__name__: figure
    for figure in (samples, guidance, quantisation, samplers, restoration, edit)
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=_FIGURES)
    with tempfile.TemporaryDirectory() as folder:
        _FIGURES[parser.parse_args().figure](Models(Path(folder)))
