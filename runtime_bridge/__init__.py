"""Runs converted models through libadm, with NumPy arrays in and out."""

from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.models import Classifier, Model
from runtime_bridge.records import list_devices

__all__ = ["ArgumentError", "BridgeError", "Classifier", "Model", "list_devices"]
