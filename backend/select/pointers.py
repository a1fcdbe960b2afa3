"""Decides which pointers walk an innermost loop's arrays, and which access steps each.

This is the strength reduction of addresses (Allen, Cocke and Kennedy 1981). Accesses that move together share
a pointer if registers are short, and a pointer steps by a post-increment wherever the machine has one.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from fractions import Fraction
from itertools import chain

from attrs import evolve, frozen

from backend.select.instr_info import ANY_STRIDE, InstrInfo
from backend.select.wide_accesses import WideAccess
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.ir import Array, Const, Loop

# The share of a register file that pointers may take. The rest is left for the loop's other values.
SHARE_OF_DATA_REGISTERS = Fraction(1, 3)
SHARE_OF_ADDRESS_REGISTERS = Fraction(3, 4)
SHARE_OF_PE_REGISTERS = Fraction(1, 2)


@frozen(eq=False)
class Pointer:
    """An address that moves with a loop. It aims at its last access, and the others lie at fixed offsets."""

    accesses: tuple[WideAccess, ...]  # in program order
    start: Polynomial  # in bytes from the start of the array
    stride: Polynomial
    post_increment: bool = False  # its last access steps it, rather than an addition

    def offset(self, access: WideAccess) -> int:
        return access.position.offset - self.accesses[-1].position.offset


def choose_pointers(
    accesses: Sequence[WideAccess], loop: Loop, affine: AffineAnalysis, instr_info: InstrInfo
) -> list[Pointer]:
    """Return pointers for those accesses that move by the same amount in every iteration."""
    strides: dict[WideAccess, Polynomial] = {}
    for access in accesses:
        linear = affine.linear(access.position, loop)
        if linear and linear[1].terms:
            strides[access] = linear[1]

    def group(among: Iterable[WideAccess], key: Callable[[WideAccess], Hashable]) -> list[Pointer]:
        """Give one pointer to accesses that lie at constant offsets from each other and have one key."""
        groups: defaultdict[Hashable, list[WideAccess]] = defaultdict(list)
        for access in among:
            groups[access.array, access.position.symbolic, key(access)].append(access)
        pointers = []
        for members in groups.values():
            start, _ = members[-1].position.split(loop.index)
            pointers.append(Pointer(tuple(members), start, strides[members[-1]]))
        return pointers

    shared = group(strides, lambda _: None)
    if instr_info.machine.grid:
        steppable = [pointer for pointer in shared if _can_step_all(pointer, instr_info)]
        affordable = _affordable_on_mesh(steppable, instr_info)
        private = group(chain.from_iterable(p.accesses for p in affordable), lambda access: access)
        stepped = [evolve(pointer, post_increment=True) for pointer in private]
        return stepped + [pointer for pointer in shared if pointer not in affordable]

    # Accesses that share a pointer must fall within one II, which would tie a store to its loads.
    separate = group(strides, lambda access: access.kind.store)
    if not all(_offsets_fit(pointer, instr_info) for pointer in separate):
        separate = group(strides, lambda access: access)
    chosen = separate if len(separate) <= _pointer_budget(instr_info) else shared
    return _assign_post_increments(chosen, instr_info)


def _offsets_fit(pointer: Pointer, instr_info: InstrInfo) -> bool:
    return all(instr_info.cheapest_access(access.kind, pointer.offset(access)) for access in pointer.accesses)


def _pointer_budget(instr_info: InstrInfo) -> int:
    count = instr_info.machine.registers[instr_info.address_class].count
    if instr_info.address_class == instr_info.data_class:
        return int(count * SHARE_OF_DATA_REGISTERS)
    return int(count * SHARE_OF_ADDRESS_REGISTERS)


def _assign_post_increments(pointers: Iterable[Pointer], instr_info: InstrInfo) -> list[Pointer]:
    """Use a post-increment wherever there is one, for as long as the registers that hold strides last."""
    strides_in: defaultdict[str, set[Polynomial]] = defaultdict(set)
    assigned = []
    for pointer in pointers:
        file = _stride_class(pointer.accesses[-1], pointer.stride, instr_info)
        if file and len(strides_in[file] | {pointer.stride}) > instr_info.machine.registers[file].count:
            file = None
        if file:
            strides_in[file].add(pointer.stride)
        assigned.append(evolve(pointer, post_increment=file is not None))
    return assigned


def _stride_class(access: WideAccess, stride: Polynomial, instr_info: InstrInfo) -> str | None:
    """Return the class in which a post-increment needs its stride: "" for none, None if there is no way."""
    if access.anchor.guard and not access.kind.guarded:
        return None  # its address is a choice between the pointer and a dummy slot
    operand = ANY_STRIDE if stride.constant is None else Const(stride.constant)
    match = instr_info.cheapest_access(evolve(access.kind, post_increment=True), stride=operand)
    if match is None:
        return None
    for name, operands in match.registers.items():
        if operands == (operand,):
            return match.class_of(name)
    return ""


def _can_step_all(pointer: Pointer, instr_info: InstrInfo) -> bool:
    return all(_stride_class(access, pointer.stride, instr_info) is not None for access in pointer.accesses)


def _affordable_on_mesh(candidates: list[Pointer], instr_info: InstrInfo) -> list[Pointer]:
    """Return the shared pointers whose accesses can each have one of their own, in the PEs that reach memory.

    A pointer that steps stays in one PE, so sharing one means computing it and routing it like any value.
    """
    if not candidates:
        return []
    machine = instr_info.machine
    per_pe = int(machine.registers[instr_info.address_class].count * SHARE_OF_PE_REGISTERS)
    free = per_pe * sum(len(bank.pes) for bank in machine.memory.banks)
    per_bank = per_pe * max((len(bank.pes) for bank in machine.memory.banks), default=0)
    used: Counter[Array] = Counter()
    affordable = []
    for pointer in sorted(candidates, key=lambda pointer: len(pointer.accesses)):
        array = pointer.accesses[0].array
        needed = len(pointer.accesses)
        if pointer.stride.constant is None:
            needed *= 2  # each also keeps the stride in a register
        overfills_bank = array.role.writable and used[array] + needed > per_bank  # it has only one bank
        if needed <= free and not overfills_bank:
            free -= needed
            used[array] += needed
            affordable.append(pointer)
    return affordable
