"""Neighbouring float32 values in one register, with +, -, * and /.

The compiler vectorises only innermost loops, so a sum over channels or taps would go through memory at each step.
LLVM maps these vectors onto whatever the processor has. A row is the `size` values of a contiguous array, or of a
pointer, from the flat index `start` on. Nothing beyond it is read or written.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

WIDTH = 16

Lanes = Any
EVERY_LANE = (1 << WIDTH) - 1

_VALUES = ir.VectorType(ir.FloatType(), WIDTH)
_INDEX, _LANE = ir.IntType(64), ir.IntType(32)
_NUMBERS = ir.VectorType(_LANE, WIDTH)(list(range(WIDTH)))
_BITS = ir.VectorType(ir.IntType(1), WIDTH)
_ALIGNMENT = _LANE(4)
_PLACE = [types.int64] * 3


class _LanesType(types.Type):
    pass


_LANES, _DOUBLES = _LanesType("Lanes"), _LanesType("DoubleLanes")
_DOUBLE_VALUES = ir.VectorType(ir.DoubleType(), WIDTH)


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VALUES if kind == _LANES else _DOUBLE_VALUES)


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, WIDTH)(None), value, _LANE(0))
    return builder.shuffle_vector(first, first, _NUMBERS.type(None))


def _call(builder: Any, name: str, returned: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(returned, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The first two arguments are an array or a pointer, and a flat index."""
    kind, first = signature.args[0], arguments[0]
    first = context.make_array(kind)(context, builder, first).data if isinstance(kind, types.Array) else first
    return builder.gep(first, [arguments[1]])


@intrinsic
def pointer(_: Any, array: Any, index: Any) -> Any:
    """To a flat index. It does not keep the array alive: that must be an argument, or be used in the loop round it."""
    return types.CPointer(array.dtype)(array, types.int64), _address


def _whole(context: Any, builder: Any, signature: Any, arguments: Any, kind: Any = _VALUES) -> Any:
    return builder.bitcast(_address(context, builder, signature, arguments), kind.as_pointer())


def _as_number(builder: Any, bits: Any) -> Any:
    return builder.zext(builder.bitcast(bits, ir.IntType(WIDTH)), _INDEX)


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
                _call(builder, f"llvm.masked.store.v{WIDTH}f32.p0", ir.VoidType(), *masking)

    return types.void(array, *_PLACE, _LANES), generate


@intrinsic
def load_whole(_: Any, array: Any, index: Any) -> Any:
    """From a flat index on. The caller knows that they are all there."""
    return _LANES(array, types.int64), lambda *call: call[1].load(_whole(*call), align=4)


@intrinsic
def store_whole(_: Any, array: Any, index: Any, values: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _whole(context, builder, signature, arguments), align=4)

    return types.void(array, types.int64, _LANES), generate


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
    return types.int64(_LANES, _LANES), lambda _, builder, __, both: _as_number(
        builder, builder.fcmp_ordered(">", *both)
    )


@intrinsic
def known(_: Any, values: Any) -> Any:
    """One bit for each lane that is not NaN."""
    return types.int64(_LANES), lambda _, builder, __, one: _as_number(builder, builder.fcmp_ordered("==", *one, *one))


@intrinsic
def chosen(_: Any, bits: Any, first: Any, second: Any) -> Any:
    """The first where a lane's bit is set."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.bitcast(builder.trunc(arguments[0], ir.IntType(WIDTH)), _BITS), *arguments[1:])

    return _LANES(types.int64, _LANES, _LANES), generate


@intrinsic
def store_cells(_: Any, cells: Any, index: Any, x: Any, y: Any, z: Any, height: Any, width: Any) -> Any:
    """The flat indices of voxels, as int32, each less its lane's number. So they are equal where they are in a row."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        flat = builder.fptosi(arguments[4], _NUMBERS.type)
        for place, side in zip(arguments[3:1:-1], arguments[5:], strict=True):
            flat = builder.mul(flat, _repeated(builder, builder.trunc(side, _LANE)))
            flat = builder.add(flat, builder.fptosi(place, _NUMBERS.type))
        address = _whole(context, builder, signature, arguments, _NUMBERS.type)
        builder.store(builder.sub(flat, _NUMBERS), address, align=4)

    return types.void(cells, types.int64, _LANES, _LANES, _LANES, types.int64, types.int64), generate


@intrinsic
def cells_equal(_: Any, cells: Any, index: Any, cell: Any) -> Any:
    """One bit for each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        stored = builder.load(_whole(context, builder, signature, arguments, _NUMBERS.type), align=4)
        return _as_number(builder, builder.icmp_signed("==", stored, _repeated(builder, arguments[2])))

    return types.int64(cells, types.int64, types.int32), generate


@intrinsic
def widened(_: Any, values: Any) -> Any:
    """In double precision. Only arithmetic and `narrowed` take the result."""
    return _DOUBLES(_LANES), lambda _, builder, __, one: builder.fpext(*one, _DOUBLE_VALUES)


@intrinsic
def narrowed(_: Any, values: Any) -> Any:
    return _LANES(_DOUBLES), lambda _, builder, __, one: builder.fptrunc(*one, _VALUES)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda context, builder, signature, values: _call(builder, f"llvm.{name}.v{WIDTH}f32", _VALUES, *values)


@intrinsic
def root(_: Any, values: Any) -> Any:
    return _LANES(_LANES), _llvm("sqrt")


@intrinsic
def floor(_: Any, values: Any) -> Any:
    return _LANES(_LANES), _llvm("floor")


def _picking(comparison: str) -> Callable[..., Any]:
    return lambda _, builder, __, both: builder.select(builder.fcmp_ordered(comparison, *both), *both)


@intrinsic
def least(_: Any, first: Any, second: Any) -> Any:
    """The second, if either is NaN."""
    return _LANES(_LANES, _LANES), _picking("<")


@intrinsic
def most(_: Any, first: Any, second: Any) -> Any:
    """The second, if either is NaN."""
    return _LANES(_LANES, _LANES), _picking(">")


@intrinsic
def where_known(_: Any, test: Any, values: Any) -> Any:
    """0 where `test` is NaN."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("==", arguments[0], arguments[0]), arguments[1], _VALUES(None))

    return _LANES(_LANES, _LANES), generate


def _define(operation: Any, instruction: str) -> None:
    @type_callable(operation)
    def result_type(_: Any) -> Any:
        return lambda first, second: first if first == second and isinstance(first, _LanesType) else None

    @lower_builtin(operation, _LanesType, _LanesType)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
