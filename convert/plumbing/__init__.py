"""What the converter and the bridge share: errors, the terminal, and files that are safe."""
