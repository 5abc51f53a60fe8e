"""How the CPU kernels are compiled, and the types that they take."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Starts = NDArray[np.int32]
Tickets = NDArray[np.int64]
Pointer = Any

# Read-only types also accept writable arrays, so each kernel is compiled once.
STACK = types.Array(types.float32, 4, "C", readonly=True)
OUTPUT = types.Array(types.float32, 4, "C")
CONSTANTS = types.Array(types.float32, 1, "C", readonly=True)
BAND = (types.Array(types.int32, 1, "C", readonly=True), types.Array(types.float32, 2, "C", readonly=True))
NUMBER = types.float32
_TICKETS = types.Array(types.int64, 1, "C")

# NaN marks missing data, so the fast-math flags that assume finite numbers stay off. So do those that reorder
# arithmetic: with them, a freshly compiled kernel rounds differently from its cached copy.
_OPTIONS: dict[str, Any] = {"fastmath": {"contract", "nsz"}, "error_model": "numpy", "no_cfunc_wrapper": True}
_COMPILING = "Compiling CPU kernels. This takes some seconds, once."
_NOT_KEPT = "Compiled kernels cannot be kept. Set NUMBA_CACHE_DIR to a writable folder."

_log = logging.getLogger(__name__)

# Python never calls these, and a wrapper takes as long to compile as a small function.
called = numba.njit(no_cpython_wrapper=True, **_OPTIONS)
# Without Numba's runtime, which would count references to each row with an atomic instruction.
inlined = numba.njit(forceinline=True, _nrt=False, no_cpython_wrapper=True, **_OPTIONS)


class Kernel:
    """A function that several threads run at once. Its first argument is the counter of the work that is `claimed`."""

    def __init__(self, argument_types: tuple[Any, ...], function: Callable[..., None]) -> None:
        self.name, self._types = function.__name__, (_TICKETS, *argument_types)
        self._dispatcher = numba.njit(nogil=True, **_OPTIONS)(function)
        self._is_ready = self.is_kept = False
        with suppress(RuntimeError):
            self._dispatcher.enable_caching()
            self.is_kept = True

    def load_cached(self) -> bool:
        """Whether it is ready now. Nothing is compiled."""
        dispatcher = self._dispatcher
        # Numba's public way first imports all that it can compile, and SciPy, which takes half a second.
        # Should these names change, `compiled` still takes that way.
        with global_compiler_lock, suppress(AttributeError, TypeError, OSError):
            rtsys.initialize(dispatcher.targetctx)
            if not self._is_ready and (found := dispatcher._cache._load_overload(self._types, dispatcher.targetctx)):
                dispatcher.add_overload(found)
                self._seal()
        return self._is_ready

    def compiled(self) -> Callable[..., None]:
        if not self._is_ready:
            with global_compiler_lock:
                if not self.load_cached():
                    _say_once(_COMPILING if self.is_kept else _NOT_KEPT)
                    self._dispatcher.compile(self._types)
                    self._seal()
        return self._dispatcher

    def _seal(self) -> None:
        self._dispatcher.disable_compile()
        self._is_ready = True


def kernel(*argument_types: Any) -> Callable[[Callable[..., None]], Kernel]:
    return partial(Kernel, argument_types)


@cache
def _say_once(message: str) -> None:
    _log.info(message)
