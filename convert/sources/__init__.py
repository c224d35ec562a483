"""Finds the checkpoint that a file's name, a folder or a Hub repository stands for."""
