"""How the CPU kernels are compiled, and the types that they take."""

import logging
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Starts = NDArray[np.int32]

# Read-only types also accept writable arrays, so each kernel is compiled once.
STACK = types.Array(types.float32, 4, "C", readonly=True)
OUTPUT = types.Array(types.float32, 4, "C")
CONSTANTS = types.Array(types.float32, 1, "C", readonly=True)
BAND = (types.Array(types.int32, 1, "C", readonly=True), types.Array(types.float32, 2, "C", readonly=True))
NUMBER = types.float32

# NaN marks missing data, so the fast-math flags that assume finite numbers stay off. So do those that reorder
# arithmetic: with them, a freshly compiled kernel rounds differently from its cached copy.
_ARITHMETIC: dict[str, Any] = {"fastmath": {"contract", "nsz"}, "error_model": "numpy"}
_EXPLICIT_LOOPS_ONLY = dict.fromkeys(
    ("comprehension", "fusion", "inplace_binop", "numpy", "reduction", "setitem", "stencil"), False
)

_log = logging.getLogger(__name__)

# Without Numba's runtime, which would count references to each row with an atomic instruction.
inlined = numba.njit(forceinline=True, _nrt=False, **_ARITHMETIC)


def kernel(*argument_types: Any) -> Callable[[Callable[..., None]], Any]:
    """Compile a threaded kernel now, or load it from Numba's cache."""

    def build(function: Callable[..., None]) -> Any:
        _start_threads()
        dispatcher = numba.njit(parallel=dict(_EXPLICIT_LOOPS_ONLY), nogil=True, **_ARITHMETIC)(function)
        try:
            dispatcher.enable_caching()
        except RuntimeError:
            _say_once("Compiled kernels cannot be kept. Set NUMBA_CACHE_DIR to a writable folder.")
        dispatcher.compile(argument_types)
        if dispatcher.stats.cache_misses:
            _say_once("Compiling the CPU kernels. This takes about a minute, once.")
        dispatcher.disable_compile()
        return dispatcher

    return build


@cache
def _start_threads() -> None:
    """Starting Numba's pool overwrites OpenMP's number of threads, which is also torch's (Numba issue 9387)."""
    torch = sys.modules.get("torch")
    chosen = torch and torch.get_num_threads()
    numba.get_num_threads()
    if torch and torch.get_num_threads() != chosen:
        torch.set_num_threads(chosen)


@cache
def _say_once(message: str) -> None:
    _log.info(message)
