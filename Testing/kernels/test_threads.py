"""Numba and torch share one OpenMP runtime."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.parametrize(("setup", "expected"), [("pass", "1"), ("torch.set_num_threads(2)", "2")])
def test_loading_the_kernels_leaves_torchs_threads_alone(setup, expected):
    pytest.importorskip("torch")
    program = (
        f"import torch; {setup}; torch.ones(10**6).sum(); from corelib.kernels import cpu_kernels;"
        "print(cpu_kernels().description, torch.get_num_threads())"
    )
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "3"}
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=Path(__file__).parents[2], env=environment)
    assert printed.decode().strip() == f"CPU, 3 threads {expected}"
