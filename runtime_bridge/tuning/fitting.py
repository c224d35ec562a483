"""Least squares for the table of the `fitted` sampler, which docs/gguf-format.md defines."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_bridge.binding.arguments import Floats

Reals = NDArray[np.floating[Any]]
Denoise = Callable[[Floats, float], Floats]  # of x = image + sigma * noise, and sigma

# A band with few values borrows from those of a like power, as if each had at most so many.
_BORROWED_VALUES, _LIKENESS = 300, 3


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
    error: float  # of the finished images that it was fitted to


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
        self.of_value = np.add.outer(np.arange(channels) * (len(self.edges) + 1), of_plane)
        self.sizes = np.bincount(self.of_value.ravel())
        self._members = [np.flatnonzero(self.of_value == band) for band in range(len(self.sizes))]

    def spectrum(self, images: Floats) -> Floats:
        return np.asarray(
            self._down @ np.einsum("dc,nchw->ndhw", self.colours, images) @ self._across.T
        )

    def mixed(self, weights: Reals, terms: Sequence[Floats]) -> Floats:
        """From spectra to an image."""
        each = weights.astype(np.float32)[:, self.of_value]
        total = sum(weight * term for weight, term in zip(each, terms, strict=True))
        return np.asarray(
            np.einsum("dc,ndhw->nchw", self.colours, self._down.T @ total @ self._across)
        )

    def products(self, spectra: Sequence[Floats]) -> Reals:
        """Of each pair, [band, first, second]."""
        total = np.zeros((len(self.sizes), len(spectra), len(spectra)))
        for image in range(len(spectra[0])):
            flat = np.array([spectrum[image].ravel() for spectrum in spectra], np.float64)
            total += [flat[:, members] @ flat[:, members].T for members in self._members]
        return total


def _solved(products: Reals) -> tuple[Reals, Reals]:
    """For each band: the weights that make the last item of the others, and the error."""
    known, wanted = products[:, :-1, :-1], products[:, :-1, -1:]
    ridge = np.eye(known.shape[1]) * (1e-7 * known + 1e-9)
    weights = np.linalg.solve(known + ridge, wanted)
    return weights[..., 0], products[:, -1, -1] - (weights * wanted).sum((1, 2))


class Fitter:
    def __init__(self, walk: Walk, denoise: Denoise) -> None:
        self._walk, self._denoise = walk, denoise
        self.bands = bands = Bands(walk.estimates[-1])
        self._sigmas = [*walk.sigmas, 0.0]
        self._targets = [*map(bands.spectrum, [*walk.states, walk.estimates[-1]])]
        estimates = map(bands.spectrum, walk.estimates)
        self._products = bands.products(
            [*self._first_terms(walk.noise), *estimates, *self._targets]
        )
        self._power = self._products[:, -1, -1] / (bands.sizes * len(walk.noise)) + 1e-12

    def _first_terms(self, noise: Floats) -> list[Floats]:
        return [self.bands.spectrum(noise), self.bands.spectrum(np.ones_like(noise))]

    def _guessed_error(self, levels: list[int]) -> float:
        """As if the short run's estimates were the long run's, and images were Gaussian.

        Then an error at a level reaches the image by the share of the signal in its band.
        """
        count, total = len(self._walk.sigmas), 0.0
        for i, level in enumerate([*levels, count]):
            items = [0, 1, *(2 + earlier for earlier in levels[:i]), 2 + count + level]
            _, errors = _solved(self._products[:, items][:, :, items])
            total += float(errors @ (self._power / (self._power + self._sigmas[level] ** 2)))
        return total

    def levels(self, count: int, first: int) -> list[int]:
        """Of the long run's, those that promise most after this first one. It needs no pass."""
        end = len(self._walk.sigmas)
        levels = [first + i * (end - first) // count for i in range(count)]
        least, before = self._guessed_error(levels), np.inf
        while least < before:
            before = least
            for i, move in product(range(1, count), (-2, -1, 1, 2)):
                moved = [*levels[:i], levels[i] + move, *levels[i + 1 :]]
                is_valid = moved == sorted(set(moved)) and moved[-1] < end
                if is_valid and (error := self._guessed_error(moved)) < least:
                    levels, least = moved, error
        return levels

    def fit(self, levels: list[int]) -> Table:
        """One state after another, on the short run's own estimates."""
        terms, rows, bands = self._first_terms(self._walk.noise), [], self.bands
        likeness = np.exp(-_LIKENESS * np.abs(np.log(self._power / self._power[:, None])))
        for level in [*levels, len(self._walk.sigmas)]:
            spread = self._power + (sigma := self._sigmas[level]) ** 2
            shares = (
                likeness * np.minimum(1, _BORROWED_VALUES / bands.sizes) * spread[:, None] / spread
            )
            np.fill_diagonal(shares, 1)
            products = bands.products([*terms, self._targets[level]])
            rows.append(_solved(np.tensordot(shares, products, 1))[0].T)
            x = bands.mixed(rows[-1], terms)
            if sigma:
                terms.append(bands.spectrum(self._denoise(x, sigma)))
        errors = np.square(x - self._walk.estimates[-1]).mean((1, 2, 3))
        return Table([self._sigmas[level] for level in levels], rows, np.log(errors + 1e-12).mean())

    def keys(self, table: Table) -> dict[str, list[float]]:
        return {
            "adm.fitted.sigmas": table.sigmas,
            "adm.fitted.colours": self.bands.colours.ravel().tolist(),
            "adm.fitted.edges": self.bands.edges,
            "adm.fitted.weights": np.concatenate(table.weights).ravel().tolist(),
        }
