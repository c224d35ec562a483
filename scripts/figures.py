#!/usr/bin/env python3
"""Make the pictures and quality figures in docs/, from the two trained models."""

import argparse
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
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


def crops(seed: int, margin: int = 0) -> Floats:
    """Of other photographs than those that the defaults were chosen on."""
    from skimage import data

    random, found, size = np.random.default_rng(seed), [], 32 + 2 * margin
    for photo in (data.chelsea(), data.stereo_motorcycle()[0], data.camera(), data.coins()):
        for side in (48, 64, 96, 128):
            whole = Image.fromarray(photo).convert("RGB")
            pixels = np.array(ImageOps.cover(whole, (side, side), Image.Resampling.LANCZOS))
            top, left = (random.integers(length - 31) for length in pixels.shape[:2])
            pixels = np.pad(pixels, [(margin, margin)] * 2 + [(0, 0)], "reflect")
            found.append(pixels[top : top + size, left : left + size])
    return from_pixels(np.array(found))


def resized(images: Floats, side: int, kind: Image.Resampling) -> Floats:
    planes = (Image.fromarray(plane) for plane in images.reshape(-1, *images.shape[2:]))
    return np.array([p.resize((side, side), kind) for p in planes]).reshape(-1, 3, side, side)


Case = tuple[str, Floats, dict[str, Any], Floats]  # a task, its input, its options, and the rival


def damaged(seed: int) -> dict[str, Case]:
    classical, ndimage = import_module("skimage.restoration"), import_module("scipy.ndimage")
    truth, random, cases = crops(seed), np.random.default_rng(seed), dict[str, Case]()
    scattered = random.random((len(truth), 1, 32, 32)) < 0.7
    hole = np.zeros_like(scattered)
    hole[..., 10:22, 10:22] = True
    for title, mask in (("70% missing", scattered), ("12x12 hole", hole)):
        pairs = zip(truth, mask[:, 0], strict=True)
        rival = np.array([classical.inpaint_biharmonic(*pair, channel_axis=0) for pair in pairs])
        cases[title] = "inpaint", truth * ~mask, {"mask": mask}, rival
    for kind in (Image.Resampling.BOX, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS):
        small = resized(truth, 8, kind)
        rival = resized(small, 32, Image.Resampling.BICUBIC)
        cases[f"by 4, {kind.name.lower()}"] = "upscale", small, {"factor": 4}, rival
    noise = random.standard_normal(truth.shape, np.float32)
    noisy = truth + np.float32(0.2) * noise
    means = partial(
        classical.denoise_nl_means,
        patch_size=5,
        patch_distance=6,
        h=0.12,
        sigma=0.2,
        channel_axis=0,
    )
    cases["noise 0.1"] = "denoise", noisy, {}, np.array([means(image) for image in noisy])
    blur = partial(ndimage.gaussian_filter, sigma=(0, 0, 1.5, 1.5))
    for edges, clean in (
        ("mirrored", blur(truth, mode="mirror")),
        ("black", blur(truth, mode="constant", cval=-1)),
        ("real", blur(crops(seed, 6))[..., 6:-6, 6:-6]),
    ):
        blurred = clean + 0.02 * noise
        cases[f"blur, {edges}"] = "deblur", blurred, {"blur": 1.5}, blurred
    return cases


def restoration(models: Models, seed: int = 0) -> None:
    model, truth, rows = models.load("cifar10", "f16"), crops(seed), {}
    ssim = partial(
        import_module("skimage.metrics").structural_similarity, channel_axis=0, data_range=2
    )
    print_row("damage", "rival, dB", "ours, dB", "gain", "rival's SSIM", "ours")
    for title, (task, before, options, rival) in damaged(seed).items():
        both = (
            rival.clip(-1, 1),
            model.restore(task, before, seed=len(truth) * seed, **options).clip(-1, 1),
        )
        theirs, ours = (psnr(images, truth).mean() for images in both)
        likeness = (f"{np.mean(list(map(ssim, images, truth))):.3f}" for images in both)
        print_row(title, theirs, ours, f"{ours - theirs:+.2f}", *likeness)
        shown = resized(before, 32, Image.Resampling.NEAREST), *both
        rows[title] = np.stack([images[::4] for images in shown], axis=1).reshape(-1, 3, 32, 32)
    if seed == 0:
        draw("restoration", rows)


def restoration_again(models: Models) -> None:
    """With other crops, masks, noise and seeds."""
    restoration(models, 2)


def inversion(models: Models) -> None:
    model, photos = models.load("cifar10"), photographs()
    scores = psnr(model.sample(noise=model.invert(photos)), photos)
    print_row("median and worst dB", np.median(scores), scores.min())


def edit(models: Models) -> None:
    before, model = photographs(), models.load("cifar10", "f16")
    print_row("strength", "median dB", "least", "most")
    for strength in (0.1, None, 0.3, 0.5):
        scores = psnr(model.restore("edit", before, strength=strength), before)
        print_row(strength or "default", np.median(scores), scores.min(), scores.max())


_FIGURES: dict[str, Callable[[Models], None]] = {
    figure.__name__: figure
    for figure in (
        samples,
        guidance,
        quantisation,
        samplers,
        restoration,
        restoration_again,
        inversion,
        edit,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", choices=_FIGURES)
    with tempfile.TemporaryDirectory() as folder:
        _FIGURES[parser.parse_args().figure](Models(Path(folder)))
