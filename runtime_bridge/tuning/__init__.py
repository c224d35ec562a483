"""Fits a sampler to a model, from the model's own long runs."""
