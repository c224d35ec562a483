"""Runs converted models through libadm, with NumPy arrays in and out."""

from runtime_bridge.binding.models import Classifier, Model
from runtime_bridge.binding.records import Schedule, list_devices
from runtime_bridge.binding.request import Step
from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.images import load_image, save_image

__all__ = [
    "ArgumentError",
    "BridgeError",
    "Classifier",
    "Model",
    "Schedule",
    "Step",
    "list_devices",
    "load_image",
    "save_image",
]
