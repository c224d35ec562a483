"""Casts and quantises tensors, and streams them into a GGUF file."""
