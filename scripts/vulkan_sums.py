#!/usr/bin/env python3
"""Simulate on trained CIFAR-10 how ggml's Vulkan convolution rounds with cooperative matrices.

Its shader takes both operands in f16, goes through them by channel, row and column, and keeps the
running sum in f16. One multiply-add takes 16 products, or 32 on coopmat2's smallest tile. Vulkan
lets a driver round within one too, which a smaller count simulates.

The last column gives the first layer the noisy picture in two parts: in f16, and what that lost.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from bench.cases import CIFAR
from figures import photographs, print_row

_REFERENCE = Path(__file__).parents[1] / "tests/data/trained/ddpm-cifar10-32.npz"
_TIMESTEPS = (0, 2, 10, 50, 500, 999)


def product(layer: Any, columns: Any, count: int | None) -> Any:
    """Of a layer and [term, pixel] columns. The sum is rounded after every `count` terms."""
    weights, columns = layer.weight.flatten(1).half().float(), columns.half().float()
    if count is None:
        return weights @ columns + layer.bias[:, None]
    sums = torch.zeros(len(weights), columns.shape[1])
    rounded = sums.half()
    for left, right in zip(weights.split(count, 1), columns.split(count), strict=True):
        sums.copy_(rounded.copy_(sums.addmm_(left, right)))
    return sums + layer.bias[:, None]


def convolve(layer: Any, count: int | None, x: Any) -> Any:
    columns = torch.nn.functional.unfold(x, layer.kernel_size, 1, layer.padding, layer.stride)[0]
    side = round(columns.shape[1] ** 0.5)
    return product(layer, columns, count).view(1, -1, side, side)


def project(layer: Any, count: int | None, x: Any) -> Any:
    return product(layer, x[0].T, count).T[None]


def in_two_parts(layer: Any, count: int | None, x: Any) -> Any:
    parts = x.half().float(), x - x.half().float()
    return sum(convolve(layer, count, part) for part in parts) - layer.bias[:, None, None]


def simulated(count: int | None, splits_input: bool = False) -> Any:
    """For one image at a time. Attention's projections are convolutions in our graph."""
    network = CIFAR.network(Path())
    for name, layer in network.named_modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.forward = partial(
                in_two_parts if splits_input and name == "conv_in" else convolve, layer, count
            )
        elif isinstance(layer, torch.nn.Linear) and "attentions" in name:
            layer.forward = partial(project, layer, count)
    return network


def inputs(pictures: int) -> dict[str, tuple[Any, float]]:
    photos, stored = photographs()[:pictures], np.load(_REFERENCE)
    noise = np.random.default_rng(0).standard_normal(photos.shape)
    kept = np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))
    return {
        f"photographs at {t}": (kept[t] ** 0.5 * photos + (1 - kept[t]) ** 0.5 * noise, t)
        for t in _TIMESTEPS
    } | {f"reference at {t:g}": (x[None], t) for x, t in zip(stored["x"], stored["t"], strict=True)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("counts", nargs="*", type=int, default=[32, 16], metavar="COUNT", help="default: 32 16")
    add("--pictures", type=int, default=3, choices=range(1, 7), help="default: 3")
    args = parser.parse_args()
    exact, networks = CIFAR.network(Path()), [simulated(n) for n in (None, *args.counts)]
    networks.append(simulated(args.counts[-1], splits_input=True))
    titles = (f"f16 after every {count}" for count in args.counts)
    print_row("worst error of a pass", "f32 sums", *titles, "and the input in two parts")
    for title, (images, t) in inputs(args.pictures).items():
        errors = []
        for x in torch.from_numpy(images).float().split(1):
            expected = exact(x, time := torch.tensor([t]))
            errors.append([(run(x, time) - expected).norm() / expected.norm() for run in networks])
        print_row(title, *map("{:.1e}".format, np.max(errors, 0)))


if __name__ == "__main__":
    main()
