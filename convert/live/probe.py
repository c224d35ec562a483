"""One pass through a module's own code, and the first layer at which a program departs from it."""

import copy
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from convert.containers.descriptor import Array
from convert.live.evaluation import evaluate
from convert.live.trunk import Trunk
from convert.networks.program import Program
from convert.networks.structure import Structure
from convert.plumbing.errors import ConvertError

_TIMES = (0.25, 37.5, 980)
_TOLERANCE = 2e-3  # consistency_models attends in float16, whatever the module's type


class DifferenceError(ConvertError):
    """`agreed` counts the calls before the difference."""

    def __init__(self, before: str, place: str, error: float, agreed: int) -> None:
        super().__init__(
            f"it first differs from its family's network between {before} and {place}, by a "
            f"relative error of {error:.2g}; undo the edit there, or keep to PyTorch"
        )
        self.agreed = agreed


def relative_error(ours: Array, theirs: Array) -> float:
    """Of the worst image. An untrained network gives zeros."""
    gap, size = (np.linalg.norm(v.reshape(len(v), -1), axis=1) for v in (ours - theirs, theirs))
    return float(np.max(gap / np.maximum(size, 1e-20)))


def _twin(module: Any, side: int) -> Any:
    """In float32, on the CPU and without dropout. It shares the weights that are so already."""
    weights = {id(p): type(p)(p.detach().cpu().float(), False) for p in module.parameters()}
    twin = copy.deepcopy(module, weights).cpu().float().eval()
    # guided-diffusion casts to the first, and the DDPM port insists on the second.
    changes = {"dtype": next(twin.parameters()).dtype, "resolution": side}
    vars(twin).update({name: value for name, value in changes.items() if name in vars(twin)})
    return twin


@dataclass(frozen=True)
class Probe:
    x: Array
    times: Array
    labels: Array
    output: Array
    output_class: type | None  # where the tensor comes as its `sample`
    inputs: dict[str, Array]  # of each layer, with the channels last

    @classmethod
    def of(cls, module: Any, trunk: Trunk, structure: Structure, is_one_hot: bool) -> "Probe":
        side, classes = max(16, 2 * structure.size_multiple), structure.class_count
        shape = len(_TIMES), structure.in_channels, side, side
        x = np.random.default_rng(0).standard_normal(shape, np.float32)
        times = np.array(_TIMES, np.float32)
        labels = np.linspace(0, max(classes - 1, 0), len(x)).astype(int)
        inputs = {}

        def note(name: str, layer: Any, arguments: tuple[Any, ...]) -> None:
            for value in arguments[:1]:
                axis = -1 if layer.weight.ndim == 2 else 1
                inputs[name] = value.movedim(axis, -1).float().numpy(force=True).copy()

        try:
            twin = _twin(module, side)
            for name, layer in twin.named_modules():
                if getattr(layer, "weight", None) is not None:
                    layer.register_forward_pre_hook(partial(note, name))
            tensor = next(twin.parameters()).new_tensor
            y = tensor(labels[:, None] == range(classes)) if is_one_hot else tensor(labels).long()
            result = trunk.call(twin, tensor(x), tensor(times), y if classes else None)
            output = getattr(result, "sample", result).numpy(force=True)
        except Exception as error:  # it is anybody's code
            raise ConvertError(
                f"a float32 copy of it gave no tensor for {side}x{side} images on the CPU "
                f"({type(error).__name__}: {error}), so it cannot be compared; keep to PyTorch"
            ) from error
        if output.shape != (expected := (len(x), structure.out_channels, side, side)):
            raise ConvertError(f"it gives {output.shape}, and not {expected}; keep to PyTorch")
        return cls(
            x, times, labels, output, type(result) if hasattr(result, "sample") else None, inputs
        )

    def require_same(self, program: Program, prefix: str) -> None:
        """Layers are compared by their inputs, since our outputs have more folded into them."""
        sources: list[str] = []  # of each value: the latest layer that it came through
        _, shift = program.tensors["input.weight"].roll  # which puts a condition last
        x = np.roll(np.moveaxis(self.x, 1, -1), shift, -1)
        steps = evaluate(program, x, self.times, self.labels)
        for call, operands, result in steps:  # noqa: B007 (the last result is the output)
            before = (
                sources[call.operands[0].number - 1]
                if call.operands and call.operands[0]
                else "its input"
            )
            if not call.layer:
                sources.append(before)
                continue
            weight = program.tensors[f"{call.layer}.weight"].parts[0].name
            name = weight.removeprefix(prefix).removesuffix(".weight")
            sources.append(f"'{prefix}{name}'")
            theirs = self.inputs.get(name, np.empty(0))
            theirs = np.roll(theirs, shift, -1) if call.layer == "input" else theirs
            # Folding reorders the sinusoid, and adds blurs. Some layers pad or resample themselves.
            is_own = call.layer != "time.0" and not call.layer.endswith(".blur")
            if is_own and operands and operands[0].size == theirs.size:
                error = relative_error(operands[0], theirs.reshape(operands[0].shape))
                if not error <= _TOLERANCE:
                    raise DifferenceError(before, sources[-1], error, len(sources))
        if not (error := relative_error(np.moveaxis(result, -1, 1), self.output)) <= _TOLERANCE:
            raise DifferenceError(sources[-1], "its output", error, len(sources) + 1)
