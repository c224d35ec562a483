"""Reads the files in which people keep a model's settings."""
