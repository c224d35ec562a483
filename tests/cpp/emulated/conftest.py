"""Our CUDA kernels on an emulated GPU. scripts/test_cuda_emulated.sh runs these tests."""

import os

if not os.environ.get("ADM_LIBRARY", "").endswith("libadm-emulated.so"):
    collect_ignore_glob = ["test_*.py"]


def pytest_configure(config):
    config.addinivalue_line("markers", "thorough: left out by test_cuda_emulated.sh --quick")
