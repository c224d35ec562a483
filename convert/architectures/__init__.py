"""Recognises networks by their tensors' names and shapes, and maps them to ours. It does no I/O."""
