"""Our models as PyTorch modules, with gradients to their input. The weights are not trainable."""

import ctypes
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from runtime_bridge.binding.arguments import Floats
from runtime_bridge.binding.models import Model, Source
from runtime_bridge.errors import BridgeError

Pass = Callable[..., Floats]  # of x, a time, perhaps a cotangent, y and low_res

_OPENMP_PAUSE = getattr(ctypes.CDLL(torch._C.__file__), "omp_pause_resource_all", lambda _: 0)


def _run(call: Pass, x: Any, *more: Any) -> Any:
    def plain(value: Any) -> Any:
        if not isinstance(value, torch.Tensor):
            return value
        is_narrow = value.is_floating_point() and value.itemsize < 4
        return (value.float() if is_narrow else value).numpy(force=True)

    arrays = [plain(value) for value in (x, *more)]
    _OPENMP_PAUSE(1)  # or PyTorch's idle threads would go on spinning, on the cores that we need
    result = torch.from_numpy(call(*arrays))
    return result.to(x.device, x.dtype if x.is_floating_point() else None)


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
        (x,), (time, y, low_res) = context.saved_tensors, context.rest
        if context.needs_input_grad[-1]:
            raise BridgeError("the network has no gradient for low_res; detach that")
        gradient = _Pullback.apply(context.pullback, x, time, cotangent, y, low_res)
        return None, None, gradient, None, None, None


def _apply(call: Pass, pullback: Pass, x: Any, time: Any, y: Any, low_res: Any = None) -> Any:
    as_tensor = partial(torch.as_tensor, device="cpu")
    time = as_tensor(time, dtype=torch.float64).detach().reshape(-1)
    y, low_res = (None if given is None else as_tensor(given) for given in (y, low_res))
    return _Pass.apply(call, pullback, x, time, y, low_res)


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
        self, x: Any, t: Any = None, y: Any = None, *, timesteps: Any = None, low_res: Any = None
    ) -> Any:
        time = timesteps if t is None else t
        return _apply(self.model.forward, self.model.vjp, x, time, y, low_res)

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

    def forward(self, x: Any, sigma: Any, y: Any = None, **_unused: Any) -> Any:
        model, (height, width) = self.model, x.shape[-2:]
        multiple, centred = model.info.size_multiple, 2 * x - 1
        for axis, side in ((-2, height), (-1, width)):
            if side % multiple:  # it wraps round, as deepinv's DiffUNet does
                places = torch.arange(side + -side % multiple, device=x.device) % side
                centred = centred.index_select(axis, places)
        sigma = 2 * torch.as_tensor(sigma, dtype=torch.float64, device="cpu")
        image = _apply(model.denoise, model.denoise_vjp, centred, sigma, y)[..., :height, :width]
        return ((image.clamp(-1, 1) if self.clip else image) + 1) / 2
