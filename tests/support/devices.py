"""The device that ADM_TEST_DEVICE names, and its implementations of the operations."""

import os

DEVICE = os.environ.get("ADM_TEST_DEVICE", "cpu")
KERNELS = {"cpu": ["auto", "portable"], "cuda": ["cuda", "portable"]}.get(DEVICE, ["auto"])
# Stock ggml's threads spin while they wait, which takes minutes beside another process of tests.
THREADS = {"portable": 1}
