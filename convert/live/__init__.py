"""A PyTorch module in memory as a source. It is used through its own methods, with no import."""
