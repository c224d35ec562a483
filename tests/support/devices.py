"""The device that ADM_TEST_DEVICE names, and its implementations of the operations."""

import os

DEVICE = os.environ.get("ADM_TEST_DEVICE", "cpu")
KERNELS = {"cpu": ["auto", "portable"], "cuda": ["cuda", "portable"]}.get(DEVICE, ["auto"])
