"""Our models as PyTorch modules, with gradients to their input. The weights are not trainable."""

import ctypes
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import convert
from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.models import Model
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.sources import Source
from runtime_bridge.stand_in import stand_in

Pass = Callable[..., Floats]  # of x, a time, perhaps a cotangent, y, low_res and a condition

_MOST_ROUNDING = 2e-2  # the relative error of a pass, which is usually below 2e-3
_OPENMP_PAUSE = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", lambda _: 0)


def _on_cpu(value: Any) -> Any:
    """Move first, and cast later: a step that does both fails for float64 on an Apple GPU."""
    return value.cpu() if isinstance(value, torch.Tensor) else value


def _times(time: Any) -> Any:
    return torch.as_tensor(_on_cpu(time), dtype=torch.float64, device="cpu").detach().reshape(-1)


def _run(call: Pass, x: Any, *more: Any) -> Any:
    def plain(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        is_narrow = value.is_floating_point() and value.itemsize < 4
        return (value.float() if is_narrow else value).numpy(force=True)

    arrays = [plain(_on_cpu(value)) for value in (x, *more)]
    _OPENMP_PAUSE(1)  # or PyTorch's idle threads would go on spinning, on the cores that we need
    result = torch.from_numpy(call(*arrays)).to(x.device)
    return result.to(x.dtype) if x.is_floating_point() else result


class _Pullback(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(*arguments: Any) -> Any:
        return _run(*arguments)

    @staticmethod
    def setup_context(*_arguments: Any) -> None:
        pass

    @staticmethod
    def backward(*_arguments: Any) -> Any:
        raise BridgeError("the network has no second derivative; detach its first")


class _Pass(torch.autograd.Function):  # type: ignore[misc]
    """The model keeps its latest activations, and computes those of any earlier call again."""

    @staticmethod
    def forward(call: Pass, _pullback: Pass, *inputs: Any) -> Any:
        return _run(call, *inputs)

    @staticmethod
    def setup_context(context: Any, arguments: tuple[Any, ...], _result: Any) -> None:
        _, context.pullback, x, *rest = arguments
        # Sampling loops refill their tensor of times in place.
        context.rest = [None if tensor is None else tensor.detach().clone() for tensor in rest]
        context.save_for_backward(x)

    @staticmethod
    def backward(context: Any, cotangent: Any) -> Any:
        (x,), (time, *rest) = context.saved_tensors, context.rest
        if any(context.needs_input_grad[-2:]):
            raise BridgeError("the network has no gradient for low_res or a condition; detach that")
        gradient = _Pullback.apply(context.pullback, x, time, cotangent, *rest)
        return None, None, gradient, None, None, None, None


def _apply(
    call: Pass,
    pullback: Pass,
    x: Any,
    time: Any,
    y: Any,
    low_res: Any = None,
    condition: Any = None,
) -> Any:
    rest = (v if v is None else torch.as_tensor(v, device="cpu") for v in (y, low_res, condition))
    return _Pass.apply(call, pullback, x, _times(time), *rest)


def accelerate(net: Any, **options: Any) -> Any:
    """A module that is called as `net` is, and runs a copy of its UNet's weights on our runner.

    The options are those of Model. A network that does not compute what ours does is refused.
    """
    if not isinstance(net, torch.nn.Module):
        raise ArgumentError(
            f"a {type(net).__name__} is no torch.nn.Module; give the network, such as a "
            "pipeline's unet, or load a file with UNet(path)"
        )
    refusal = f"this {type(net).__name__} cannot be accelerated"
    try:
        with torch.random.fork_rng(devices=[]), torch.autocast("cpu", enabled=False):
            live = convert.LiveNetwork(net)
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "network.gguf")
            live.write(path, "f32" if options.get("precision") == "exact" else "f16")
            model = Model(path.read_bytes(), **options)
    except convert.ConvertError as error:
        raise BridgeError(f"{refusal}: {_in_own_words(error.message)}") from error
    except OSError as error:
        raise BridgeError(f"{refusal}: no temporary file ({error.strerror}); set TMPDIR") from error
    probe, outputs = live.probe, live.structure.out_channels
    ours = model.forward(probe.x, probe.times, probe.labels if model.info.class_count else None)
    if not (error_of_pass := live.error_of(ours[:, :outputs])) <= _MOST_ROUNDING:
        cause = f"rounding changes its output by a relative error of {error_of_pass:.2g}"
        raise BridgeError(f"{refusal}: {cause}; give precision='exact'")

    def network(x: Any, time: Any, y: Any) -> Any:
        result = _apply(model.forward, model.vjp, x, time, y)
        return result if result.shape[1] == outputs else result[:, :outputs].contiguous()

    return stand_in(net, live, network)


def _in_own_words(message: str) -> str:
    """The converter's remedies may speak of files and flags, which accelerate has none of."""
    cause, _, remedy = message.partition("; ")
    if "--type" in remedy:
        return f"{cause}; give precision='exact'"
    if "--" in remedy or "checkpoint" in remedy or "save" in remedy:
        return f"{cause}; give one unmodified UNet of a supported family"
    return message


def _either(first: Any, second: Any, names: str) -> Any:
    if (first is None) == (second is None):
        raise TypeError(f"give either {names}")
    return second if first is None else first


class _Module(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Model | Source) -> None:
        super().__init__()
        self.model = model if isinstance(model, Model) else Model(model)
        # Samplers ask a network's first parameter for the device on which to work.
        self.anchor = torch.nn.Parameter(torch.empty(0), requires_grad=False)


class UNet(_Module):
    """Stands where guided-diffusion's UNetModel or SuperResModel stood."""

    def __init__(self, model: Model | Source) -> None:
        super().__init__(model)
        info = self.model.info
        self.image_size, self.num_classes = info.height, info.class_count or None
        self.in_channels, self.out_channels = info.channels, info.out_channels

    def forward(
        self,
        x: Any,
        t: Any = None,
        y: Any = None,
        *,
        timesteps: Any = None,
        low_res: Any = None,
        condition: Any = None,
        gt: Any = None,
    ) -> Any:
        """RePaint passes `gt`, which its own network ignores too."""
        time = _either(t, timesteps, "t or timesteps")
        return _apply(self.model.forward, self.model.vjp, x, time, y, low_res, condition)

    def convert_to_fp16(self) -> None:
        """Scripts call this for --use_fp16. Here the file's type decides the precision."""


class Denoiser(_Module):
    """deepinv's kind: x = image + sigma * noise gives the image, all on the scale of 0 to 1.

    It takes any size. `clip` keeps the estimate within that scale, by default if the model's own
    samplers do.
    """

    def __init__(self, model: Model | Source, clip: bool | None = None) -> None:
        super().__init__(model)
        self.clip = self.model.schedule.clip_denoised if clip is None else clip

    def forward(
        self,
        x: Any,
        sigma: Any = None,
        y: Any = None,
        type_t: str = "noise_level",
        *,
        t: Any = None,
        input_in_minus_one_one: bool = False,
    ) -> Any:
        level = _either(sigma, t, "sigma or t")  # DiffUNet says t, and the other denoisers sigma
        if type_t == "timestep":
            return self.forward_diffusion(x, level, y)
        if type_t != "noise_level":
            raise ArgumentError(f"type_t is {type_t!r}; use 'noise_level' or 'timestep'")
        if input_in_minus_one_one:
            return self._estimate(x, level, y)
        return self.forward_denoise(x, level, y)

    def forward_denoise(self, x: Any, sigma: Any, y: Any = None) -> Any:
        return (self._estimate(2 * x - 1, 2 * _times(sigma), y) + 1) / 2

    def forward_diffusion(self, x: Any, timesteps: Any, y: Any = None) -> Any:
        """The network's own output, from an x on the scale of -1 to 1."""
        return self._padded(self.model.forward, self.model.vjp, x, timesteps, y)

    def _estimate(self, x: Any, sigma: Any, y: Any) -> Any:
        model, info = self.model, self.model.info
        radius, middle = (info.white - info.black) / 2, (info.white + info.black) / 2
        x, sigma = radius * x + middle, radius * _times(sigma)
        image = (self._padded(model.denoise, model.denoise_vjp, x, sigma, y) - middle) / radius
        return image.clamp(-1, 1) if self.clip else image

    def _padded(self, call: Pass, pullback: Pass, x: Any, time: Any, y: Any) -> Any:
        """It wraps round, above and to the left, as deepinv's DiffUNet does."""
        top, left = (-side % self.model.info.size_multiple for side in x.shape[-2:])
        for axis, added in ((-2, top), (-1, left)):
            if added:  # torch's own padding can wrap only once
                side = x.shape[axis]
                x = x.index_select(axis, torch.arange(-added, side, device=x.device) % side)
        return _apply(call, pullback, x, time, y)[..., top:, left:]
