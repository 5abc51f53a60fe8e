import itertools
import threading
import weakref

import numpy as np

from corelib.kernels.cpu import arena as arenas
from corelib.kernels.cpu.arena import Arena, borrowed_arena


def test_arrays_that_are_alive_through_any_view_never_share_memory():
    arena, random, alive = Arena(2**16), np.random.default_rng(0), []
    for _ in range(400):
        if (array := arena.floats(int(random.integers(2, 3000)))) is not None:
            assert array.ctypes.data % 64 == 0
            alive.append(array.reshape(1, -1)[0, ::-1])
        del array
        if random.random() < 0.45 and alive:
            alive.pop(random.integers(len(alive)))
        assert not any(itertools.starmap(np.may_share_memory, itertools.combinations(alive, 2)))
    assert len(alive) > 5


def test_what_is_dropped_is_used_again_and_what_does_not_fit_is_refused():
    arena = Arena(4096)
    first = arena.floats(1000)
    address = first.ctypes.data
    assert arena.floats(100) is None
    del first
    assert arena.floats(1024).ctypes.data == address


def test_an_arena_waits_for_the_next_work_if_it_is_small_and_then_is_given_back(monkeypatch):
    monkeypatch.setattr(arenas, "_lingering", {})
    with borrowed_arena(4096) as first:
        pass
    with borrowed_arena(1024) as second, borrowed_arena(1024) as beside:
        assert (second is first, beside is first) == (True, False)
    monkeypatch.setattr(arenas, "_lingering", {})
    monkeypatch.setattr(arenas, "free_host_bytes", lambda: 10_000)
    with borrowed_arena(4096):
        pass
    assert not arenas._lingering
    monkeypatch.setattr(arenas, "_LINGER_SECONDS", 0)
    with borrowed_arena(64) as last:
        gone = threading.Event()
        weakref.finalize(last, gone.set)
    del last
    assert gone.wait(60)
