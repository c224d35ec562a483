"""What the families share: networks are recognised by names and shapes, and mapped to ours."""
