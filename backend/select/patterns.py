"""A machine's instructions, sorted by what their meanings say that they can compute.

An instruction also stands for whatever it does when one operand is neutral: `mac` with a zero accumulator
multiplies, `add` of zero copies, and an offset of zero is no offset.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain
from typing import TypeVar

from attrs import frozen

from isa import meaning, model
from isa.meaning import Apply, Assign, Branch, Expr, Literal, Ref
from isa.model import ImmediateKind, Instruction, Machine
from lang.middle.algebra import NEUTRAL
from lang.middle.opcodes import OPCODES
from lang.signature import Element

E = TypeVar("E")
Presets = tuple[tuple[str, int], ...]  # operands held at a constant
LATENCY_WEIGHT = 0.05  # of an issue slot, per cycle: enough to settle ties
_RIGHT_NEUTRAL = {**NEUTRAL, "sub": 0, "sadd": 0, "shl": 0}


@frozen
class OperandSlot:
    """What may fill an operand that is read."""

    register_class: str | None
    immediate: ImmediateKind | None = None
    free_zero: bool = False
    lanes: int = 1
    tied: bool = False


@frozen(eq=False)
class InstrPattern:
    instruction: Instruction
    slots: Mapping[str, OperandSlot]  # those that can only be immediates come first
    writes: Mapping[str, str]  # each written operand's register class
    booleans: tuple[str, ...]  # flags that it reads as numbers, so that only 0 or 1 may be put in them
    cost: float  # in issue slots of the most plentiful kind
    one_immediate: bool
    immediate_taken: bool  # by a label


@frozen(eq=False)
class ComputePattern:
    """A guarded assignment is a `select` whose other side is the target itself."""

    form: InstrPattern
    tree: Expr
    target: str
    presets: Presets = ()

    @property
    def into(self) -> str:
        return self.form.writes[self.target]


@frozen
class AccessKind:
    """The kind of a memory access."""

    store: bool
    element: Element
    lanes: int = 1
    guarded: bool = False
    steps: bool = False


@frozen(eq=False)
class MemoryPattern:
    form: InstrPattern
    address: Expr
    data: tuple[Expr, ...]  # for each lane, the value stored or the operand loaded
    guard: Expr | None
    keeps_target: bool  # when a load is off, so that the target must start as zero
    step: Assign | None
    presets: Presets = ()


@frozen(eq=False)
class BranchPattern:
    form: InstrPattern
    guard: Expr | None
    leaves_loop: bool


class Patterns:
    def __init__(self, machine: Machine) -> None:
        self.machine = machine
        self.computations: defaultdict[tuple[str, str], list[ComputePattern]] = defaultdict(list)  # by `key`
        self.transfers: defaultdict[AccessKind, list[MemoryPattern]] = defaultdict(list)
        self.jumps: list[BranchPattern] = []
        self.barrier: Instruction | None = None
        self.flags = {name for name, file in machine.registers.items() if file.bits == 1}
        usable = [instruction for instruction in machine.instructions if self._usable(instruction)]
        slot = min((self._pressure(i) for i in usable if _only(i, Assign) and self._pressure(i)), default=1.0)
        for instruction in usable:
            self._add(self._form(instruction, slot))
        self.data_class = machine.convention.data or self._choose_data_class()
        for alike in self.computations.values():
            alike[:] = _undominated(alike)

    def commonest(self, classes: Iterable[str]) -> str | None:
        """Return the register class that is named most often, leaving out the flags."""
        counts = Counter(name for name in classes if name not in self.flags)
        return counts.most_common(1)[0][0] if counts else None

    def _choose_data_class(self) -> str:
        """Return the class that most integer arithmetic writes, preferring one that memory is loaded into."""
        loaded: set[str] = set()
        for transfer in chain.from_iterable(self.transfers.values()):
            if transfer.form.instruction.loads and isinstance(transfer.data[0], Ref):
                loaded.add(transfer.form.writes[transfer.data[0].name])
        written = []
        for (opcode, _), patterns in self.computations.items():
            if OPCODES[opcode].gives != "f":
                written += [pattern.into for pattern in patterns]
        return (
            self.commonest(file for file in written if file in loaded)
            or self.commonest(written)
            or next(iter(self.machine.registers), "")
        )

    def _usable(self, instruction: Instruction) -> bool:
        """Forwarding and shared registers depend on placement, so only a back end can choose them."""
        files = (getattr(operand.kind, "file", None) for operand in instruction.operands)
        return (
            instruction.pes != frozenset()
            and not any(operand.forwarded for operand in instruction.operands)
            and not any(self.machine.registers[file].per_column for file in files if file)
        )

    def _pressure(self, instruction: Instruction) -> float:
        grid, units = self.machine.grid, self.machine.units
        held = min(sum(1 / units[use.unit] for use in uses) for uses in instruction.reservations)
        if grid and instruction.pes:
            return float(max(held, 1) * (grid.rows * grid.columns / len(instruction.pes)) ** 0.5)
        return held

    def _form(self, instruction: Instruction, slot: float) -> InstrPattern:
        slots = {
            operand.name: self._slot(operand)
            for operand in sorted(instruction.operands, key=lambda o: not isinstance(o.kind, ImmediateKind))
            if (operand.read or operand.conditional) and not isinstance(operand.kind, model.LabelKind)
        }
        writes = {
            o.name: self._class(getattr(o.kind, "file", None)) for o in instruction.operands if o.written
        }
        latency = self.machine.least_latency(instruction)
        delay = LATENCY_WEIGHT * (latency - 1) + instruction.duration - 1
        cost = max(self._pressure(instruction) / slot, 1) + delay + instruction.energy * 1e-5
        taken = any(o.kind == model.LabelKind(takes_immediate=True) for o in instruction.operands)
        conditions = _conditions(instruction)
        booleans = tuple(
            n for n, s in slots.items() if s.register_class in self.flags and n not in conditions
        )
        return InstrPattern(instruction, slots, writes, booleans, cost, self.machine.grid is not None, taken)

    def _slot(self, operand: model.Operand) -> OperandSlot:
        kind = operand.kind
        if isinstance(kind, ImmediateKind):
            return OperandSlot(None, kind)
        if isinstance(kind, model.SourceKind):
            return OperandSlot(self._class(kind.file), kind.immediate, kind.free_zero)
        file = self._class(getattr(kind, "file", None))
        return OperandSlot(file, lanes=getattr(kind, "lanes", 1), tied=operand.written)

    def _class(self, file: str | None) -> str:
        """A mesh operand with no private register still belongs to the one class that a mesh has."""
        return file or next((n for n, found in self.machine.registers.items() if not found.per_column), "")

    def _add(self, form: InstrPattern) -> None:
        instruction = form.instruction
        if assign := _only(instruction, Assign):
            self._add_computation(form, assign)
        elif branch := _only(instruction, Branch):
            self.jumps.append(BranchPattern(form, branch.guard, branch.leaves_loop))
        elif instruction.effects == (meaning.Barrier(),):
            self.barrier = instruction
        elif instruction.loads != instruction.stores:
            self._add_transfer(form)

    def _add_computation(self, form: InstrPattern, assign: Assign) -> None:
        target = assign.target
        if getattr(form.instruction.operand(target.name).kind, "lanes", 1) > 1:
            return
        trees = _reductions(assign.value)
        if assign.guard is not None:
            trees = iter([(Apply("select", (assign.guard, assign.value, target)), ())])
        for tree, presets in trees:
            self.computations[key(tree)].append(ComputePattern(form, tree, target.name, presets))

    def _add_transfer(self, form: InstrPattern) -> None:
        effects = form.instruction.effects
        accesses = [effect for effect in effects if isinstance(effect, meaning.Load | meaning.Store)]
        steps = [effect for effect in effects if isinstance(effect, Assign) and effect.guard is None]
        if len(steps) > 1 or len(accesses) + len(steps) < len(effects):
            return
        first = accesses[0]
        data = tuple(a.target if isinstance(a, meaning.Load) else a.value for a in accesses)
        guarded = first.guard is not None
        keeps = isinstance(first, meaning.Load) and guarded and not first.zero_when_off
        traffic = AccessKind(form.instruction.stores, first.element, len(accesses), guarded, bool(steps))
        self.transfers[traffic] += [
            MemoryPattern(form, address, data, first.guard, keeps, steps[0] if steps else None, presets)
            for address, presets in _reductions(first.address)
        ]


def key(tree: Expr) -> tuple[str, str]:
    """The opcode at the root, and for a `select` the one on its first side. A bare operand is a `copy`."""
    if not isinstance(tree, Apply):
        return "copy", ""
    side = tree.args[1] if tree.opcode == "select" else None
    return tree.opcode, side.opcode if isinstance(side, Apply) else ""


def _undominated(patterns: list[ComputePattern]) -> list[ComputePattern]:
    """Of those that do the same to the same kinds of operand, the cheapest. Fewer patterns match faster."""

    def shape(expr: Expr, pattern: ComputePattern, names: dict[str, int]) -> object:
        if isinstance(expr, Apply):
            return expr.opcode, *(shape(arg, pattern, names) for arg in expr.args)
        if isinstance(expr, Ref):
            return names.setdefault(expr.name, len(names)), pattern.form.slots.get(expr.name), expr.lane
        return expr

    best: dict[object, ComputePattern] = {}
    for pattern in sorted(patterns, key=lambda pattern: (len(pattern.presets), pattern.form.cost)):
        alike = pattern.into, shape(pattern.tree, pattern, {})
        best.setdefault((alike, pattern) if alike in best and best[alike].presets else alike, pattern)
    return list(best.values())


def _only(instruction: Instruction, kind: type[E]) -> E | None:
    effects = instruction.effects
    return effects[0] if len(effects) == 1 and isinstance(effects[0], kind) else None


def _conditions(instruction: Instruction) -> frozenset[str]:
    """The operands of which it asks only whether they are zero."""
    tested: Counter[Expr] = Counter()
    read: Counter[Ref] = Counter()
    for effect in instruction.effects:
        roots = [*meaning.inputs(effect), *([effect.guard] if effect.guard else [])]
        read.update(meaning.refs(*roots))
        tested.update(roots[len(meaning.inputs(effect)) :])
        for part in (part for root in roots for part in meaning.subexpressions(root)):
            if isinstance(part, Apply) and (
                part.opcode == "select" or (part.opcode in ("eq", "ne") and part.args[1] == Literal(0))
            ):
                tested[part.args[0]] += 1
    return frozenset(ref.name for ref, count in read.items() if tested[ref] == count)


def _reductions(tree: Expr, presets: Presets = ()) -> Iterator[tuple[Expr, Presets]]:
    """The tree, and what is left of it as operands at its root are made neutral."""
    yield tree, presets
    if not isinstance(tree, Apply) or tree.opcode not in _RIGHT_NEUTRAL:
        return
    for rest, neutral in (tree.args, tree.args[::-1])[: 1 + OPCODES[tree.opcode].commutative]:
        if isinstance(neutral, Ref) and neutral not in meaning.refs(rest) and not isinstance(rest, Literal):
            yield from _reductions(rest, (*presets, (neutral.name, _RIGHT_NEUTRAL[tree.opcode])))
