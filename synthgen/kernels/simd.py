"""A vector of lanes for Numba kernels, where the compiler does not vectorise a short loop by itself.

LLVM maps it to whatever the processor has. Vectors add, subtract and multiply, with each other or with a scalar.
Like arrays, `load` and `store` check their bounds only under NUMBA_BOUNDSCHECK=1.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model


class Lanes(types.Type):
    def __init__(self, width: int, element: Any = types.float32) -> None:
        self.width, self.element = width, element
        super().__init__(f"Lanes({width} x {element})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        element = manager.lookup(lanes.element).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(element, lanes.width))


def _address(context: Any, builder: Any, array_type: Any, value: Any, index: Any, lanes: Lanes) -> Any:
    array = context.make_array(array_type)(context, builder, value)
    if context.enable_boundscheck:
        for end in (index, builder.add(index, index.type(lanes.width - 1))):
            cgutils.do_boundscheck(context, builder, end, array.nitems)
    return builder.bitcast(builder.gep(array.data, [index]), context.get_value_type(lanes).as_pointer())


def converted(context: Any, builder: Any, value: Any, value_type: Any, wanted: Any) -> Any:
    """A value as another type. Where lanes are wanted, a scalar fills them all."""
    if not isinstance(wanted, Lanes) or isinstance(value_type, Lanes):
        return context.cast(builder, value, value_type, wanted)
    empty = context.get_value_type(wanted)(ir.Undefined)
    first = builder.insert_element(empty, context.cast(builder, value, value_type, wanted.element), cgutils.int32_t(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(cgutils.int32_t, wanted.width)(None))


@intrinsic(prefer_literal=True)
def load(typer: Any, array: Any, index: Any, width: Any) -> Any:
    """`width` values of a C-ordered float32 array, from a flat index."""
    if not isinstance(width, types.IntegerLiteral) or (array.dtype, array.layout) != (types.float32, "C"):
        return None
    lanes = Lanes(width.literal_value)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, array, values[0], values[1], lanes), align=4)

    return lanes(array, types.intp, width), emit


@intrinsic
def store(typer: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write the lanes to a C-ordered array of their type, from a flat index."""
    if (array.dtype, array.layout) != (lanes.element, "C"):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, array, values[0], values[1], lanes), align=4)

    return types.void(array, types.intp, lanes), emit


def _lanewise(combine: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def operation(typer: Any, left: Any, right: Any) -> Any:
        result = left if isinstance(left, Lanes) else right

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            first = converted(context, builder, values[0], left, result)
            second = converted(context, builder, values[1], right, result)
            return combine(builder, first, second)

        return result(left, right), emit

    return operation


def _define_operator(symbol: Callable[..., Any], instruction: str) -> None:
    def combine(builder: Any, first: Any, second: Any) -> Any:
        if isinstance(first.type.element, ir.IntType):
            return getattr(builder, instruction)(first, second)
        return getattr(builder, f"f{instruction}")(first, second, flags=("contract",))

    operation = _lanewise(combine)

    @overload(symbol, strict=False)
    def choose(left: Any, right: Any) -> Any:
        if isinstance(left, Lanes) or isinstance(right, Lanes):
            return lambda left, right: operation(left, right)
        return None


_define_operator(operator.add, "add")
_define_operator(operator.sub, "sub")
_define_operator(operator.mul, "mul")


def chosen_if(builder: Any, comparison: str, first: Any, second: Any) -> Any:
    """The first float where the comparison holds. Otherwise the second, as where the first is NaN."""
    return builder.select(builder.fcmp_ordered(comparison, first, second), first, second)


minimum = _lanewise(lambda builder, first, second: chosen_if(builder, "<", first, second))
maximum = _lanewise(lambda builder, first, second: chosen_if(builder, ">", first, second))


@intrinsic(prefer_literal=True)
def transpose_tile(
    typer: Any, source: Any, start: Any, step: Any, target: Any, to: Any, to_step: Any, width: Any
) -> Any:
    """Copy a float32 square, whose rows begin every `step` from a flat index, as columns. `width` is a power of 2."""
    if not isinstance(width, types.IntegerLiteral):
        return None
    lanes, half = Lanes(width.literal_value), width.literal_value // 2

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def rows_of(kind: Any, array: Any, first: Any, stride: Any) -> list[Any]:
            starts = (builder.add(first, builder.mul(stride, stride.type(row))) for row in range(lanes.width))
            return [_address(context, builder, kind, array, index, lanes) for index in starts]

        # Each round interleaves the upper half of the rows with the lower.
        order = [lane + offset for lane in range(lanes.width) for offset in (0, lanes.width)]
        masks = [ir.VectorType(cgutils.int32_t, lanes.width)(part) for part in (order[: 2 * half], order[2 * half :])]
        rows = [builder.load(address, align=4) for address in rows_of(source, *values[:3])]
        for _ in range(half.bit_length()):
            rows = [builder.shuffle_vector(rows[row], rows[row + half], mask) for row in range(half) for mask in masks]
        for row, address in zip(rows, rows_of(target, *values[3:6]), strict=True):
            builder.store(row, address, align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp, width), emit
