"""Least squares for the table of the `fitted` sampler, which docs/gguf-format.md defines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import combinations, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_bridge.binding.arguments import Floats

Reals = NDArray[np.floating[Any]]
Denoise = Callable[[Floats, float], Floats]  # of x = image + sigma * noise, and sigma

# A band with few values borrows from those of a like power, as if each had at most so many.
_BORROWED_VALUES, _LIKENESS = 30, 3
# A run errs where an image has more than its band's usual power, so its errors last longer.
_POWER_AT_ERRORS = 4
# How much of an error later passes leave: in the first state, in a later one, and in the image.
_LEFT_OF_FIRST, _LEFT_OF_LATER = 0.1, 0.5


@dataclass(frozen=True)
class Walk:
    """A long run, which short ones are to follow."""

    noise: Floats
    sigmas: list[float]
    states: list[Floats]  # at each sigma
    estimates: list[Floats]  # the last is the finished image


@dataclass(frozen=True)
class Table:
    sigmas: list[float]
    weights: list[Reals]  # for each state, [term, band]


def _cosines(length: int) -> Floats:
    """The orthonormal DCT-II, [frequency, position]."""
    frequency, position = np.ogrid[:length, :length]
    rows = np.cos(np.pi * frequency * (position + 0.5) / length)
    return np.asarray(rows / np.linalg.norm(rows, axis=1, keepdims=True), np.float32)


class Bands:
    """Cosines in the images' principal colours, in rings of two thirds of an octave."""

    def __init__(self, images: Floats) -> None:
        _, channels, height, width = images.shape
        products = np.einsum("nchw,ndhw->cd", images, images, dtype=np.float64)
        self.colours = np.linalg.eigh(products)[1].T.astype(np.float32)
        self._down, self._across = _cosines(height), _cosines(width)
        squares = np.add.outer(np.arange(height) ** 2, np.arange(width) ** 2)
        rings = np.floor(0.75 * np.log2(np.maximum(squares, 0.5)))
        self.edges = [float(squares[rings == ring].min()) for ring in np.unique(rings)[1:]]
        of_plane = np.searchsorted(self.edges, squares, "right")
        self._of_value = np.add.outer(np.arange(channels) * (len(self.edges) + 1), of_plane)
        self.sizes = np.bincount(self._of_value.ravel())
        self._members = [np.flatnonzero(self._of_value == band) for band in range(len(self.sizes))]

    def _spectrum(self, images: Floats) -> Floats:
        coloured = np.einsum("dc,nchw->ndhw", self.colours, images)
        return np.asarray(self._down @ coloured @ self._across.T)

    def mixed(self, weights: Reals, terms: Sequence[Floats]) -> Floats:
        each = weights.astype(np.float32)[:, self._of_value]
        total = sum(w * self._spectrum(term) for w, term in zip(each, terms, strict=True))
        return np.asarray(
            np.einsum("dc,ndhw->nchw", self.colours, self._down.T @ total @ self._across)
        )

    def products(self, batches: Sequence[Floats]) -> Reals:
        """Of each pair, [band, first, second]."""
        total = np.zeros((len(self.sizes), len(batches), len(batches)))
        for images in zip(*batches, strict=True):
            flat = self._spectrum(np.array(images)).reshape(len(images), -1)
            for band, members in enumerate(self._members):
                values = flat[:, members].astype(np.float64)
                total[band] += values @ values.T
        return total


def _first_terms(noise: Floats) -> list[Floats]:
    return [noise, np.ones_like(noise)]


def _solved(products: Reals) -> tuple[Reals, Reals]:
    """For each band: the weights that make the last item of the others, and the error."""
    known, wanted = products[:, :-1, :-1], products[:, :-1, -1:]
    ridge = np.eye(known.shape[1]) * (1e-7 * known + 1e-9)
    weights = np.linalg.solve(known + ridge, wanted)
    return weights[..., 0], products[:, -1, -1] - (weights * wanted).sum((1, 2))


class Fitter:
    def __init__(self, walk: Walk) -> None:
        self._walk, self._sigmas = walk, [*walk.sigmas, 0.0]
        self._targets = [*walk.states, walk.estimates[-1]]
        self._bands = bands = Bands(walk.estimates[-1])
        self._products = bands.products(
            [*_first_terms(walk.noise), *walk.estimates, *self._targets]
        )
        self._power = self._products[:, -1, -1] / (bands.sizes * len(walk.noise)) + 1e-12

    def _guessed_error(self, levels: list[int]) -> float:
        """As if the short run's estimates were the long run's, and images were Gaussian.

        Then an error at a level reaches the image by the share of the signal in its band.
        """
        count, power, total = len(self._walk.sigmas), _POWER_AT_ERRORS * self._power, 0.0
        left = [_LEFT_OF_FIRST, *[_LEFT_OF_LATER] * (len(levels) - 1), 1]
        for i, level in enumerate([*levels, count]):
            items = [0, 1, *(2 + earlier for earlier in levels[:i]), 2 + count + level]
            _, errors = _solved(self._products[:, items][:, :, items])
            total += left[i] * float(errors @ (power / (power + self._sigmas[level] ** 2)))
        return total

    def levels(self, count: int) -> list[int]:
        """Of the long run's, those that promise most. It needs no pass."""
        end = len(self._walk.sigmas)
        levels = [(2 * i + 1) * end // (2 * count) for i in range(count)]
        least, before = self._guessed_error(levels), np.inf
        while least < before:
            before = least
            # Neighbours hold one another in place, so they also move together.
            for (first, last), move in product(combinations(range(count + 1), 2), (-1, 1)):
                moved = [level + move * (first <= i < last) for i, level in enumerate(levels)]
                is_valid = moved == sorted(set(moved)) and moved[0] >= 0 and moved[-1] < end
                if is_valid and (error := self._guessed_error(moved)) < least:
                    levels, least = moved, error
        return levels

    def fit(self, count: int, denoise: Denoise) -> Table:
        """One state after another, on the short run's own estimates."""
        terms, levels, bands = _first_terms(self._walk.noise), self.levels(count), self._bands
        likeness = np.exp(-_LIKENESS * np.abs(np.log(self._power / self._power[:, None])))
        rows = []
        for level in [*levels, len(self._walk.sigmas)]:
            spread = self._power + (sigma := self._sigmas[level]) ** 2
            shares = (
                likeness * np.minimum(1, _BORROWED_VALUES / bands.sizes) * spread[:, None] / spread
            )
            np.fill_diagonal(shares, 1)
            products = bands.products([*terms, self._targets[level]])
            rows.append(_solved(np.tensordot(shares, products, 1))[0].T)
            if sigma:
                terms.append(denoise(bands.mixed(rows[-1], terms), sigma))
        return Table([self._sigmas[level] for level in levels], rows)

    def run(self, table: Table, noise: Floats, denoise: Denoise) -> Floats:
        """What the runner will make of other noise, without a file to load."""
        terms = _first_terms(noise)
        for sigma, row in zip(table.sigmas, table.weights, strict=False):
            terms.append(denoise(self._bands.mixed(row, terms), sigma))
        return self._bands.mixed(table.weights[-1], terms)

    def keys(self, table: Table) -> dict[str, list[float]]:
        return {
            "adm.fitted.sigmas": table.sigmas,
            "adm.fitted.colours": self._bands.colours.ravel().tolist(),
            "adm.fitted.edges": self._bands.edges,
            "adm.fitted.weights": np.concatenate(table.weights).ravel().tolist(),
        }
