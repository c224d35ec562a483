"""Checkpoint files as lazy tensor descriptors. Nothing here knows of diffusion models."""
