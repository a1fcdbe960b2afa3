"""Cuts vector and matrix expressions into pieces that fit the scratchpads."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from attrs import evolve

from lang.middle.algebra import ZERO
from lang.middle.ir import Const, Operand
from lang.middle.lower.emitter import Emitter
from lang.middle.lower.tensors import Product, Splat, Tensor, Window
from lang.typed import ValueType

VECTOR, MATRIX = 1, 2  # the ranks, by which scratchpads and tile limits are looked up


def choose_tile_limits(
    capacities: Mapping[str, int], scratchpads: Mapping[int, str], fraction: int
) -> dict[int, int]:
    """Return, by rank, the most elements that one tile may take in its scratchpad."""
    limits = {rank: max(1, capacities[name] // fraction) for rank, name in scratchpads.items()}
    limits[VECTOR] = max(1, limits[VECTOR] // 2)  # vectors are many, and matrices few
    return limits


def for_each_tile(
    build: Emitter, length: int, tile: int, body: Callable[[Operand, int], None], backward: bool = False
) -> None:
    """Call `body(start, size)` in a loop over the whole tiles, and once more for what is left over."""
    whole, rest = divmod(length, tile)

    def whole_tile(index: Operand) -> None:
        number = build.op("sub", Const(whole - 1), index) if backward else index
        body(build.op("mul", number, Const(tile)), tile)

    if rest and backward:
        body(Const(whole * tile), rest)
    if whole > 1:
        build.nest((whole,), whole_tile)
    elif whole:
        body(ZERO, tile)
    if rest and not backward:
        body(Const(whole * tile), rest)


def cut_window(build: Emitter, window: Window, axis: int, start: Operand, size: int) -> Window:
    """Return the part of the window that has `size` elements along `axis`, from `start`."""
    starts = list(window.starts)
    starts[axis] = build.op("add", starts[axis], start)
    return evolve(window, starts=tuple(starts), type=_resize(window.type, axis, size))


def cut(build: Emitter, value: Tensor, axis: int, start: Operand, size: int) -> Tensor:
    """Return the expression for `size` elements, rows or columns of the value, from `start`."""
    if not value.type.shape:
        return value
    if isinstance(value, Window):
        return cut_window(build, value, axis, start, size)
    value_type = _resize(value.type, axis, size)
    if isinstance(value, Splat):
        return evolve(value, type=value_type)
    args = list(value.args)
    if not isinstance(value, Product):
        args = [cut(build, arg, axis, start, size) for arg in args]
    elif len(value_type.shape) == MATRIX:
        # An outer product takes its rows from one factor, its columns from the other.
        args[axis] = cut(build, args[axis], 0, start, size)
    else:
        side = matrix_side(value)
        args[side] = cut(build, args[side], side, start, size)
    return evolve(value, args=tuple(args), type=value_type)  # type: ignore[arg-type]


def matrix_side(product: Product) -> int:
    """Return which argument is the matrix. That is also the axis of the matrix that the result keeps."""
    return 1 if len(product.args[1].type.shape) == MATRIX else 0


def product_name(product: Product) -> str:
    """Return the built-in that the product came from."""
    if len(product.type.shape) == MATRIX:
        return "OP"
    return "MMV" if matrix_side(product) == 0 else "VMM"


def window_row(build: Emitter, window: Window, row: Operand) -> Window:
    """Return one row of a matrix window, as a vector window."""
    first = window.row.at(build.op("add", window.starts[0], row))
    return Window(first, window.starts[1:], ValueType(window.type.scalar, window.type.shape[1:]), window.span)


def _resize(value_type: ValueType, axis: int, size: int) -> ValueType:
    return ValueType(value_type.scalar, (*value_type.shape[:axis], size, *value_type.shape[axis + 1 :]))
