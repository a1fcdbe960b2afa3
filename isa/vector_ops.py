"""Parses the meaning of a vector or matrix instruction: one `VSTORE` or `MSTORE` of the kernel language.

    VSTORE(pad, d, VLOAD(i8, p, n))                              MSTORE(i16, p, pitch, MLOAD(pad, a, rows, n))
    VSTORE(pad, d, VLOAD(pad, a, n) * x + VLOAD(pad, b, n))      VSTORE(pad, d, VSUM(VLOAD(pad, a, n)))

In place of an array stands a scratchpad, or an element type for main memory. All else names operands.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from attrs import evolve

from isa.meaning import Expr, Extent, VectorOp
from lang import syntax
from lang.diagnostics import Diagnostic
from lang.signature import Element

STORES = ("VSTORE", "MSTORE")

_ELEMENTS = {element.value: element.moved_as for element in Element if element is not Element.I64}
_ELEMENTS["f32"] = Element.I32
_CALL_FORMS = {
    "VLOAD": "VLOAD(space, address, length)",
    "MLOAD": "MLOAD(space, address, rows, columns), with perhaps a pitch after those",
    "VSTORE": "VSTORE(space, address, vector)",
    "MSTORE": "MSTORE(space, address, matrix), with perhaps a pitch before the matrix",
}


def parse_vector_op(
    call: syntax.Call,
    floats: Sequence[str],
    parse_scalar: Callable[[syntax.Expression], Expr],
    guard: Expr | None,
) -> VectorOp:
    """Return the effect of a vector store. The elements behind an address in `floats` are `f32`."""
    space, address, *pitch = _argument_names(call, call.args[:-1], 2)
    match call.args[-1]:
        case syntax.Call(name, args) if name in syntax.RANKS:
            sources = [_parse_load(arg) for arg in args]
            sizes = _product_sizes(call, name, sources)
            value: Expr | str = name
        case whole:
            sources = []
            shapes: list[tuple[str, ...]] = []
            value = parse_scalar(_scalarise(whole, sources, shapes))
            if len(set(shapes)) != 1:
                raise Diagnostic("this needs vectors or matrices, all of the same sizes", whole.span)
            sizes = shapes[0]
    if (len(sizes) == 2) != (call.name == "MSTORE"):
        raise Diagnostic("`VSTORE` stores a vector, and `MSTORE` a matrix", call.span)
    if len({source.address for source in sources}) < len(set(sources)):
        raise Diagnostic("an address stands for two different loads", call.span)
    target = _make_extent(space, address, sizes, pitch)
    floating = any(source.address in floats for source in sources)
    return VectorOp(target, tuple(sources), value, floating, guard)


def _scalarise(
    node: syntax.Expression, sources: list[Extent], shapes: list[tuple[str, ...]]
) -> syntax.Expression:
    """Return the expression for one element, in which each load's address stands for what it loads.

    The loads are added to `sources`, and the sizes of every vector or matrix to `shapes`.
    """
    match node:
        case syntax.Call("VLOAD" | "MLOAD"):
            extent = _parse_load(node)
            if extent not in sources:
                sources.append(extent)
            shapes.append(extent.sizes)
            return syntax.Name(extent.address, node.span)
        case syntax.Call("VSPLAT", (value, syntax.Name(length))):
            shapes.append((length,))
            return value
        case syntax.Call() | syntax.Operator():
            return evolve(node, args=tuple(_scalarise(arg, sources, shapes) for arg in node.args))
    return node


def _product_sizes(call: syntax.Call, name: str, sources: list[Extent]) -> tuple[str, ...]:
    """Return the sizes of the result of a product or reduction."""
    if tuple(len(source.sizes) for source in sources) == syntax.RANKS[name]:
        first, last = sources[0].sizes, sources[-1].sizes
        if name == "OP":
            return first + last
        if first[-1] == last[0]:
            return first[:-1] + last[1:]
    raise Diagnostic(f"the shapes given to `{name}` do not suit it", call.args[-1].span)


def _parse_load(node: syntax.Expression) -> Extent:
    if not isinstance(node, syntax.Call) or node.name not in ("VLOAD", "MLOAD"):
        raise Diagnostic("expected a `VLOAD` or an `MLOAD`", node.span)
    rank = 1 if node.name == "VLOAD" else 2
    space, address, *rest = _argument_names(node, node.args, 2 + rank)
    return _make_extent(space, address, tuple(rest[:rank]), rest[rank:])


def _argument_names(call: syntax.Call, args: Sequence[syntax.Expression], least: int) -> list[str]:
    names = [arg.name for arg in args if isinstance(arg, syntax.Name)]
    most = least + 1 if call.name in ("MLOAD", "MSTORE") else least  # a matrix may have a pitch
    if len(names) < len(args) or not least <= len(names) <= most:
        raise Diagnostic(f"this is written {_CALL_FORMS[call.name]}, with a name in each place", call.span)
    return names


def _make_extent(space: str, address: str, sizes: tuple[str, ...], pitch: list[str]) -> Extent:
    element = _ELEMENTS.get(space)
    return Extent("" if element else space, element or Element.I32, address, sizes, next(iter(pitch), None))
