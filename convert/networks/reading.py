"""Walks a checkpoint by its family's `forward`: once to learn its shapes, and again to build it."""

from collections.abc import Callable
from dataclasses import dataclass

from convert.networks.program import Value
from convert.networks.state_dict import StateDict
from convert.networks.structure import Structure
from convert.networks.unet import Conventions, Members, UNet
from convert.plumbing.errors import ConvertError

Forward = Callable[[UNet], Value]


@dataclass(frozen=True)
class Reading:
    """A walk that accounts for every tensor."""

    network: StateDict
    members: Members
    forward: Forward
    structure: Structure

    def built(self, conventions: Conventions) -> UNet:
        self.forward(unet := UNet(self.network, self.members, conventions))
        return unet


def readings(network: StateDict, members: Members, *forwards: Forward) -> list[Reading]:
    """Those of the walks that the tensors fit exactly. Only a classifier has several."""
    for name in network.tensors:  # first, since a missing weight could pass for another structure
        if name.endswith(".bias"):
            network.tensor(name.removesuffix("bias") + "weight")
    found = []
    failures: list[tuple[int, ConvertError]] = []
    for forward in forwards:
        unet = UNet(network, members, Conventions(groups=1))
        try:
            forward(unet)
            unet.program.require_all_used()
            found.append(Reading(network, members, forward, unet.structure))
        except ConvertError as error:
            failures.append((len(unet.program.tensors), error))
    if not found:  # the attempt that got furthest best shows what is wrong
        raise max(failures, key=lambda failure: failure[0])[1]
    return found
