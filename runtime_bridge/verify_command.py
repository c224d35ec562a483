"""python -m runtime_bridge verify"""

import argparse
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from runtime_bridge import options
from runtime_bridge.archives import read_arrays
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.models import Classifier, Model

Arrays = Mapping[str, NDArray[Any]]

# Of one pass. Each is above what rounding costs a network of random weights, the worst case.
TOLERANCES = {"f32": 1e-4, "f16": 6e-3, "bf16": 5e-2, "q8_0": 8e-2, "q5_0": 0.3, "q4_0": 0.5}
_GPU_TOLERANCE = 3e-2  # those back ends multiply in reduced precision
_GRADIENT_FACTOR = 3


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float | None  # |ours - reference| / |reference| in the L2 norm; None if it is not finite
    tolerance: float
    passed: bool


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add = parser.add_argument
    add(
        "reference",
        metavar="REFERENCE.npz",
        type=Path,
        help="as scripts/record_reference.py writes",
    )
    add(
        "--tolerance",
        metavar="E",
        type=float,
        help="the relative error to allow (default: by the weights' type)",
    )
    add("--json", action="store_true", help="print the results as JSON")


def _results(network: Model | Classifier, data: Arrays) -> Iterator[tuple[str, NDArray[Any]]]:
    x, t = data["x"], data["t"]
    if isinstance(network, Model):
        yield "out", network.forward(x, t, data.get("y"), data.get("low_res"))
        return
    if "logits" in data:
        yield "logits", network.logits(x, t)
    if "gradient" in data:
        yield "gradient", network.gradient(x, t, data["y"])


def _compare(
    name: str, ours: NDArray[Any], reference: NDArray[Any], tolerance: float
) -> Comparison:
    if reference.shape != ours.shape or reference.dtype.kind != "f":
        raise ArgumentError(
            f"{name} is {reference.dtype} {reference.shape}, and the model gives floats "
            f"{ours.shape}"
        )
    expected = reference.astype(np.float64)
    size = float(np.linalg.norm(expected))
    if (
        not 0 < size < math.inf
    ):  # an untrained UNet gives zeros whatever the flags, and proves nothing
        raise ArgumentError(
            f"{name} is all zeros or not finite, so no error can be measured against it"
        )
    error = float(np.linalg.norm(ours - expected)) / size
    return Comparison(name, error if math.isfinite(error) else None, tolerance, error <= tolerance)


def run_command(args: argparse.Namespace) -> int:
    data = read_arrays(args.reference, ["x", "t", "y", "low_res", "out", "logits", "gradient"])
    of_classifier = "logits" in data or "gradient" in data
    needed = ["x", "t", *(["y"] if "gradient" in data else []), *([] if of_classifier else ["out"])]
    if missing := [name for name in needed if name not in data]:
        raise BridgeError(
            f"{args.reference}: it lacks {', '.join(missing)}; record it with "
            "scripts/record_reference.py"
        )
    network: Model | Classifier = (
        options.load(Classifier, args.model, args)
        if of_classifier
        else options.load(Model, args.model, args)
    )
    info = network.info
    usual = max(TOLERANCES[info.weight_type], 0 if info.device == "cpu" else _GPU_TOLERANCE)
    tolerances = {"out": usual, "logits": usual, "gradient": _GRADIENT_FACTOR * usual}
    try:
        results = [
            _compare(
                name,
                ours,
                data[name],
                tolerances[name] if args.tolerance is None else args.tolerance,
            )
            for name, ours in _results(network, data)
        ]
    except ArgumentError as error:
        raise BridgeError(f"{args.reference} does not fit {args.model}: {error}") from error

    passed = all(result.passed for result in results)
    if args.json:
        checks = [asdict(result) for result in results]
        print(
            json.dumps(
                {
                    "passed": passed,
                    "type": info.weight_type,
                    "device": info.device,
                    "checks": checks,
                }
            )
        )
    else:
        for result in results:
            error_text = "not finite" if result.error is None else f"{result.error:.1e}"
            verdict = "ok" if result.passed else "FAILED; check the flags of the conversion"
            print(
                f"{result.name}: relative error {error_text}, at most {result.tolerance:.1e} for "
                f"{info.weight_type}: {verdict}"
            )
    return 0 if passed else 1
