"""The CPU kernels' threads, in processes of their own, because Numba fixes its pool at the start."""

import importlib.util
import os

import pytest

from Testing.conftest import needs
from Testing.test_package import python


def on_three_threads(program):
    environment = {**os.environ, "OMP_NUM_THREADS": "1", "NUMBA_NUM_THREADS": "3"}
    return python(program, env=environment).stdout.strip()


def test_the_number_of_threads_changes_no_bit():
    printed = on_three_threads("""
import hashlib, numba, corelib
from corelib.kernels.cpu import threads as sharing
sharing._BYTES_PER_THREAD = 1
from Testing.scenes import awkward_grid, swirl, textured
fixed, moving = textured(awkward_grid(), swirl), textured(awkward_grid())
for threads in (1, 2, 3):
    numba.set_num_threads(threads)
    digest = hashlib.sha256()
    for preset in ("default", "paper"):
        field = corelib.register(fixed, moving, preset=preset, device="cpu").field
        for array in (field.vectors_mm, field.jacobian().array, field.inverse(moving.grid).vectors_mm):
            digest.update(array.tobytes())
    print(sharing.thread_count(), digest.hexdigest())
""").split()
    assert printed == ["1", printed[1], "2", printed[1], "3", printed[1]]


@pytest.mark.parametrize(("setup", "expected"), [("pass", "1"), ("torch.set_num_threads(2)", "2")])
def test_loading_the_kernels_leaves_torchs_threads_alone(setup, expected):
    """Numba's own pool would share its OpenMP runtime with torch."""
    needs(importlib.util.find_spec("torch"), "It needs torch, from the test extra.")
    program = (
        f"import torch; {setup}; torch.ones(10**6).sum(); from corelib.kernels import cpu_kernels;"
        "print(cpu_kernels().description, torch.get_num_threads())"
    )
    assert on_three_threads(program) == f"CPU, 3 threads {expected}"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="It forks.")
def test_kernels_run_from_two_threads_in_a_forked_child_and_as_python_ends():
    printed = on_three_threads("""
import os, threading, numpy as np
from concurrent.futures import ThreadPoolExecutor
from corelib.kernels import cpu_kernels
field = np.random.default_rng(0).random((3, 64, 64, 64), np.float32)
def total(_=None):
    return cpu_kernels().jacobian(field, np.eye(3)).sum()
with ThreadPoolExecutor(2) as pool:
    print(*set(pool.map(total, range(20))), flush=True)
if not os.fork():
    print(total(), flush=True)
    os._exit(0)
os.wait()
threading.Thread(target=lambda: threading.main_thread().join() or print(total())).start()
""").split()
    assert printed == [printed[0]] * 3


def test_work_on_a_helper_gives_its_result_or_its_error_and_is_never_left_running():
    printed = on_three_threads("""
import threading, time
from contextlib import suppress
from corelib.kernels import cpu_kernels
began, ended, meanwhile = threading.Event(), [], cpu_kernels().meanwhile
with meanwhile(lambda: began.set() or threading.current_thread()) as made:
    began.wait()
    print(made() is not threading.current_thread())
try:
    with meanwhile(lambda: 1 / 0) as made:
        made()
except ZeroDivisionError:
    print("raised")
began.clear()
with suppress(KeyError), meanwhile(lambda: (began.set(), time.sleep(0.1), ended.append("ended"))):
    began.wait()
    raise KeyError
print(*ended)
""")
    assert printed.split() == ["True", "raised", "ended"]


def test_with_all_helpers_busy_the_caller_works_alone_and_no_stack_is_held():
    printed = on_three_threads("""
import threading, weakref, numpy as np
from corelib.kernels import cpu_kernels
kernels, three, field = cpu_kernels(), threading.Barrier(3), np.ones((3, 80, 80, 80), np.float32)
with kernels.meanwhile(lambda: (three.wait(), three.wait())), kernels.meanwhile(lambda: (three.wait(), three.wait())):
    three.wait()
    with kernels.meanwhile(lambda field=field: kernels.lengths(field).min() ** 2) as made:
        print(round(made()))
    kernels.lengths(other := field.copy())
    held = weakref.ref(other)
    del other
    print(held())
    three.wait()
""")
    assert printed.split() == ["3", "None"]
