"""Neighbouring float32 values in one register, with +, -, * and /.

The compiler vectorises only innermost loops, so a sum over channels or taps would go through memory at each step.
LLVM maps these vectors onto whatever the processor has. A row is the `size` values of a contiguous array from the
flat index `start` on. Nothing beyond it is read or written.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from corelib.kernels.cpu.compiling import Floats, inlined

WIDTH = 16

Lanes = Any

_VALUES = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_NUMBERS = ir.VectorType(_LANE, WIDTH)(list(range(WIDTH)))
_ALIGNMENT = _LANE(4)
_MASKED_STORE = f"llvm.masked.store.v{WIDTH}f32.p0"
_PLACE = [types.int64] * 3


class _LanesType(types.Type):
    pass


_LANES = _LanesType("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VALUES)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _LANE(0))
    return builder.shuffle_vector(first, first, _NUMBERS.type(None))


def _call(builder: Any, name: str, returned: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returned, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The first two arguments are an array and a flat index."""
    return builder.gep(context.make_array(signature.args[0])(context, builder, arguments[0]).data, [arguments[1]])


class _Window:
    """The lanes from x on in a row."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        self._builder, self._x, self._size = builder, arguments[2], arguments[3]
        self._row = _address(context, builder, signature, arguments)
        self.address = builder.bitcast(builder.gep(self._row, [self._x]), _VALUES.as_pointer())
        stop = builder.add(self._x, _INDEX(WIDTH))
        self.fits = builder.and_(
            builder.icmp_signed(">=", self._x, _INDEX(0)), builder.icmp_signed("<=", stop, self._size)
        )

    def inside(self) -> Any:
        return self._builder.icmp_unsigned("<", self._places(), self._everywhere(self._size))

    def ends(self) -> Any:
        builder = self._builder
        first, last = (
            builder.load(builder.gep(self._row, [i])) for i in (_INDEX(0), builder.sub(self._size, _INDEX(1)))
        )
        before = builder.icmp_signed("<", self._places(), _NUMBERS.type(None))
        return builder.select(before, _repeated(builder, first), _repeated(builder, last))

    def _places(self) -> Any:
        return self._builder.add(self._everywhere(self._x), _NUMBERS)

    def _everywhere(self, index: Any) -> Any:
        return _repeated(self._builder, self._builder.trunc(index, _LANE))


def _loading(beyond: Callable[[_Window], Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        window, values = _Window(context, builder, signature, arguments), cgutils.alloca_once(builder, _VALUES)
        with builder.if_else(window.fits, likely=True) as (whole, partial):
            with whole:
                builder.store(builder.load(window.address, align=4), values)
            with partial:
                masking = window.address, _ALIGNMENT, window.inside(), beyond(window)
                builder.store(_call(builder, f"llvm.masked.load.v{WIDTH}f32.p0", _VALUES, *masking), values)
        return builder.load(values)

    return generate


@intrinsic
def load(_: Any, array: Any, start: Any, x: Any, size: Any) -> Any:
    """0 beyond the row."""
    return _LANES(array, *_PLACE), _loading(lambda window: _VALUES(None))


@intrinsic
def load_continued(_: Any, array: Any, start: Any, x: Any, size: Any) -> Any:
    """Beyond the row, its ends continue."""
    return _LANES(array, *_PLACE), _loading(_Window.ends)


@intrinsic
def store(_: Any, array: Any, start: Any, x: Any, size: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        window = _Window(context, builder, signature, arguments)
        with builder.if_else(window.fits, likely=True) as (whole, partial):
            with whole:
                builder.store(arguments[4], window.address, align=4)
            with partial:
                masking = arguments[4], window.address, _ALIGNMENT, window.inside()
                _call(builder, _MASKED_STORE, ir.VoidType(), *masking)

    return types.void(array, *_PLACE, _LANES), generate


@inlined
def load_whole(array: Floats, index: int) -> Lanes:
    """From a flat index on. The caller knows that they are all there."""
    return load(array, index, 0, WIDTH)


@inlined
def store_whole(array: Floats, index: int, values: Lanes) -> None:
    store(array, index, 0, WIDTH, values)


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """A hint, at any flat index. The processor cannot follow the rows of a dozen channels by itself."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), cgutils.voidptr_t)
        reading, nearest_cache, of_data = _LANE(0), _LANE(3), _LANE(1)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), address, reading, nearest_cache, of_data)

    return types.void(array, types.int64), generate


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float32), lambda context, builder, signature, arguments: _repeated(builder, *arguments)


@intrinsic
def counting(_: Any) -> Any:
    """0, 1, 2, ..."""
    return _LANES(), lambda context, builder, signature, arguments: _VALUES(list(map(float, range(WIDTH))))


@intrinsic
def above(_: Any, first: Any, second: Any) -> Any:
    """One bit for each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(WIDTH)), _INDEX)

    return types.int64(_LANES, _LANES), generate


@intrinsic
def store_where(_: Any, array: Any, index: Any, bits: Any, values: Any) -> Any:
    """From a flat index on, only the lanes whose bit is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_address(context, builder, signature, arguments), _VALUES.as_pointer())
        mask = builder.bitcast(builder.trunc(arguments[2], ir.IntType(WIDTH)), ir.VectorType(ir.IntType(1), WIDTH))
        _call(builder, _MASKED_STORE, ir.VoidType(), arguments[3], address, _ALIGNMENT, mask)

    return types.void(array, types.int64, types.int64, _LANES), generate


def _llvm(name: str) -> Callable[..., Any]:
    return lambda context, builder, signature, values: _call(builder, f"llvm.{name}.v{WIDTH}f32", _VALUES, *values)


@intrinsic
def root(_: Any, values: Any) -> Any:
    return _LANES(_LANES), _llvm("sqrt")


@intrinsic
def floor(_: Any, values: Any) -> Any:
    return _LANES(_LANES), _llvm("floor")


@intrinsic
def least(_: Any, first: Any, second: Any) -> Any:
    """Never NaN, unless both are."""
    return _LANES(_LANES, _LANES), _llvm("minnum")


@intrinsic
def most(_: Any, first: Any, second: Any) -> Any:
    """Never NaN, unless both are."""
    return _LANES(_LANES, _LANES), _llvm("maxnum")


@intrinsic
def where_known(_: Any, test: Any, values: Any) -> Any:
    """0 where `test` is NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", arguments[0], arguments[0]), arguments[1], _VALUES(None))

    return _LANES(_LANES, _LANES), generate


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda first, second: _LANES if first == second == _LANES else None

    @lower_builtin(operation, _LanesType, _LanesType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
