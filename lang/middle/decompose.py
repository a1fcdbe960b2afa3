"""An operator or built-in of the language, as primitive opcodes.

Kernels and the meanings of instructions both pass through here, so the same text gives the same operations
and selection can match one against the other.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeVar

from lang.middle.opcodes import OPCODES, Number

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
_PRIMITIVE = {
    (opcode.spelling, len(opcode.takes), floating): opcode.name
    for opcode in OPCODES.values()
    for floating in (False, True)
    if opcode.takes[-1] in ("*", "f" if floating else "i")
}


def decompose(
    name: str, args: Sequence[T], floating: bool, emit: Callable[..., T], constant: Callable[[Number], T]
) -> T | None:
    """`name` applied to `args`, built from `emit(opcode, *operands)` and `constant(number)`.

    `floating` says whether the last argument is an `f32`. Returns None if the language has no such operation.
    """
    if name == ("f32" if floating else "i32") and len(args) == 1:
        return args[0]

    def build(form: str | _Form) -> T:
        if isinstance(form, int):
            return args[form]
        if isinstance(form, list):
            return constant(float(form[0]) if floating else form[0])
        return emit(_PRIMITIVE[str(form[0]), len(form) - 1, floating], *map(build, form[1:]))

    whole = _COMPOUND.get((name, len(args)), (name, *range(len(args))))
    return build(whole) if _exists(whole, floating) else None


def _exists(form: str | _Form, floating: bool) -> bool:
    if not isinstance(form, tuple):
        return True
    return (form[0], len(form) - 1, floating) in _PRIMITIVE and all(_exists(f, floating) for f in form[1:])
