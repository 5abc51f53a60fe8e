"""A loop that the compiler leaves as it is written.

LLVM unrolls short loops of unknown length, and copies them for each branch within. Their bodies are whole registers
already, so that only spills them, and doubles the time to compile.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model


class _RolledType(types.SimpleIteratorType):
    pass


_ROLLED = _RolledType("Rolled", types.int64)


@register_model(_RolledType)
class _RolledModel(models.StructModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        members = [("next", types.CPointer(types.int64)), ("stop", types.int64), ("step", types.int64)]
        super().__init__(manager, kind, members)


@intrinsic
def rolled(_: Any, first: Any, stop: Any, step: Any) -> Any:
    """Like `range`, with a positive step."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return cgutils.make_anonymous_struct(
            builder, [cgutils.alloca_once_value(builder, arguments[0]), *arguments[1:]]
        )

    return _ROLLED(types.int64, types.int64, types.int64), generate


@lower_builtin("iternext", _RolledType)
@iternext_impl(RefType.UNTRACKED)
def _advance(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    counter, stop, step = cgutils.unpack_tuple(builder, arguments[0], 3)
    value = builder.load(counter)
    builder.store(builder.add(value, step, flags=["nsw"]), counter)
    # No instruction, but one that must not be copied under a new condition.
    with builder.if_then(goes_on := builder.icmp_signed("<", value, stop), likely=True):
        marker = builder.asm(ir.FunctionType(ir.VoidType(), []), "", "", [], side_effect=True)
        marker.attributes.add("convergent")
        marker.attributes.add("nounwind")
    result.set_valid(goes_on)
    result.yield_(value)
