"""The Python face of libadm. It knows nothing of files or of the converter."""
