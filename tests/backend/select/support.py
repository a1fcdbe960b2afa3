"""Runs selected code one operation at a time, by the instructions' meanings, with no back end involved."""

import math
from functools import cache

from attrs import evolve

from backend import mir
from backend.select import select_instructions
from backend.select.matching import bits
from isa import meaning
from isa.load import load_machine
from lang.check import check
from lang.files import source_of
from lang.middle import ir
from lang.middle.lower import lower
from lang.middle.opcodes import OPCODES, bits_float, evaluate
from lang.middle.optimise import optimise
from lang.signature import Element, Role

machine_named = cache(load_machine)


def opcodes_of(instruction):
    roots = [
        expr
        for effect in instruction.effects
        if isinstance(effect, meaning.Assign) and not (instruction.loads or instruction.stores)
        for expr in meaning.inputs(effect)
    ]
    parts = (part for root in roots for part in meaning.subexpressions(root))
    return {part.opcode for part in parts if isinstance(part, meaning.Apply)}


def keeping(machine, wanted):
    return evolve(machine, instructions=tuple(filter(wanted, machine.instructions)))


@cache
def with_only(name, opcodes):
    return keeping(machine_named(name), lambda instruction: opcodes_of(instruction) <= set(opcodes.split()))


def selected(text, machine):
    return select_instructions(optimise(lower(check(source_of("test.k", text)))), machine)


def inner_mnemonics(found):
    (loop, *_) = (loop for loop in mir.loops(found.body) if loop.innermost)
    return [operation.instruction.mnemonic for operation in loop.block.operations]


class Run:
    """Memory has a cell for each element and nothing between, so a stray address is a `KeyError`."""

    def __init__(self, found, machine, inputs):
        self.machine, self.memory, self.temps, cells = machine, {}, {}, {}
        for number, array in enumerate(found.arrays, 1):
            base, stride = found.fixed.get(array, number << 20), machine.memory.stride(array.element)
            data = (
                [0] * math.prod(array.shape) if array.role is Role.LOCAL else array.data or inputs[array.name]
            )
            cells[array] = range(base, base + stride * len(data), stride)
            self.memory.update(zip(cells[array], map(bits, data), strict=True))
        for temp, given in found.inputs.items():
            what = given.what
            held = cells[what].start if isinstance(what, ir.Array) else inputs.get(what, what)
            self.temps[temp] = bits(held)
        self.body(found.body)
        written = (array for array in found.arrays if array.role in (Role.OUT, Role.INOUT))
        self.outputs = {a.name: [self.typed(self.memory[at], a.element) for at in cells[a]] for a in written}
        if found.results:
            self.outputs["return"] = self.typed(self.temps[found.results[0]], found.signature.returns)

    def typed(self, word, element):
        if element is Element.F32:
            return bits_float(word)
        return (
            word
            if element is Element.I32 or self.machine.memory.words_only
            else evaluate(element.value, word)
        )

    def body(self, body):
        """Returns whether a branch was taken."""
        taken = False
        for part in body:
            if isinstance(part, mir.Block):
                taken = sum(map(self.operation, part.operations))
                continue
            if isinstance(part, mir.If):
                enters = bool(self.body((part.test,))) == part.decision.enters
                if enters:
                    self.body(part.body)
                for merged in part.merged:
                    self.temps[merged.result] = self.temps[merged.inside if enters else merged.before]
                continue
            values = [self.temps[carried.init] for carried in part.carried]
            for _ in range(self.temps.get(part.count, part.count)):
                self.temps.update(zip((carried.value for carried in part.carried), values, strict=True))
                left = self.body(part.body)
                values = [self.temps[carried.next] for carried in part.carried]
                if left:
                    break
            self.temps.update(zip((carried.result for carried in part.carried), values, strict=True))
        return taken

    def operation(self, operation):
        held = {meaning.Ref(name): bits(number) for name, number in operation.immediates.items()}
        for name, temps in operation.reads.items():
            self.check_class(operation, name, temps)
            held |= {meaning.Ref(name, lane): self.temps[temp] for lane, temp in enumerate(temps)}
        written, taken = dict(held), False
        for effect in operation.instruction.effects:
            if effect.guard and not value(effect.guard, held):
                if getattr(effect, "zero_when_off", False):
                    written[effect.target] = 0
            elif isinstance(effect, meaning.Assign):
                written[effect.target] = value(effect.value, held)
            elif isinstance(effect, meaning.Load):
                written[effect.target] = self.typed(self.memory[value(effect.address, held)], effect.element)
            elif isinstance(effect, meaning.Store):
                assert value(effect.address, held) in self.memory
                self.memory[value(effect.address, held)] = value(effect.value, held)
            else:
                taken = True
        for name, temps in operation.writes.items():
            self.check_class(operation, name, temps)
            for lane, temp in enumerate(temps):
                word = written[meaning.Ref(name, lane)]
                self.temps[temp] = (
                    int(word != 0) if self.machine.registers[temp.register_class].bits == 1 else word
                )
        return taken

    def check_class(self, operation, name, temps):
        file = operation.instruction.operand(name).kind.file
        assert all(file in (None, temp.register_class) for temp in temps)


def value(expr, held):
    if isinstance(expr, meaning.Ref):
        return held[expr]
    if isinstance(expr, meaning.Literal):
        return bits(expr.value)
    words = zip(OPCODES[expr.opcode].takes, (value(arg, held) for arg in expr.args), strict=True)
    return bits(evaluate(expr.opcode, *(bits_float(word) if kind == "f" else word for kind, word in words)))
