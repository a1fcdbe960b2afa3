"""Cuts vector and matrix expressions into pieces that fit the scratchpads."""

from __future__ import annotations

from collections.abc import Callable

from attrs import evolve

from lang.middle.algebra import ZERO
from lang.middle.ir import Const, Operand
from lang.middle.lower.emitter import Emitter
from lang.middle.lower.tensors import Product, Splat, Tensor, Window
from lang.typed import ValueType


def in_tiles(
    build: Emitter, length: int, tile: int, body: Callable[[Operand, int], None], backward: bool = False
) -> None:
    """Calls `body(start, size)` in a loop over the whole tiles, and once more for what is left over."""
    whole, rest = divmod(length, tile)

    def each(index: Operand) -> None:
        number = build.op("sub", Const(whole - 1), index) if backward else index
        body(build.op("mul", number, Const(tile)), tile)

    if rest and backward:
        body(Const(whole * tile), rest)
    if whole > 1:
        build.nest((whole,), each)
    elif whole:
        body(ZERO, tile)
    if rest and not backward:
        body(Const(whole * tile), rest)


def cut_window(build: Emitter, window: Window, axis: int, start: Operand, size: int) -> Window:
    starts = list(window.starts)
    starts[axis] = build.op("add", starts[axis], start)
    return evolve(window, starts=tuple(starts), type=_resized(window.type, axis, size))


def cut(build: Emitter, value: Tensor, axis: int, start: Operand, size: int) -> Tensor:
    """The `size` elements, rows or columns from `start`."""
    if not value.type.shape:
        return value
    if isinstance(value, Window):
        return cut_window(build, value, axis, start, size)
    kind = _resized(value.type, axis, size)
    if isinstance(value, Splat):
        return evolve(value, type=kind)
    args = list(value.args)
    if not isinstance(value, Product):
        args = [cut(build, arg, axis, start, size) for arg in args]
    elif len(kind.shape) == 2:
        args[axis] = cut(build, args[axis], 0, start, size)
    else:
        side = matrix_side(value)
        args[side] = cut(build, args[side], side, start, size)
    return evolve(value, args=tuple(args), type=kind)  # type: ignore[arg-type]


def matrix_side(product: Product) -> int:
    """0 for a matrix by a vector, and 1 for a vector by a matrix: also the matrix's axis that is kept."""
    return int(len(product.args[1].type.shape) == 2)


def product_name(product: Product) -> str:
    return "OP" if len(product.type.shape) == 2 else ("MMV", "VMM")[matrix_side(product)]


def window_row(build: Emitter, window: Window, row: Operand) -> Window:
    first = window.row.at(build.op("add", window.starts[0], row))
    return Window(first, window.starts[1:], ValueType(window.type.scalar, window.type.shape[1:]), window.span)


def _resized(kind: ValueType, axis: int, size: int) -> ValueType:
    return ValueType(kind.scalar, (*kind.shape[:axis], size, *kind.shape[axis + 1 :]))
