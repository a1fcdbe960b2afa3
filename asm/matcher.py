"""Recognises an operation by the syntax templates of its machine.

The templates form a trie whose edges are tokens or operand kinds. The longest match wins, and among equals
the first in the ISA file that can hold the operands.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache

from attrs import Factory, define

from asm.printer import format_value
from asm.program import Operation, bind
from asm.tokens import LABEL, LineScanner, tokenize
from isa.model import (
    OWN,
    PE,
    SLOT,
    ImmediateKind,
    Instruction,
    Label,
    LabelKind,
    Machine,
    OperandKind,
    Register,
    RegisterKind,
    ResultKind,
    SourceKind,
    Value,
)
from lang.diagnostics import Diagnostic, suggestion
from lang.middle.opcodes import wrap


@define
class _Node:
    words: dict[str, _Node] = Factory(dict)
    slots: dict[OperandKind, _Node] = Factory(dict)
    ends: list[tuple[int, Instruction]] = Factory(list)  # each with its place in the ISA file


@lru_cache(maxsize=16)
def _tries(machine: Machine) -> dict[str, _Node]:
    """One for each guard that covers the rest of a bundle, and one under "" for all else."""
    tries = {"": _Node()}
    for number, instruction in enumerate(machine.instructions):
        sticky = machine.style.sticky_guards and not SLOT.search(instruction.prefix)
        node = tries.setdefault(instruction.prefix if sticky else "", _Node())
        for index, part in enumerate(SLOT.split(instruction.syntax if sticky else instruction.text)):
            if index % 2:
                node = node.slots.setdefault(instruction.operand(part).kind, _Node())
            else:
                for token in tokenize(part):
                    node = node.words.setdefault(token.folded, _Node())
        node.ends.append((number, instruction))
    return tries


def describe(machine: Machine, kind: OperandKind) -> str:
    match kind:
        case RegisterKind(file, 1):
            names = machine.registers[file].names
            return f"{names[0]}-{names[-1]}" if len(names) > 1 else names[0]
        case RegisterKind(file, lanes):
            example = format_value(machine, kind, Register(file, 0))
            return f"an aligned {'pair' if lanes == 2 else 'quad'} such as {example}"
        case ImmediateKind(low, high, scale):
            return f"{f'a multiple of {scale}' if scale > 1 else 'a number'} from {low} to {high}"
        case LabelKind():
            return "a label"
    assert machine.grid and isinstance(kind, SourceKind | ResultKind)
    outputs = machine.grid.outputs if isinstance(kind, SourceKind) else (OWN,)
    parts = [format_value(machine, kind, output) for output in outputs]
    parts += [describe(machine, RegisterKind(kind.file))] if kind.file else []
    parts += [describe(machine, kind.immediate)] if isinstance(kind, SourceKind) and kind.immediate else []
    return ", ".join(parts)


class SyntaxMatcher:
    def __init__(self, machine: Machine, symbols: Mapping[str, int]) -> None:
        self.machine = machine
        self.symbols = symbols
        self.tries = _tries(machine)
        self.registers = register_names(machine)
        self.spellings: dict[OperandKind, dict[str, Value]] = {}
        self.found: list[tuple[int, int, Instruction, tuple[Value, ...]]] = []
        self.stuck: dict[int, list[_Node]] = {}  # where the search stood at each token

    @property
    def sticky_guards(self) -> list[str]:
        return [prefix for prefix in self.tries if prefix]

    def operation(self, line: LineScanner, guard: str, pe: PE | None) -> Operation:
        """Ranges are left to the validator, which knows the rule to quote."""
        start, self.found, self.stuck = line.at, [], {}
        self._search(line, self.tries[guard], start, ())
        farthest = max(self.stuck)
        matches = [
            match[1:] for match in sorted(self.found, key=lambda match: match[:2]) if match[0] == farthest
        ]
        if not matches:
            raise self._error(line, start, farthest, guard)
        line.at = farthest
        operations = [
            Operation(
                i,
                bind(i, dict(zip(SLOT.findall(i.text), values, strict=True))),
                pe,
                span=line.span(start, farthest),
            )
            for _, i, values in matches
        ]
        return next(filter(_fits, operations), operations[-1])

    def _search(self, line: LineScanner, node: _Node, at: int, values: tuple[Value, ...]) -> None:
        self.stuck.setdefault(at, []).append(node)
        self.found += [(at, number, instruction, values) for number, instruction in node.ends]
        word = line.tokens[at].folded
        if word in node.words:
            self._search(line, node.words[word], at + 1, values)
        slots = list(node.slots.items())
        if word == "-" and "+" in node.words:  # `r0-4` for `r0+-4`
            slots += node.words["+"].slots.items()
        for kind, child in slots:
            line.at = at
            if (value := self._value(line, kind)) is not None:
                self._search(line, child, line.at, (*values, value))

    def _value(self, line: LineScanner, kind: OperandKind) -> Value | None:
        if isinstance(kind, LabelKind):
            name = line.match(LABEL)
            return Label(name) if name else None
        if isinstance(kind, RegisterKind) and kind.lanes > 1:
            firsts = range(0, self.machine.registers[kind.file].count - kind.lanes + 1, kind.lanes)
            groups = (Register(kind.file, first) for first in firsts)
            return next((g for g in groups if line.take(format_value(self.machine, kind, g))), None)
        if (named := self._spellings(kind).get(line.next.folded)) is not None:
            line.at += 1
            return named
        limits = kind.immediate if isinstance(kind, SourceKind) else kind
        if not isinstance(limits, ImmediateKind) or (number := line.expression(self.symbols)) is None:
            return None
        return wrap(number) if limits.high < number < 2**32 and limits.low == -(2**31) else number

    def _spellings(self, kind: OperandKind) -> dict[str, Value]:
        if kind not in self.spellings:
            file = kind.file if isinstance(kind, RegisterKind | SourceKind | ResultKind) else None
            values: list[Value] = [register for register in self.registers.values() if register.file == file]
            if isinstance(kind, SourceKind) and self.machine.grid:
                values += [*self.machine.grid.outputs, *[0] * kind.free_zero]
            values += [OWN] * isinstance(kind, ResultKind)
            self.spellings[kind] = {
                format_value(self.machine, kind, value).lower(): value for value in values
            }
        return self.spellings[kind]

    def _error(self, line: LineScanner, start: int, farthest: int, guard: str) -> Diagnostic:
        line.at = start
        mnemonic = line.match(LABEL)
        known = {instruction.mnemonic.lower() for instruction in self.machine.instructions}
        if mnemonic and farthest <= line.at and mnemonic.lower() not in self.registers:
            span = line.span(start, line.at)
            if mnemonic.lower() not in known:
                message = f"{self.machine.name} has no instruction `{mnemonic}`"
                return Diagnostic(message, span, suggestion(mnemonic, sorted(known)))
            if guard and farthest < line.at:
                return Diagnostic(f"`{mnemonic}` cannot stand under `{guard}`", span)
        if farthest == start:
            line.at = start
            return line.expected("an instruction")
        line.at, nodes = farthest, self.stuck[farthest]
        kinds = [kind for node in nodes for kind in node.slots]
        wanted = [describe(self.machine, kind) for kind in kinds] + [f"`{w}`" for n in nodes for w in n.words]
        names = [*self.symbols, *(name for kind in kinds for name in self._spellings(kind))]
        return line.expected(" or ".join(list(dict.fromkeys(wanted))[:6]), suggestion(line.next.text, names))


def register_names(machine: Machine) -> dict[str, Register]:
    """By their spelling in lower case."""
    files = machine.registers.values()
    return {name.lower(): Register(file.name, n) for file in files for n, name in enumerate(file.names)}


def _fits(operation: Operation) -> bool:
    pairs = zip(operation.instruction.operands, operation.values, strict=True)
    pes = operation.instruction.pes
    return (pes is None or operation.pe in pes) and all(
        operand.kind.holds(value)
        for operand, value in pairs
        if isinstance(operand.kind, ImmediateKind) and isinstance(value, int)
    )
