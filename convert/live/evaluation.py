"""A UNet's program in NumPy, which unlike the runner shows what each layer is given.

Maps are [batch, height, width, channels], and vectors have a height and a width of 1.
"""

from collections.abc import Iterator

import numpy as np

from convert.containers.descriptor import Array
from convert.networks.program import Call, Program
from convert.output.pieces import Output


def _silu(x: Array) -> Array:
    return np.asarray(x / 2 * (1 + np.tanh(x / 2)))


def _conv(x: Array, weight: Array, size: int, stride: int, padding: int) -> Array:
    count, height, width, channels = x.shape
    x = np.pad(x, [(0, 0), (padding, size - 1), (padding, size - 1), (0, 0)])
    taps = [
        x[:, i : i + height : stride, j : j + width : stride] for i, j in np.ndindex(size, size)
    ]
    y = np.concatenate(taps, -1).reshape(-1, size * size * channels)
    return np.reshape(y @ weight.reshape(len(weight), -1).T, (count, *taps[0].shape[1:3], -1))


def _normalised(x: Array, groups: int, epsilon: float) -> Array:
    y = x.reshape(len(x), -1, groups, x.shape[-1] // groups).astype(np.float64)
    y = (y - y.mean((1, 3), keepdims=True)) / np.sqrt(y.var((1, 3), keepdims=True) + epsilon)
    return np.asarray(y.reshape(x.shape), np.float32)


def _attention(x: Array, heads: int) -> Array:
    width = x.shape[-1] // 3 // heads
    q, k, v = x.reshape(len(x), -1, 3, heads, width).transpose(2, 0, 3, 1, 4)
    scores = q @ k.swapaxes(2, 3) / width**0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    y = weights / weights.sum(-1, keepdims=True) @ v
    return np.reshape(y.swapaxes(1, 2), (*x.shape[:3], -1))


def evaluate(
    program: Program, image: Array, times: Array, labels: Array
) -> Iterator[tuple[Call, list[Array], Array]]:
    """Each call, with its operands and its result."""

    def stored(call: Call, part: str) -> Array:
        tensor = program.tensors[f"{call.layer}.{part}"]
        pieces = [Output(tensor, "f32").encode(piece) for piece in tensor.parts]
        return np.concatenate(pieces).view(np.float32).reshape(tensor.shape)

    values: list[Array] = []
    for call in program.calls:
        operands = [values[value.number - 1] for value in call.operands if value]
        match call.operation, operands, call.numbers:
            case "image", _, _:
                y = image
            case "time", _, [channels]:
                angles = times.reshape(-1, 1, 1, 1) * np.array(program.frequencies, np.float32)
                spare = 0 * angles[..., : int(channels) % 2]
                y = np.concatenate([np.cos(angles), np.sin(angles), spare], -1)
            case "label", _, _:
                y = stored(call, "weight")[labels, None, None]
            case "conv", [x, *addend], [_, *geometry, scale]:
                y = _conv(x, stored(call, "weight"), *map(int, geometry)) + stored(call, "bias")
                y = y + scale * addend[0] if addend else y
            case "norm", [x, *modulation], [groups, epsilon, has_silu]:
                y = _normalised(x, int(groups), epsilon)
                y = y * stored(call, "weight") + stored(call, "bias")
                if modulation:
                    gain, shift = np.split(modulation[0], 2, -1)
                    y = y * (1 + gain) + shift
                y = _silu(y) if has_silu else y
            case "attention", [x], [heads]:
                y = _attention(x, int(heads))
            case "concat", _, _:
                y = np.concatenate(operands, -1)
            case "silu", [x], _:
                y = _silu(x)
            case "upsample", [x], _:
                y = x.repeat(2, 1).repeat(2, 2)
            case "downsample", [x], _:
                y = np.mean([x[:, i::2, j::2] for i, j in np.ndindex(2, 2)], 0)
            case _:
                raise NotImplementedError(call.operation)
        values.append(y)
        yield call, operands, y
