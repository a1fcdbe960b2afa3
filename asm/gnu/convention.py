"""Places a function's arguments and result as its machine's calling convention does."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve

from asm.program import AddressOf, Argument, Half, Program, Scalar, Word
from isa.model import WORD_BYTES, Machine, Register
from lang.diagnostics import Diagnostic
from lang.signature import Element, Parameter, Signature


def with_convention(program: Program) -> Program:
    """Return a program with the arguments and the result of its signature in their conventional places."""
    machine, signature = program.machine, program.signature
    program = evolve(program, arguments=tuple(_arguments(machine, signature)))
    if signature.returns is None:
        return program
    first = machine.convention.result
    if first is None:
        raise _lacks(machine, "`result`", "the result")
    words = 2 if signature.returns is Element.I64 else 1
    return program.returning([Register(first.file, first.index + word) for word in range(words)])


def _arguments(machine: Machine, signature: Signature) -> Iterator[Argument]:
    convention = machine.convention
    taken: set[Register] = set()
    offset = 0  # of the next word on the stack
    for parameter in signature.parameters:
        words = _words_of(parameter)
        choices = convention.addresses if parameter.sizes else convention.scalars
        free = [register for register in choices if register not in taken]
        if convention.aligned_pairs and free and free[0].index % len(words):
            taken.add(free.pop(0))
        taken.update(free[: len(words)])
        if convention.aligned_pairs and len(free) < len(words):
            free = []
        if not free:
            offset += -offset % (WORD_BYTES * len(words))
        for word in words:
            if free:
                yield Argument(word, free.pop(0))
            elif convention.stack:
                yield Argument(word, Word(offset, on_stack=True))
                offset += WORD_BYTES
            else:
                raise _lacks(machine, "`stack`, and no register left,", f"`{parameter.name}`")


def _words_of(parameter: Parameter) -> list[Scalar | AddressOf]:
    if parameter.sizes:
        return [AddressOf(parameter.name)]
    if parameter.element is Element.I64:
        return [Scalar(parameter.name, half) for half in Half]
    return [Scalar(parameter.name)]


def _lacks(machine: Machine, key: str, what: str) -> Diagnostic:
    message = f"the calling convention of {machine.name} has no {key} for {what}"
    return Diagnostic(message, machine.rules.get("convention"))
