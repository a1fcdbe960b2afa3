"""Selection for the few operations that a back end adds itself: counts, branches, moves and spills."""

from __future__ import annotations

from collections.abc import Callable

from attrs import evolve

from backend.mir import Operation, Temp
from backend.select.addressing import MemOp
from backend.select.costs import CostLabeller
from backend.select.cover import InsertionPoint, InstrSelector
from backend.select.instr_info import InstrInfo, instr_info_of
from backend.select.legalise import Legaliser
from backend.select.multiple_results import explain_missing_branch
from backend.select.patterns import AccessKind
from backend.select.remember import remembered
from isa.model import Machine
from lang.diagnostics import Diagnostic
from lang.middle.algebra import ZERO
from lang.middle.analysis.dependence import MemoryAccess
from lang.middle.analysis.ranges import BOOLEAN
from lang.middle.ir import Array, Const, Load, Loop, Op, Operand, Place, Store, Value
from lang.signature import Element, Role

Source = Temp | int
Computed = tuple[list[Operation], Temp]
PIECE_BITS = 7  # of a constant too wide for any immediate; what an 8-bit signed field is sure to hold


class InstrBuilder:
    """Every result is a new temporary, by default of the class that arithmetic is done in."""

    def __init__(self, machine: Machine) -> None:
        self.instr_info = instr_info_of(machine)
        self.data_class = self.instr_info.data_class
        self.address_class = self.instr_info.address_class

    @remembered
    def compute(self, opcode: str, *args: Source, into: str | None = None) -> Computed:
        snippet = _Snippet(self.instr_info)
        return snippet.giving(snippet.op(opcode, *map(snippet.operand, args)), into)

    @remembered
    def move(self, source: Source, into: str | None = None) -> Computed:
        snippet = _Snippet(self.instr_info)
        return snippet.giving(snippet.operand(source), into)

    @remembered
    def load_word(self, base: Temp | None, offset: int, into: str | None = None) -> Computed:
        snippet = _Snippet(self.instr_info)
        snippet.access(load := Load(Value(), snippet.place(base, offset), None, snippet.span))
        return snippet.giving(load.result, into)

    @remembered
    def store_word(self, value: Source, base: Temp | None, offset: int) -> list[Operation]:
        snippet = _Snippet(self.instr_info)
        snippet.access(Store(snippet.operand(value), snippet.place(base, offset), None, snippet.span))
        return snippet.selected([], lambda _cover, _site: None)

    @remembered
    def branch(self, opcode: str, a: Source, b: Source) -> list[Operation]:
        """Ends with a branch that is taken if the comparison holds."""
        for legal in (False, True):  # a machine may branch on a comparison that it cannot compute
            snippet = _Snippet(self.instr_info)
            args = snippet.operand(a), snippet.operand(b)
            if legal:
                condition = snippet.op(opcode, *args)
            else:
                snippet.emit(Op(condition := Value(), opcode, args, snippet.span))
            operations = snippet.branching(condition)
            if operations and operations[-1].instruction.branches:
                return operations
        raise explain_missing_branch(self.instr_info.machine) or self._lacks("conditional branch")

    def jump(self) -> list[Operation]:
        for jump in self.instr_info.jumps:
            if jump.guard is None and not jump.leaves_loop:
                return [Operation(jump.form.instruction, {}, {}, {})]
        return self.branch("eq", 0, 0)

    def _lacks(self, what: str) -> Diagnostic:
        machine = self.instr_info.machine
        return Diagnostic(f"`{machine.name}` has no {what}", machine.span, "add one to the ISA file")


class _Snippet(Legaliser):
    def __init__(self, instr_info: InstrInfo) -> None:
        super().__init__(instr_info.machine.span, instr_info)
        self.given: dict[Temp, Value] = {}
        self.mem_ops: dict[MemoryAccess, MemOp] = {}

    def operand(self, source: Source) -> Operand:
        if isinstance(source, Temp):
            value = self.given.setdefault(source, Value(name=source.name))
            if source.register_class in self.instr_info.flags:
                self.ranges.known[value] = BOOLEAN
            return value
        # Where not even zero can be loaded, the constant's one chance is to fit an immediate.
        if self._loads(source) or source in (0, -1) or not self._loads(0):
            return Const(source)
        high = self.operand(source >> PIECE_BITS)
        if isinstance(high, Const):
            self.emit(Op(held := Value(), "copy", (high,), self.span))
            high = held
        return self.raw("add", self.raw("shl", high, Const(PIECE_BITS)), Const(source % (1 << PIECE_BITS)))

    def _loads(self, number: int) -> bool:
        return bool(self.instr_info.constant(Const(number), self.instr_info.data_class))

    def place(self, base: Temp | None, offset: int) -> Place:
        address = self.op("add", self.operand(base) if base else ZERO, self.operand(offset))
        return Place(Array("", Element.I32, 1, Role.LOCAL, self.span), (address,), ())

    def access(self, node: MemoryAccess) -> None:
        self.emit(node)
        self.mem_ops[node] = MemOp(AccessKind(isinstance(node, Store), Element.I32), (node,))

    def giving(self, result: Operand, into: str | None) -> Computed:
        file = into or self.instr_info.data_class
        results = []

        def close(cover: InstrSelector, site: InsertionPoint) -> None:
            sources = [temp for temp, value in self.given.items() if value is result]
            results.append(Temp(file, sources[0].name) if sources else cover.want(result, file, site))
            for source in sources:
                cover.move(source, results[0], site)

        return self.selected([result], close), results[0]

    def branching(self, condition: Operand) -> list[Operation]:
        return self.selected([condition], lambda cover, site: cover.branch(condition, False, False, site))

    def selected(
        self, outputs: list[Operand], close: Callable[[InstrSelector, InsertionPoint], object]
    ) -> list[Operation]:
        body = self.finish()
        if any(isinstance(node, Loop) for node in body):
            message = f"`{self.instr_info.machine.name}` lacks the instructions to count a loop's iterations"
            raise Diagnostic(message, self.span, "it needs at least a shift and a comparison")
        homes = {value: temp.register_class for temp, value in self.given.items()}
        costs = CostLabeller(self.instr_info, self.ranges, self.mem_ops, homes, body, outputs)
        cover = InstrSelector(costs, {})
        site = cover.closing(None, self.span)
        for temp, value in self.given.items():
            costs.runs[value] = site.run
            cover.adopt(value, temp)
        close(cover, site)
        operations = cover.run(site, list(homes)).operations
        for temp, constant in cover.inputs.items():  # the host supplies the kernel's constants, but not these
            name, file = self.instr_info.machine.name, temp.register_class
            message = f"`{name}` has no instruction to load the constant {constant.what} into `{file}`"
            raise Diagnostic(message, self.span, "add a move of an immediate to the ISA file")
        return [evolve(operation, span=None, access=None) for operation in operations]
