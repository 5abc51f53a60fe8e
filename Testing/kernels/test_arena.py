import itertools

import numpy as np

from corelib.kernels.cpu.arena import Arena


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
