"""Runs converted models through libadm, with NumPy arrays in and out."""

from runtime_bridge.errors import ArgumentError, BridgeError
from runtime_bridge.models import Classifier, Model

__all__ = ["ArgumentError", "BridgeError", "Classifier", "Model"]
