"""How far an output on a GPU is from PyTorch's in float32."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bench.cases import Case


class Errors(NamedTuple):
    whole: float
    worst: float  # of one value. A few wrong pixels among millions hardly move the whole.

    def hold(self, case: Case) -> bool:
        room = 3 if case.is_classifier or case.pulls_back else 1
        return self.whole <= 1e-2 * room and self.worst <= 5e-2 * room

    def __str__(self) -> str:
        return f"error {self.whole:.1e}, worst value {self.worst:.1e}"


def errors(outputs: list[NDArray[Any]], expected: NDArray[Any]) -> Errors:
    """The largest of any output, and NaN if one holds a NaN."""
    misses, usual = np.abs(np.array(outputs) - expected), np.sqrt(np.mean(expected**2))
    wholes = np.sqrt(np.mean(misses.reshape(len(outputs), -1) ** 2, axis=1)) / usual
    return Errors(float(wholes.max()), float(np.max(misses / (usual + np.abs(expected)))))
