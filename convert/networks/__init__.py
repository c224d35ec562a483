"""What a network is: its tensors, the program that runs them, and the noise that it removes."""
