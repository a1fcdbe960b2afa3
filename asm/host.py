"""The host's part: where the arrays and arguments go. It does none of the kernel's work."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, NamedTuple

from attrs import evolve

from asm.program import (
    ARRAY_ALIGNMENT,
    GAP,
    AddressOf,
    ColumnRegister,
    Location,
    Program,
    Scalar,
    Storage,
    Word,
)
from isa.model import Register
from lang.diagnostics import Diagnostic, Note, Span, suggestion
from lang.middle.opcodes import float_bits, wrap
from lang.signature import Element, Role
from lang.sizes import shape_of

STACK_BYTES = 1 << 18
STACK_ARGUMENT_BYTES = 4096  # above them

# The states of a byte of memory. The simulator relies on their order: from READ_ONLY up, it can be loaded.
UNMAPPED, UNDEFINED, READ_ONLY, WRITABLE = range(4)


class MappedRegion(NamedTuple):
    name: str
    start: int
    size: int
    banks: tuple[int, ...]
    state: int

    @property
    def end(self) -> int:
        return self.start + self.size


class MemoryMap(NamedTuple):
    arrays: dict[str, MappedRegion]
    words: list[MappedRegion]
    stack: MappedRegion | None

    @property
    def regions(self) -> list[MappedRegion]:
        return [*self.arrays.values(), *self.words, *([self.stack] if self.stack else [])]

    def address_of(self, word: Word) -> int:
        return word.address + (self.stack.start + STACK_BYTES if self.stack and word.on_stack else 0)


def memory_map(program: Program, scalars: Mapping[str, Any]) -> MemoryMap:
    """Whether it fits the banks is for `check_fit` to say."""
    words = _words(program)
    arrays = {
        a.name: _region(program, a, a.address, scalars) for a in program.arrays if a.address is not None
    }
    tops = _tops(program, [*words, *arrays.values()])
    loose = [array for array in program.arrays if array.address is None]
    for array in sorted(loose, key=lambda array: -len(array.banks)):  # so that copies leave no holes
        arrays[array.name] = _region(program, array, _above(max(tops[n] for n in array.banks)), scalars)
        for bank in array.banks:
            tops[bank] = arrays[array.name].end
    stack = MappedRegion("the stack", _above(tops[0]), STACK_BYTES + STACK_ARGUMENT_BYTES, (0,), UNDEFINED)
    return MemoryMap(arrays, words, stack if program.machine.convention.stack else None)


def bank_bytes(program: Program, scalars: Mapping[str, Any]) -> list[int]:
    """How much of each bank a run takes."""
    return _tops(program, memory_map(program, scalars).regions)


def check_fit(program: Program, regions: list[MappedRegion], spans: Mapping[str, Span | None]) -> None:
    machine = program.machine
    for region in sorted(regions, key=lambda region: -region.end):
        for bank in region.banks:
            if region.end > (size := machine.memory.banks[bank].size):
                message = f"{region.name} does not fit: bank {bank} needs {region.end:,} bytes of {size:,}"
                raise Diagnostic(
                    message,
                    spans.get(region.name),
                    notes=[Note("the rule", machine.rules.get("memory.size"))],
                )


def argument_value(value: Scalar | AddressOf | int, layout: MemoryMap, inputs: Mapping[str, Any]) -> int:
    if isinstance(value, AddressOf):
        return wrap(layout.arrays[value.array].start + value.offset)
    number = inputs[value.name] if isinstance(value, Scalar) else value
    return float_bits(number) if isinstance(number, float) else wrap(number)


def stored_as(program: Program, element: Element) -> Element:
    return Element.I32 if program.machine.memory.words_only and element is not Element.F32 else element


def check_interface(program: Program) -> None:
    """The directives make sense together, and for this machine."""
    for array in program.arrays:
        _check_array(program, array)
    scalars = [parameter.name for parameter in program.signature.parameters if not parameter.sizes]
    arrays, filled = [array.name for array in program.arrays], set()
    for argument in program.arguments:
        value, span = argument.value, argument.span
        _check_location(program, argument.location, span, is_result=False)
        if isinstance(value, Scalar) and value.name not in scalars:
            hint = (
                f"its address is `&{value.name}`" if value.name in arrays else suggestion(value.name, scalars)
            )
            raise Diagnostic(f"the kernel has no scalar `{value.name}`", span, hint)
        if isinstance(value, AddressOf) and value.array not in arrays:
            raise Diagnostic(f"there is no array `{value.array}`", span, suggestion(value.array, arrays))
        if isinstance(value, int) and not -(2**31) <= value < 2**32:
            raise Diagnostic(f"{value} does not fit a word", span)
        for place in _places(argument.location):
            if place in filled:
                raise Diagnostic("another argument is already there", span)
            filled.add(place)
    if (program.result is None) != (program.signature.returns is None):
        raise Diagnostic(
            "a kernel has a `.result` if, and only if, its `.kernel` line ends in `->` and a type",
            program.result_span,
        )
    if program.result is not None:
        _check_location(program, program.result, program.result_span, is_result=True)
    _check_fixed(program)


def _above(address: int) -> int:
    return -(-(address + GAP) // ARRAY_ALIGNMENT) * ARRAY_ALIGNMENT


def _tops(program: Program, regions: list[MappedRegion]) -> list[int]:
    banks = range(len(program.machine.memory.banks))
    return [max((region.end for region in regions if bank in region.banks), default=0) for bank in banks]


def _places(location: Location) -> Iterator[Location]:
    yield from (
        (evolve(location, banks=(n,)) for n in location.banks) if isinstance(location, Word) else [location]
    )


def _words(program: Program) -> list[MappedRegion]:
    locations = [*(argument.location for argument in program.arguments), *filter(None, [program.result])]
    words = dict.fromkeys(
        place
        for location in locations
        for place in _places(location)
        if isinstance(place, Word) and not place.on_stack
    )
    return [
        MappedRegion(f"the word at {word.address}", word.address, 4, word.banks, UNDEFINED) for word in words
    ]


def _region(program: Program, array: Storage, address: int, scalars: Mapping[str, Any]) -> MappedRegion:
    if array.role in (Role.TABLE, Role.LOCAL):
        length = array.entries
    else:
        parameter = next(p for p in program.signature.parameters if p.name == array.name)
        length = math.prod(shape_of(parameter, scalars))
    state = UNDEFINED if array.role is Role.LOCAL else WRITABLE if array.role.writable else READ_ONLY
    return MappedRegion(
        f"`{array.name}`", address, length * program.machine.memory.stride(array.element), array.banks, state
    )


def _check_banks(program: Program, banks: tuple[int, ...], span: Span | None) -> None:
    count = len(program.machine.memory.banks)
    if not banks or not all(0 <= bank < count for bank in banks) or len(set(banks)) < len(banks):
        raise Diagnostic(f"banks are numbered from 0 to {count - 1}, and each is named once", span)


def _check_array(program: Program, array: Storage) -> None:
    _check_banks(program, array.banks, array.span)
    if array.role.writable and len(array.banks) > 1:
        raise Diagnostic(f"`{array.name}` can be written, so it must live in one bank", array.span)
    if array.entries < 0 or (array.role is Role.TABLE and array.entries != len(array.data)):
        raise Diagnostic(
            f"`{array.name}` has a size of {array.entries}, and {len(array.data)} entries", array.span
        )
    stride = program.machine.memory.stride(array.element)
    if array.address is not None and (array.address < 0 or array.address % stride):
        raise Diagnostic(f"`{array.name}` must start at a multiple of {stride}, from 0 up", array.span)


def _check_location(program: Program, location: Location, span: Span | None, *, is_result: bool) -> None:
    machine, convention = program.machine, program.machine.convention
    if isinstance(location, Word):
        _check_banks(program, location.banks, span)
        if location.address < 0 or location.address % 4:
            raise Diagnostic(f"a word's address is a multiple of 4 from 0 up, not {location.address}", span)
        if location.on_stack and (
            is_result or not convention.stack or location.address >= STACK_ARGUMENT_BYTES
        ):
            raise Diagnostic(f"only arguments go on the stack, in its top {STACK_ARGUMENT_BYTES} bytes", span)
    elif isinstance(location, ColumnRegister):
        columns = range(machine.grid.columns if machine.grid and not is_result else 0)
        if not machine.registers[location.register.file].per_column or location.column not in columns:
            raise Diagnostic("the host cannot reach such a register", span)
    else:
        allowed: tuple[Register | None, ...] = (
            (convention.result,) if is_result else convention.scalars + convention.addresses
        )
        if location not in allowed or machine.grid:
            notes = (
                [Note("the calling convention", machine.rules["convention"])]
                if "convention" in machine.rules
                else []
            )
            verb = "read" if is_result else "fill"
            names = dict.fromkeys(machine.spell(register) for register in allowed if register)
            choices = f"{', '.join(names)} or " if names and not machine.grid else ""
            hint = f"it can {verb} {choices}a word of memory, such as `[8]`"
            raise Diagnostic(f"the host cannot {verb} `{machine.spell(location)}`", span, hint, notes=notes)


def _check_fixed(program: Program) -> None:
    fixed, spans = _words(program), {f"`{array.name}`": array.span for array in program.arrays}
    for array in program.arrays:
        if array.address is not None:
            try:
                fixed.append(_region(program, array, array.address, {}))
            except Diagnostic:
                raise Diagnostic(
                    f"`{array.name}` has a fixed address, so it needs a constant size", array.span
                ) from None
    check_fit(program, fixed, spans)
    for bank in range(len(program.machine.memory.banks)):
        inside = sorted((r for r in fixed if bank in r.banks and r.size), key=lambda region: region.start)
        for low, high in pairwise(inside):
            if low.end > high.start:
                raise Diagnostic(
                    f"{high.name} overlaps {low.name}", spans.get(high.name) or spans.get(low.name)
                )
