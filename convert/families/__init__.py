"""The code bases that checkpoints come from: one file for each, and the choice among them."""
