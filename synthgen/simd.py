"""A vector of float32 lanes for Numba kernels, where the compiler does not vectorise a short loop by itself.

LLVM maps it to whatever the processor has. Vectors add, subtract and multiply, with each other or with a scalar.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model


class Lanes(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        super().__init__(f"Lanes{width}")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(ir.FloatType(), lanes.width))


def _address(context: Any, builder: Any, array_type: Any, array: Any, index: Any, vector_type: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), vector_type.as_pointer())


def _as_vector(context: Any, builder: Any, value_type: Any, value: Any, width: int) -> Any:
    if isinstance(value_type, Lanes):
        return value
    empty = ir.VectorType(ir.FloatType(), width)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, types.float32), cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, width)(None))


@intrinsic(prefer_literal=True)
def load(typer: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` values of a C-ordered float32 array, from a flat index. Bounds are not checked."""
    if not isinstance(width, types.IntegerLiteral) or (array.dtype, array.layout) != (types.float32, "C"):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector_type = context.get_value_type(signature.return_type)
        return builder.load(
            _address(context, builder, array, values[0], values[1], vector_type), align=4, typ=vector_type
        )

    return Lanes(width.literal_value)(array, types.intp, width), emit


@intrinsic
def store(typer: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes to a C-ordered float32 or int32 array, from a flat index. Bounds are not checked."""
    if array.dtype not in (types.float32, types.int32) or array.layout != "C":
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = values[2]
        if array.dtype == types.int32:
            vector = builder.fptosi(vector, ir.VectorType(cgutils.int32_t, lanes.width))
        builder.store(vector, _address(context, builder, array, values[0], values[1], vector.type), align=4)

    return types.void(array, types.intp, lanes), emit


def _lanewise(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typer: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Lanes) else right

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            pairs = zip((left, right), values, strict=True)
            return combine(builder, *(_as_vector(context, builder, *pair, result.width) for pair in pairs))

        return result(left, right), emit

    return operation


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    operation = _lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=("contract",)))

    @overload(symbol, strict=False)
    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: operation(left, right)
        return None


_define_operator(operator.add, "fadd")
_define_operator(operator.sub, "fsub")
_define_operator(operator.mul, "fmul")

# Where the first argument is NaN, both give the second.
minimum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
maximum = _lanewise(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))


@intrinsic
def floor(typer: Any, lanes: Any) -> Any:
    """For lanes from 0 to 2^31."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sitofp(builder.fptosi(values[0], ir.VectorType(cgutils.int32_t, lanes.width)), values[0].type)

    return lanes(lanes), emit
