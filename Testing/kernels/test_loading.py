"""What is compiled, when and where."""

import os

import pytest

import corelib
from corelib.kernels.cpu import CpuKernels
from corelib.kernels.interface import FLOW_KERNELS, HOST_KERNELS
from corelib.registration.pair import ImagePair
from corelib.registration.qa.measuring import measure
from Testing.test_package import python


@pytest.mark.parametrize(
    ("preset", "device", "needed"),
    [
        ("default", "cpu", FLOW_KERNELS["features"]),
        ("paper", "cpu", FLOW_KERNELS["intensity"]),
        ("fast", "cuda", HOST_KERNELS),
    ],
)
def test_a_job_loads_the_cpu_kernels_that_it_runs_and_no_other(request, awkward, monkeypatch, preset, device, needed):
    if device == "cuda":
        request.getfixturevalue("cuda_on_host")
    loaded, ran, run = set(), set(), CpuKernels.run
    monkeypatch.setattr(CpuKernels, "load", lambda _, names: loaded.update(names))
    monkeypatch.setattr(CpuKernels, "run", lambda own, name, *more: ran.add(name) or run(own, name, *more))
    measure(corelib.register(awkward, awkward, preset=preset, device=device).field, ImagePair(awkward, awkward))
    # Nothing slides here.
    assert loaded == set(needed)
    assert loaded - {"unfold"} == ran


def test_another_process_compiles_its_share_and_the_next_run_nothing(tmp_path):
    code = """
from corelib.kernels.cpu import KERNELS, CpuKernels
CpuKernels().load(["assemble", "relax"])
print(*sorted(sum(own._dispatcher.stats.cache_misses.values()) for own in KERNELS.values() if own._is_ready))
print("scipy.linalg" in sys.modules)
"""
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "José"), "NUMBA_NUM_THREADS": "2"}
    assert python(code, env=environment).stdout.split()[:-1] == ["0", "1"]
    assert python(code, env=environment).stdout.split() == ["0", "0", "False"]
