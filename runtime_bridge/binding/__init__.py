"""The Python face of libadm."""
