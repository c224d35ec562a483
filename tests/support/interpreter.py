"""What docs/gguf-format.md says that a program gives, in NumPy, and the runner's results beside it.

Values are [batch, height, width, channels]. They are complex: a tiny imaginary step in the input
comes out as the exact derivative in that direction.
"""

from typing import NamedTuple

import gguf
import numpy as np

from runtime_bridge import Classifier, Model
from tests.support.synthetic import stored

STEP = 1e-30


def silu(x):
    return x / (1 + np.exp(-x))


def softmax(x):
    powers = np.exp(x - x.real.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def conv(x, addend, weight, bias, outputs, size, stride, padding, scale):
    x = np.pad(x, [(0, 0), *[(padding, size // 2)] * 2, (0, 0)])
    patches = np.lib.stride_tricks.sliding_window_view(x, (size, size), (1, 2))
    weight = weight.reshape(outputs, size, size, -1)
    y = np.tensordot(patches[:, ::stride, ::stride], weight, [(4, 5, 3), (1, 2, 3)]) + bias
    return y if addend is None else y + scale * addend


def norm(x, modulation, gain, bias, groups, epsilon, has_silu):
    y = x.reshape(len(x), -1, groups, x.shape[-1] // groups)
    y = y - y.mean((1, 3), keepdims=True)
    y = (y / np.sqrt((y * y).mean((1, 3), keepdims=True) + epsilon)).reshape(x.shape) * gain + bias
    if modulation is not None:
        scale, shift = np.split(modulation, 2, -1)
        y = y * (1 + scale) + shift
    return silu(y) if has_silu else y


def attention(x, heads):
    q, k, v = x.reshape(len(x), -1, 3, heads, x.shape[-1] // 3 // heads).transpose(2, 0, 3, 1, 4)
    y = softmax(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[-1])) @ v
    return y.swapaxes(1, 2).reshape(*x.shape[:3], -1)


def mean(x):
    return x.mean((1, 2), keepdims=True)


def tokens(x, table):
    return np.concatenate([mean(x), x.reshape(len(x), 1, -1, x.shape[-1])], 2) + table


def interpreted(network, image, t, labels):
    def time(channels):
        angles = np.outer(t, network.frequencies)
        return np.hstack([np.cos(angles), np.sin(angles), np.zeros((len(t), channels % 2))])

    operations = {
        "image": lambda _: image,
        "time": lambda channels: time(channels)[:, None, None],
        "label": lambda table, *_: table[labels, None, None],
        "conv": conv,
        "norm": norm,
        "attention": attention,
        "concat": lambda *parts: np.concatenate(parts, -1),
        "downsample": lambda x: sum(x[:, i::2, j::2] for i in (0, 1) for j in (0, 1)) / 4,
        "upsample": lambda x: x.repeat(2, 1).repeat(2, 2),
        "mean": mean,
        "relu": lambda x: x * (x.real > 0),
        "silu": silu,
        "tokens": tokens,
        "first_token": lambda x: x[:, :, :1],
    }
    tensors = {t[0]: gguf.dequantize(stored(*t), t[2]) for t in network.tensors()}
    values = [None]
    for operation, operands, numbers, layer in network.calls:
        own = [tensors[name] for name in (f"{layer}.weight", f"{layer}.bias") if name in tensors]
        values.append(operations[operation](*(values[i] for i in operands), *own, *numbers))
    return values[-1]


class Results(NamedTuple):
    out: np.ndarray
    gradient: np.ndarray


class Trial:
    """Seeded inputs for a network. Each image's are the same in any batch."""

    def __init__(self, network, batch):
        self.network, self.t = network, np.arange(batch) % 4
        self.shape = (batch, network.image_channels, network.height, network.width)
        self.x = self.normal(0)
        self.low_res = -self.x[..., :1, :1] if network.kind == "upsampler" else None
        outputs = network.channels[len(network.calls)]
        self.cotangent = self.normal(1, (batch, outputs, *self.shape[2:]))
        classes = [call.numbers[1] for call in network.calls if call.operation == "label"]
        classes = [outputs] if network.kind == "classifier" else classes
        self.labels = (1 + np.arange(batch)) % classes[0] if classes else None

    def normal(self, seed, shape=None):
        return np.random.default_rng(seed).standard_normal(shape or self.shape, np.float32)

    def run(self, path, device="cpu", **options):
        x, t, y = self.x, self.t, self.labels
        if self.network.kind == "classifier":
            classifier = Classifier(path, device, **options)
            return Results(classifier.logits(x, t), classifier.gradient(x, t, y))
        model = Model(path, device, **options)
        out = model.forward(x, t, y, self.low_res)
        model.vjp(-x, t, self.cotangent, y, self.low_res)
        model.forward(x, t, y, self.low_res)  # so that the next runs only the graph's second half
        return Results(out, model.vjp(x, t, self.cotangent, y, self.low_res))

    def expected(self, direction):
        """The result, and the gradient's product with `direction`."""
        x = self.x + 1j * STEP * direction.astype(float)
        if self.low_res is not None:
            x = np.concatenate([x, np.broadcast_to(self.low_res, x.shape)], 1)
        out = interpreted(self.network, x.transpose(0, 2, 3, 1), self.t, self.labels)
        if self.network.kind == "classifier":
            out = out[:, 0, 0]
            total = np.log(softmax(out)[np.arange(len(out)), self.labels]).sum()
        else:
            out = out.transpose(0, 3, 1, 2)
            total = (out * self.cotangent).sum()
        return out.real, total.imag / STEP


def distance(ours, expected):
    """A relative error, but for what is all but zero, as is the gradient of a norm of one value."""
    assert ours.shape == expected.shape
    return np.linalg.norm(ours - expected) / max(np.linalg.norm(expected), 1e-2)
