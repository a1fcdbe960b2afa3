"""Runs vector and matrix instructions, and keeps their time.

Each takes effect when it issues, so results never depend on timing. The core stalls until the instruction's
unit is free and every earlier one that it depends on, through memory, has finished. The unit is then busy for
the instruction's work over its rate, and the results are ready one latency after that.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import partial, reduce
from operator import mul
from typing import Any, NamedTuple

from asm.host import READ_ONLY, UNDEFINED, WRITABLE
from asm.program import Program
from asm.simulator.memory import BankImage, MachineFault
from asm.simulator.sequencer import ELAPSED, ENERGY, FROZEN
from isa.meaning import Apply, Expr, Extent, Literal, Ref, VectorOp, inputs, refs
from isa.model import Instruction
from lang.limits import MAX_ELEMENTS
from lang.middle.opcodes import OPCODES, bits_float, evaluate, float_bits, round_f32, wrap


class _Stretch(NamedTuple):
    """From the first address that an extent touches to just past the last."""

    space: str
    start: int
    end: int


class _Claim(NamedTuple):
    stretch: _Stretch
    writes: bool
    until: int


class _Started(NamedTuple):
    instruction: Instruction
    effect: VectorOp
    operands: Mapping[str, int]
    elements: list[int]
    busy: int


class VectorUnits:
    """Methods take `step`, the number of bundles that the core has run."""

    def __init__(self, program: Program, state: list[Any], bank: BankImage) -> None:
        self.program, self.state, self.bank = program, state, bank
        machine = program.machine
        self.pads: dict[str, list[Any]] = {
            name: [None] * words for name, words in machine.scratchpads.items()
        }
        self.free = {unit: [0] * count for unit, count in machine.units.items()}
        self.claims: list[_Claim] = []

    def start(self, step: int, bundle: int, position: int, values: Sequence[int]) -> _Started:
        """Waits until the operation can issue, and does its reading. `values` are its effect's inputs."""
        instruction = self.program.bundles[bundle].operations[position].instruction
        effect = next(effect for effect in instruction.effects if isinstance(effect, VectorOp))
        operands = dict(zip(dict.fromkeys(ref.name for ref in refs(*inputs(effect))), values, strict=True))
        sources = [self._read(source, operands) for source in effect.sources]
        self._check(effect.target, operands, writes=True)
        for extent in (effect.target, *effect.sources):
            self._wait_for(step, _stretch(extent, operands), extent is effect.target)
        self._stall(step, min(self.free[instruction.busy_unit]))
        busy = instruction.busy_cycles(operands)
        return _Started(instruction, effect, operands, _computed(effect, sources, operands), busy)

    def finish(self, step: int, started: _Started) -> None:
        instruction, effect, operands, elements, busy = started
        now, free = self._now(step), self.free[instruction.busy_unit]
        free[free.index(min(free))] = now + busy
        self.claims[:] = [claim for claim in self.claims if claim.until > now]
        self.claims += [_Claim(_stretch(source, operands), False, now + busy) for source in effect.sources]
        self.claims.append(_Claim(_stretch(effect.target, operands), True, now + busy + instruction.latency))
        self.state[ENERGY] += instruction.energy * (busy - 1)
        self._write(effect.target, operands, elements)

    def before_access(self, step: int, address: int, size: int, writes: bool) -> None:
        """For a scalar load or store."""
        self._wait_for(step, _Stretch("", address, address + size), writes)

    def before_halt(self, step: int) -> None:
        self._stall(step, max((claim.until - 1 for claim in self.claims), default=0))

    def _now(self, step: int) -> int:
        return int(step + self.state[ELAPSED] + self.state[FROZEN])

    def _stall(self, step: int, until: int) -> None:
        self.state[FROZEN] += max(0, until - self._now(step))

    def _wait_for(self, step: int, own: _Stretch, writes: bool) -> None:
        for other, wrote, until in self.claims:
            if (
                (writes or wrote)
                and other.space == own.space
                and max(own.start, other.start) < min(own.end, other.end)
            ):
                self._stall(step, until)

    def _check(self, extent: Extent, operands: Mapping[str, int], writes: bool) -> None:
        if any(operands[size] < 0 for size in extent.sizes):
            raise MachineFault(f"this has a size of {min(operands[size] for size in extent.sizes)}")
        if (count := math.prod(operands[size] for size in extent.sizes)) > MAX_ELEMENTS:
            raise MachineFault(f"this takes {count:,} elements, and the limit is {MAX_ELEMENTS:,}")
        space, start, end = _stretch(extent, operands)
        if space and start < end and not 0 <= start <= end <= len(self.pads[space]):
            raise MachineFault(
                f"this reaches words {start} to {end - 1} of `{space}`, which has {len(self.pads[space])}"
            )
        allowed = (UNDEFINED, WRITABLE) if writes else (READ_ONLY, WRITABLE)
        for first, last in () if space else _rows(extent, operands):
            states = self.bank.states[first:last] if first >= 0 else b""
            if first % extent.unit or sum(map(states.count, allowed)) < last - first:
                bad = next((k for k, state in enumerate(states) if state not in allowed), len(states))
                address = first if first % extent.unit else first + bad // extent.unit * extent.unit
                self.bank.refuse("stores" if writes else "loads", address, extent.unit, extent.unit)

    def _read(self, extent: Extent, operands: Mapping[str, int]) -> list[Any]:
        self._check(extent, operands, writes=False)
        elements: list[Any] = []
        for first, last in _rows(extent, operands):
            if extent.space:
                elements += self.pads[extent.space][first:last]
            else:
                elements += self.bank.read(first, extent.element, (last - first) // extent.unit)
        if extent.space and None in elements:
            raise MachineFault(
                f"this reads words of `{extent.space}` from {operands[extent.address]} that have no value yet"
            )
        return elements

    def _write(self, extent: Extent, operands: Mapping[str, int], elements: list[int]) -> None:
        taken = 0
        for first, last in _rows(extent, operands):
            row = elements[taken : (taken := taken + (last - first) // extent.unit)]
            if extent.space:
                self.pads[extent.space][first:last] = row
            else:
                kept = extent.element.value if extent.unit < 4 else "copy"
                self.bank.fill(first, extent.element, [evaluate(kept, element) for element in row])


def _rows(extent: Extent, operands: Mapping[str, int]) -> list[tuple[int, int]]:
    start, (rows, width, pitch) = operands[extent.address], extent.measures(operands)
    return [(start + row * pitch, start + row * pitch + width) for row in range(rows)]


def _stretch(extent: Extent, operands: Mapping[str, int]) -> _Stretch:
    start, (rows, width, pitch) = operands[extent.address], extent.measures(operands)
    last = start + (rows - 1) * pitch
    return _Stretch(extent.space, min(start, last), max(start, last) + width) if rows else _Stretch("", 0, 0)


def _computed(effect: VectorOp, sources: list[list[int]], operands: Mapping[str, int]) -> list[int]:
    """The target's elements, as bits."""
    count = math.prod(operands[size] for size in effect.target.sizes)
    if not isinstance(effect.value, str):
        columns = {source.address: data for source, data in zip(effect.sources, sources, strict=True)}
        return _mapped(effect.value, columns, operands, count)
    args = [list(map(bits_float, source)) for source in sources] if effect.floating else sources
    elements = _combined(effect.value, args[0], args[-1], count, effect.floating)
    return list(map(float_bits if effect.floating else wrap, elements))


def _mapped(
    expr: Expr, columns: Mapping[str, list[int]], operands: Mapping[str, int], count: int
) -> list[Any]:
    if isinstance(expr, Ref):
        return columns[expr.name] if expr.name in columns else [operands[expr.name]] * count
    if isinstance(expr, Literal):
        return [float_bits(expr.value) if isinstance(expr.value, float) else expr.value] * count
    if not isinstance(expr, Apply):
        raise MachineFault("a vector instruction cannot ask for the core's number")
    opcode, args = OPCODES[expr.opcode], [_mapped(arg, columns, operands, count) for arg in expr.args]
    typed = (
        map(bits_float, arg) if letter == "f" else arg for arg, letter in zip(args, opcode.takes, strict=True)
    )
    results = map(partial(evaluate, expr.opcode), *typed)
    return list(map(float_bits, results) if opcode.gives == "f" else results)


def _combined(name: str, first: Sequence[Any], last: Sequence[Any], count: int, floating: bool) -> list[Any]:
    def total(terms: Any) -> Any:
        return reduce(lambda a, b: round_f32(a + round_f32(b)), terms, 0.0) if floating else sum(terms)

    match name:
        case "VSUM":
            return [total(first)]
        case "VMAX":
            return [reduce(lambda a, b: a if a > b else b, first) if first else 0]
        case "OP":
            return [round_f32(a * b) if floating else a * b for a in first for b in last]
        case "VMM":
            return [total(map(mul, first, last[column::count])) for column in range(count)]
    return [total(map(mul, first[row * len(last) : (row + 1) * len(last)], last)) for row in range(count)]
