"""A copy of a PyTorch module in which another function runs the UNet's layers.

The code around those layers stays the module's own, so any subclass or wrapper behaves as it did.
"""

import copy
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from runtime_bridge.errors import ArgumentError, BridgeError

if TYPE_CHECKING:
    from convert import LiveNetwork

Network = Callable[[Any, Any, Any], Any]  # of x, the time and the classes


def _classes(one_hot: Any) -> Any:
    rows = one_hot.reshape(-1, one_hot.shape[-1])
    if not torch.equal(rows, torch.eye(rows.shape[1]).to(rows)[classes := rows.argmax(1)]):
        raise ArgumentError("class_labels are not one-hot; give each image exactly one class")
    return classes


def _method(live: "LiveNetwork", network: Network) -> Callable[..., Any]:
    """It must not keep `live`, and with that the original's weights."""
    signature, label, output_class = live.trunk.signature, live.trunk.label, live.probe.output_class
    order, is_one_hot = -1 if live.trunk.is_time_first else 1, live.is_one_hot
    has_classes = live.structure.class_count > 0

    def method(*arguments: Any, **keywords: Any) -> Any:
        given = dict(signature.bind(*arguments, **keywords).arguments)
        _, *inputs = [given.pop(name) for name in list(signature.parameters)[:3]]
        (x, time), y = inputs[::order], given.pop(label or "", None)
        as_class = given.pop("return_dict", True) if output_class else False
        given.pop("gt", None)  # RePaint passes it to a network that ignores it
        for name, value in given.items():
            if value is not signature.parameters[name].default:
                raise ArgumentError(f"an accelerated network cannot take {name}; leave it out")
        if output_class and isinstance(time, float):
            time = int(time)  # as diffusers does
        if torch.is_grad_enabled() and getattr(time, "requires_grad", False):
            raise BridgeError("the network has no gradient for the time; detach that")
        if is_one_hot and y is not None:
            y = _classes(y) if has_classes else None
        result = network(x, time, y)
        if output_class is None:
            return result
        return output_class(sample=result) if as_class else (result,)

    return method


def _refuse_state(*_arguments: Any) -> None:
    raise BridgeError("an accelerated network shows no weights; use the original for this")


def _hollow(live: "LiveNetwork", network: Network) -> Any:
    """The new method goes below the subclasses, where their super() finds it."""
    core, own, trunk = live.core, type(live.core), live.trunk
    members = {trunk.name: _method(live, network), "_save_to_state_dict": _refuse_state}
    members |= {f"convert_to_fp{bits}": lambda _: None for bits in (16, 32)}
    # diffusers knows a pipeline's parts by the first. EDM's own second would copy as the old class.
    home = {"__module__": own.__module__, "__reduce__": object.__reduce__}
    kind = type(trunk.owner.__name__, (trunk.owner,), members | home)
    if own is not trunk.owner:
        kind = type(own.__name__, (own, kind), home)
    hollow: Any = object.__new__(kind)
    vars(hollow).update(copy.deepcopy(core.__getstate__() | {"_modules": {}}, {id(core): hollow}))
    # Samplers and pipelines ask a network's first parameter for the device and the type.
    hollow.anchor = torch.nn.Parameter(next(core.parameters()).new_empty(0), requires_grad=False)
    return hollow


def stand_in(module: Any, live: "LiveNetwork", network: Network) -> Any:
    """Without the wrappers that compile the layers or spread them over devices."""
    parallel = torch.nn.DataParallel | torch.nn.parallel.DistributedDataParallel
    copies = {id(live.core): _hollow(live, network)}
    for part in reversed(list(module.modules())):
        inner = part.module if isinstance(part, parallel) else part._modules.get("_orig_mod")
        if inner is not None:
            copies[id(part)] = copy.deepcopy(inner, copies)
    return copy.deepcopy(module, copies).eval()
