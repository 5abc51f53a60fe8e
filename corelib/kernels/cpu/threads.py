"""One kernel on several threads.

Each takes the next piece of work when it is free, so none waits for one that has a harder part or a busy core. Numba's
own `prange` would double the time to compile, and share OpenMP's settings with torch.
"""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from corelib.kernels.interface import Made

# Waking a thread takes about as long as moving this much.
_BYTES_PER_THREAD = 2**20


class _ClaimsType(types.SimpleIteratorType):
    pass


_CLAIMS = _ClaimsType("Claims", types.int64)


@register_model(_ClaimsType)
class _ClaimsModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("counter", types.CPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, kind, members)


@intrinsic
def claimed(_: Any, tickets: Any, stop: Any, step: Any) -> Any:
    """Like `range(0, stop, step)`, but each value goes to only one of the threads that share `tickets`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        counter = context.make_array(signature.args[0])(context, builder, arguments[0]).data
        return cgutils.make_anonymous_struct(builder, [counter, *arguments[1:]])

    return _CLAIMS(tickets, types.int64, types.int64), generate


@lower_builtin("iternext", _ClaimsType)
@iternext_impl(RefType.UNTRACKED)
def _claim(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    counter, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    value = builder.atomic_rmw("add", counter, step, "monotonic")
    result.set_valid(builder.icmp_signed("<", value, stop))
    result.yield_(value)


def thread_count() -> int:
    """What Numba is set to use. Asking it directly would start a pool that we do not need."""
    try:
        numba.threading_layer()
    except ValueError:
        return int(vars(numba.config)["NUMBA_NUM_THREADS"])
    return int(numba.get_num_threads())


def run_on_threads(function: Callable[..., None], arguments: list[Any], moved_bytes: int, threads: int) -> None:
    """It empties `arguments`: a call that was cancelled stays in the pool's queue, and must not hold their memory."""
    tickets, helpers = np.zeros(1, np.int64), list[Future[None]]()
    # No thread may start once the interpreter is ending; the caller then works alone.
    with suppress(RuntimeError):
        for _ in range(min(threads, moved_bytes // _BYTES_PER_THREAD) - 1):
            helpers.append(_pool(os.getpid()).submit(lambda: function(tickets, *arguments)))
    try:
        function(tickets, *arguments)
    finally:
        for helper in [helper for helper in helpers if not helper.cancel()]:
            helper.result()
        arguments.clear()


@contextmanager
def on_a_helper(make: Callable[[], Made]) -> Iterator[Callable[[], Made]]:
    """Until it is done, kernels have that helper less, so no core is asked for twice."""
    begun = list[Future[Made]]()
    with suppress(RuntimeError):
        begun.append(_pool(os.getpid()).submit(make))
    try:
        yield lambda: make() if not begun or begun[0].cancel() else begun.pop().result()
    finally:
        wait([future for future in begun if not future.cancel()])


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process: a forked child has none of its parent's threads."""
    return ThreadPoolExecutor(max(vars(numba.config)["NUMBA_NUM_THREADS"] - 1, 1), "chronoreg-kernels")
