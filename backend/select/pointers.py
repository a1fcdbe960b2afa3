"""Strength reduction: decides which pointers walk an innermost loop's arrays, and which access steps each."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

from attrs import evolve, frozen

from backend.select.instr_info import InstrInfo
from backend.select.wide_accesses import WideAccess
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.ir import Const, Loop, Value


@frozen(eq=False)
class Pointer:
    """It aims at its last burst, and the others lie at constant offsets from that."""

    bursts: tuple[WideAccess, ...]  # in program order
    start: Polynomial  # in bytes from the start of the array
    stride: Polynomial
    stepped: bool = False  # by its last burst's post-increment, rather than by an addition

    def offset(self, burst: WideAccess) -> int:
        return burst.position.offset - self.bursts[-1].position.offset


def pointers(
    found: Sequence[WideAccess], loop: Loop, affine: AffineAnalysis, instr_info: InstrInfo
) -> list[Pointer]:
    """Pointers for the bursts that move by the same amount in every iteration."""
    strides = {b: linear[1] for b in found if (linear := affine.linear(b.position, loop)) and linear[1].terms}

    def grouped(among: Iterable[WideAccess], key: Callable[[WideAccess], Hashable]) -> list[Pointer]:
        groups: defaultdict[Hashable, list[WideAccess]] = defaultdict(list)
        for burst in among:
            groups[burst.array, burst.position.symbolic, key(burst)].append(burst)
        return [
            Pointer(tuple(g), g[-1].position.split(loop.index)[0], strides[g[-1]]) for g in groups.values()
        ]

    shared = grouped(strides, lambda _: None)
    if instr_info.machine.grid:
        private = _affordable_on_mesh([p for p in shared if _can_step_all(p, instr_info)], instr_info)
        own = grouped((burst for pointer in private for burst in pointer.bursts), lambda burst: burst)
        return [*(evolve(p, stepped=True) for p in own), *(p for p in shared if p not in private)]
    # Accesses that share a pointer must fall within one II, which would tie a store to its loads.
    apart = grouped(strides, lambda burst: burst.traffic.store)
    if not all(instr_info.access(b.traffic, p.offset(b)) for p in apart for b in p.bursts):
        apart = grouped(strides, lambda burst: burst)
    return _stepping(apart if len(apart) <= _pointer_registers(instr_info) else shared, instr_info)


def _pointer_registers(instr_info: InstrInfo) -> int:
    file = instr_info.machine.registers[instr_info.address_class]
    return file.count // 3 if instr_info.address_class == instr_info.data_class else file.count * 3 // 4


def _stepping(chosen: Iterable[Pointer], instr_info: InstrInfo) -> list[Pointer]:
    """Post-increment wherever it can be had, while the registers that hold strides last."""
    held: defaultdict[str, set[Polynomial]] = defaultdict(set)
    decided = []
    for pointer in chosen:
        file = _stride_class(pointer.bursts[-1], pointer.stride, instr_info)
        if file and len(held[file] | {pointer.stride}) > instr_info.machine.registers[file].count:
            file = None
        if file:
            held[file].add(pointer.stride)
        decided.append(evolve(pointer, stepped=file is not None))
    return decided


def _stride_class(burst: WideAccess, stride: Polynomial, instr_info: InstrInfo) -> str | None:
    """The register class that a post-increment needs its stride in: "" for none, None if there is no way."""
    step = Value() if stride.constant is None else Const(stride.constant)
    match = instr_info.access(evolve(burst.traffic, steps=True), stride=step)
    if match is None or (burst.anchor.guard and not burst.traffic.guarded):
        return None
    holders = (name for name, operands in match.registers.items() if operands == (step,))
    return next((match.form.slots[name].register_class for name in holders), "")


def _can_step_all(pointer: Pointer, instr_info: InstrInfo) -> bool:
    return all(_stride_class(burst, pointer.stride, instr_info) is not None for burst in pointer.bursts)


def _affordable_on_mesh(candidates: list[Pointer], instr_info: InstrInfo) -> list[Pointer]:
    """Those whose bursts can each have a pointer of their own, in half the registers that reach memory.

    A pointer that steps stays in one PE, so sharing one means computing it and routing it like any value.
    """
    machine = instr_info.machine
    share = machine.registers[instr_info.address_class].count // 2 if candidates else 0
    left = share * sum(len(bank.pes) for bank in machine.memory.banks)
    in_one_bank = share * max((len(bank.pes) for bank in machine.memory.banks), default=0)
    used: Counter[object] = Counter()
    affordable = []
    for pointer in sorted(candidates, key=lambda pointer: len(pointer.bursts)):
        array, need = pointer.bursts[0].array, len(pointer.bursts) * (1 + (pointer.stride.constant is None))
        if need <= left and not (array.role.writable and used[array] + need > in_one_bank):
            left -= need
            used[array] += need
            affordable.append(pointer)
    return affordable
