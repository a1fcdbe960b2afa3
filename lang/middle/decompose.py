"""Expands the operators and built-ins of the language into primitive opcodes.

Kernels and the meanings of instructions both pass through here, so the same text gives the same operations
and selection can match one against the other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from lang.middle.opcodes import OPCODES
from lang.types import Number, Type

T = TypeVar("T")

# A form is an argument's position, a constant in a list, or a spelling followed by the forms that it takes.
_Form = int | list[int] | tuple["str | _Form", ...]
_COMPOUND: dict[tuple[str, int], _Form] = {
    ("mac", 3): ("+", 0, ("*", 1, 2)),
    ("msu", 3): ("-", 0, ("*", 1, 2)),
    ("qmac", 3): ("sadd", 0, ("qmul", 1, 2)),
    ("qmsu", 3): ("ssub", 0, ("qmul", 1, 2)),
    ("qround", 1): (">>", ("sadd", 0, [0x8000]), [16]),
    ("clamp", 3): ("min", ("max", 0, 1), 2),
    ("VGTM", 2): ("max", 0, 1),
    ("!", 1): ("==", 0, [0]),
    ("&&", 2): ("&", ("!=", 0, [0]), ("!=", 1, [0])),
    ("||", 2): ("|", ("!=", 0, [0]), ("!=", 1, [0])),
}


def _primitives() -> dict[tuple[str, int, bool], str]:
    """Return the opcodes by spelling, number of operands, and whether the last operand is a float."""
    table = {}
    for opcode in OPCODES.values():
        for floating, letters in ((False, "*iwd"), (True, "*f")):
            if opcode.takes[-1] in letters:
                table[opcode.spelling, len(opcode.takes), floating] = opcode.name
    return table


_PRIMITIVE = _primitives()


def decompose(
    name: str, args: Sequence[T], own: Type, emit: Callable[..., T], constant: Callable[[Number], T]
) -> T | None:
    """Return `name` applied to `args`, built from `emit(opcode, *operands)` and `constant(number)`.

    `own` is the type that the operation works in. Return None if the language has no such operation.
    """
    floating = own.is_float
    if name == str(own) and len(args) == 1:
        return args[0]  # a conversion to the type that it already has

    def build(form: str | _Form) -> T:
        if isinstance(form, int):
            return args[form]
        if isinstance(form, list):
            return constant(float(form[0]) if floating else form[0])
        return emit(_PRIMITIVE[str(form[0]), len(form) - 1, floating], *map(build, form[1:]))

    whole = _COMPOUND.get((name, len(args)), (name, *range(len(args))))
    return build(whole) if _is_defined(whole, floating) else None


def _is_defined(form: str | _Form, floating: bool) -> bool:
    if not isinstance(form, tuple):
        return True
    spelling, *operands = form
    exists = (spelling, len(operands), floating) in _PRIMITIVE
    return exists and all(_is_defined(operand, floating) for operand in operands)
