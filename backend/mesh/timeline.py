"""One stretch of straight-line code as it is being laid out: who runs what, and when.

Each PE's operations are only ever added at its end, and never overlap. Private registers therefore need no
timing of their own. What is left is kept here: when each PE is free, how long a value stays in an output
register, the banks' ports, and the order of accesses.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence

from attrs import define, evolve, field

from asm import program
from backend.code import Operation, Temp
from backend.mesh.hardware import Hardware, cycles_of
from isa.model import Instruction, Label, LabelKind, Value

FOREVER = 1 << 30


@define(eq=False)
class Issue:
    """An operation with its PE, its cycle and its operands settled."""

    operation: Operation
    pe: int
    time: int
    values: dict[str, Value]
    sources: tuple[int, ...] = ()  # the PEs whose output registers it reads
    stage: int | None = None
    note: str = ""
    label: str = ""  # for an instruction that names one

    @property
    def finish(self) -> int:
        return self.time + cycles_of(self.operation.instruction)

    def assembled(self, hardware: Hardware) -> program.Operation:
        operation, instruction = self.operation, self.operation.instruction
        labels = {o.name: Label(self.label) for o in instruction.operands if isinstance(o.kind, LabelKind)}
        values = program.bind(instruction, {**labels, **operation.immediates, **self.values})
        line = operation.span.line if operation.span else None
        return program.Operation(instruction, values, hardware.position(self.pe), self.stage, line, self.note)


@define(eq=False)
class Window:
    """The cycles in which a value can be read from a PE's output register, both included."""

    pe: int
    opens: int
    closes: int = FOREVER


@define
class Timeline:
    hardware: Hardware
    issues: list[Issue] = field(factory=list)
    end: int = 0  # when everything so far has finished
    free: list[int] = field()  # by PE, the first cycle in which it may issue
    windows: dict[Temp, list[Window]] = field(factory=dict)
    _open: dict[int, Window] = field(factory=dict)
    _ports: Counter[tuple[int | None, bool, int]] = field(factory=Counter)
    _loaded: dict[Hashable, int] = field(factory=dict)
    _stored: dict[Hashable, int] = field(factory=dict)

    @free.default
    def _all_free(self) -> list[int]:
        return [0] * self.hardware.fabric.size

    def add(self, issue: Issue, result: Temp | None = None) -> None:
        instruction = issue.operation.instruction
        self.issues.append(issue)
        self.free[issue.pe] = max(self.free[issue.pe], issue.finish)
        self.end = max(self.end, issue.finish)
        for source in issue.sources:
            self.free[source] = max(self.free[source], issue.time)
        if window := self._open.pop(issue.pe, None):
            window.closes = issue.time
        if result:
            self._open[issue.pe] = Window(issue.pe, issue.finish)
            self.windows.setdefault(result, []).append(self._open[issue.pe])
        if instruction.loads or instruction.stores:
            self._ports[self.hardware.fabric.bank_of[issue.pe], instruction.stores, issue.time] += 1

    def first_port(self, instruction: Instruction, pe: int, time: int) -> int:
        """The first cycle from `time` on in which the PE's bank can serve the instruction."""
        fabric = self.hardware.fabric
        ports = fabric.bank_writes if instruction.stores else fabric.bank_reads if instruction.loads else None
        while ports and self._ports[fabric.bank_of[pe], instruction.stores, time] >= ports:
            time += 1
        return time

    def touch(self, what: Hashable, store: bool, time: int) -> None:
        """Note an access to some memory: an array, a spilled word, or what one `Access` reaches."""
        times = self._stored if store else self._loaded
        times[what] = max(times.get(what, time), time)

    def after(self, what: Hashable, store: bool) -> int:
        """The first cycle in which a load or a store is ordered after the accesses noted for `what`."""
        loaded = self._loaded.get(what, -1) + self.hardware.machine.memory.shared_bus if store else 0
        return max(0, loaded, self._stored.get(what, -1) + 1)

    def slide_in(self, issues: Sequence[Issue], length: int, wait: bool = True) -> int:
        """Add code whose own timing is fixed, as early as it fits, and give the cycle in which it ends.

        With `wait`, its cycle `length` comes no sooner than the end of what is already here.
        """
        accesses = [(issue, issue.operation.access) for issue in issues if issue.operation.access]
        shift = max(
            [
                self.end - length if wait else -length,
                *(self.free[issue.pe] - issue.time for issue in issues),
                *(self.after((access.array, "any"), access.store) - issue.time for issue, access in accesses),
            ]
        )
        while not self._has_ports([issue for issue, _ in accesses], shift):
            shift += 1
        self.fix(issues, shift)
        return shift + length

    def fix(self, issues: Sequence[Issue], shift: int = 0) -> None:
        """Add code whose own timing is fixed. Whatever follows it waits for its accesses, array by array."""
        for issue in issues:
            time = issue.time + shift
            self.add(evolve(issue, time=time))
            if access := issue.operation.access:
                self.touch(access.array, access.store, time)
                self.touch((access.array, "any"), access.store, time)

    def _has_ports(self, accesses: Sequence[Issue], shift: int) -> bool:
        fabric = self.hardware.fabric
        wanted = Counter(
            (fabric.bank_of[issue.pe], issue.operation.instruction.stores, issue.time + shift)
            for issue in accesses
        )
        return all(
            self._ports[bank, store, time] + count
            <= ((fabric.bank_writes if store else fabric.bank_reads) or FOREVER)
            for (bank, store, time), count in wanted.items()
        )
