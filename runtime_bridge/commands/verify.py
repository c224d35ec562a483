"""adm verify"""

import argparse
import json
import math
import sys
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from convert.plumbing.terminal import say
from runtime_bridge.binding.models import Classifier, Model
from runtime_bridge.commands import options
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.files import references
from runtime_bridge.files.archives import read_arrays
from runtime_bridge.files.references import Arrays

# Of one pass. Each is above what rounding costs a network of random weights, the worst case.
TOLERANCES = {"f32": 1e-4, "f16": 6e-3, "bf16": 5e-2, "q8_0": 8e-2, "q5_0": 0.3, "q4_0": 0.5}
_GPU_TOLERANCE = 3e-2  # those back ends multiply in reduced precision
_GRADIENT_FACTOR = 3
_MAX_TOLERANCE = 0.75  # a result of zeros is off by 1
# A checkpoint saved in bfloat16 has biases this close, and diffusers' betas are float32.
_SETTING_TOLERANCES = {"attention_order": 1e-2, "noise_levels": 1e-3}


@dataclass(frozen=True)
class Comparison:
    name: str
    error: float | None  # |ours - reference| / |reference| in the L2 norm; None if it is not finite
    tolerance: float
    passed: bool
    line: str  # for a person


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_model_options(parser)
    add = parser.add_argument
    add("reference", metavar="REFERENCE.npz", type=Path, help="as `record` writes")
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
        yield (
            "out",
            network.forward(x, t, data.get("y"), data.get("low_res"), data.get("condition")),
        )
        return
    if "logits" in data:
        yield "logits", network.logits(x, t)
    if "gradient" in data:
        yield "gradient", network.gradient(x, t, data["y"])


def _compare(
    name: str, ours: NDArray[Any], reference: NDArray[Any], tolerance: float, weight_type: str
) -> Comparison:
    if reference.shape != ours.shape or reference.dtype.kind != "f":
        raise ArgumentError(
            f"{name} is {reference.dtype} {reference.shape}, and the model gives floats "
            f"{ours.shape}"
        )
    expected = reference.astype(np.float64)
    size = float(np.linalg.norm(expected))
    # An untrained UNet gives zeros whatever the flags, and proves nothing.
    if not 0 < size < math.inf:
        raise ArgumentError(
            f"{name} is all zeros or not finite, so no error can be measured against it"
        )
    error = float(np.linalg.norm(ours - expected)) / size
    verdict = "ok" if error <= tolerance else "FAILED; check the flags of the conversion"
    line = f"relative error {error:.1e}, at most {tolerance:.1e} for {weight_type}: {verdict}"
    return Comparison(
        name, error if math.isfinite(error) else None, tolerance, error <= tolerance, line
    )


def _compare_setting(name: str, ours: NDArray[Any], reference: NDArray[Any]) -> Comparison:
    """The error is the largest difference, or 1 for any difference in kind or length."""
    tolerance = _SETTING_TOLERANCES.get(name, 1e-6)
    if ours.shape == reference.shape and ours.dtype.kind == reference.dtype.kind == "f":
        scale = 1 if name == "noise_levels" else abs(reference).max(initial=1e-30)
        error = float(abs(ours - reference).max(initial=0) / scale)
    else:
        error = float(ours.tolist() != reference.tolist())
    line = "as in the reference: ok"
    if not error <= tolerance:
        line = "not as in the reference"
        if ours.dtype.kind != "f" or ours.ndim == 0:
            line = f"{ours.tolist()} in the file, and {reference.tolist()} in the reference"
        line += f": FAILED; check {references.SETTINGS[name]}"
    return Comparison(
        name, error if math.isfinite(error) else None, tolerance, error <= tolerance, line
    )


def _passes(network: Model | Classifier, data: Arrays, given: float | None) -> Iterator[Comparison]:
    info = network.info
    usual = max(TOLERANCES[info.weight_type], 0 if info.device == "cpu" else _GPU_TOLERANCE)
    for name, ours in _results(network, data):
        tolerance = min(usual * (_GRADIENT_FACTOR if name == "gradient" else 1), _MAX_TOLERANCE)
        tolerance = tolerance if given is None else given
        yield _compare(name, ours, data[name], tolerance, info.weight_type)


def run_command(args: argparse.Namespace) -> int:
    data = read_arrays(args.reference, [*references.PASS, *references.SETTINGS])
    of_classifier = "logits" in data or "gradient" in data
    needed = ["x", "t", *(["y"] if "gradient" in data else []), *([] if of_classifier else ["out"])]
    if missing := [name for name in needed if name not in data]:
        raise BridgeError(
            f"{args.reference}: it lacks {', '.join(missing)}; make it with `adm record`"
        )
    kind: type[Model | Classifier] = Classifier if of_classifier else Model
    network: Model | Classifier = options.load(kind, args.model, args)
    try:
        results = list(_passes(network, data, args.tolerance))
    except ArgumentError as error:
        raise BridgeError(f"{args.reference} does not fit {args.model}: {error}") from error
    if recorded := [name for name in references.SETTINGS if name in data]:
        settings = references.settings_of(network)
        results += [_compare_setting(name, settings[name], data[name]) for name in recorded]
    else:
        remedy = "`adm record` makes one that proves them"
        say([f"note: {args.reference} holds one pass, and no schedule or other setting; {remedy}"])

    passed = all(result.passed for result in results)
    if args.json:
        checks = [{k: v for k, v in asdict(result).items() if k != "line"} for result in results]
        info = network.info
        report = {"passed": passed, "type": info.weight_type, "device": info.device}
        print(json.dumps(report | {"checks": checks}))
    else:
        say((f"{result.name}: {result.line}" for result in results), sys.stdout)
    return 0 if passed else 1
