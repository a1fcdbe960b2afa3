"""Runs the selected code in order, to find what the program must do in a scenario."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection, Mapping

from attrs import define, field, frozen

from backend.mir import Access, Block, Body, DecidesIf, If, Loop, MachineFunction, Operation, Temp
from backend.verify.accesses import Accesses, Instance, Region
from backend.verify.accumulators import low_word
from backend.verify.scenarios import Scenario
from backend.verify.semantics import Semantics, SemanticsTable
from backend.verify.terms import Term, Terms, Value
from lang.middle import ir


@define
class Expected:
    """All that can be observed of one run."""

    accesses: Accesses = field(factory=Accesses)
    results: list[Value] = field(factory=list)
    counts: dict[ir.LoopInfo, list[Value]] = field(
        factory=lambda: defaultdict(list)
    )  # each time it is entered
    exits: dict[ir.LoopInfo, set[Value]] = field(factory=lambda: defaultdict(set))  # what its `exit` tests
    going: dict[ir.LoopInfo, set[Value]] = field(factory=lambda: defaultdict(set))  # see `Loop.keep_going`
    # What the branch of each `If` tests, each time that it is reached.
    tests: dict[DecidesIf, deque[Value]] = field(factory=lambda: defaultdict(deque))
    iterations: int = 0  # of all loops together


@frozen
class _Decoded:
    semantics: Semantics
    sources: list[Temp | Term]  # an immediate is a literal, which stands for itself
    targets: list[Temp]


class Reference:
    def __init__(
        self, selected: MachineFunction, inputs: Mapping[Temp, Term], terms: Terms, table: SemanticsTable
    ) -> None:
        self._code, self._terms, self._table = selected, terms, table
        self._decoded: dict[Operation, _Decoded] = {}
        # The code is in SSA form, so no run can see what an earlier one left here.
        self._values: dict[Temp | Term, Value] = dict(inputs.items())

    def run(self, scenario: Scenario) -> Expected:
        expected = Expected()
        self._run_body(self._code.body, scenario, expected)
        expected.results = [low_word(self._values[word]) for word in self._code.results]
        return expected

    def _run_body(self, body: Body, scenario: Scenario, expected: Expected) -> None:
        for part in body:
            if isinstance(part, Block):
                expected.accesses.regions.append(Region(part.memory))
                self._run_block(part, 0, (), expected)
            elif isinstance(part, If):
                self._run_if(part, scenario, expected)
            else:
                self._run_loop(part, scenario, expected)

    def _run_if(self, region: If, scenario: Scenario, expected: Expected) -> None:
        self._run_body((region.test,), scenario, expected)
        expected.tests[region.decision].append(self._condition(region.test.operations[-1]))
        is_skipped = region.decision in scenario.skipped
        if not is_skipped:
            self._run_body(region.body, scenario, expected)
        for merged in region.merged:
            self._values[merged.result] = self._values[merged.before if is_skipped else merged.inside]

    def _run_loop(self, loop: Loop, scenario: Scenario, expected: Expected) -> None:
        values = self._values
        if isinstance(loop.count, Temp):
            expected.counts[loop.info].append(low_word(values[loop.count]))
        dependent: set[Access] = set()
        if loop.innermost:
            expected.accesses.regions.append(Region(loop.block.memory))
            dependent = {edge.sink for edge in loop.block.memory}
        carried = [values[variable.init] for variable in loop.carried]
        for iteration in range(scenario.trips[loop.info].iterations):
            expected.iterations += 1
            values.update(zip((variable.value for variable in loop.carried), carried, strict=True))
            if loop.innermost:
                self._run_block(loop.block, iteration, dependent, expected)
            else:
                self._run_body(loop.body, scenario, expected)
            if loop.exit:
                expected.exits[loop.info].add(self._condition(loop.exit))
            if loop.keep_going:
                expected.going[loop.info].add(values[loop.keep_going])
            carried = [values[variable.next] for variable in loop.carried]
        for variable, value in zip(loop.carried, carried, strict=True):
            if variable.result:
                values[variable.result] = value

    def _run_block(
        self, block: Block, iteration: int, dependent: Collection[Access], expected: Expected
    ) -> None:
        values = self._values
        for operation in block.operations:
            if operation.apart:
                self._run_fused(operation)
                continue
            decoded = self._decoded.get(operation) or self._decode(operation)
            operands = decoded.semantics.narrow([values[source] for source in decoded.sources])
            if access := operation.access:
                # A load that no store of its loop can reach finds the same value whenever it has the same
                # address. A back end may let two such iterations change places, so they share an unknown.
                version = len(expected.accesses.regions), iteration if access in dependent else 0
                semantics = decoded.semantics
                request = tuple([part(operands) for _, part in semantics.request])
                loaded = []
                for lane in range(semantics.loads):
                    name = f"{access.array.name}#{iteration}"
                    loaded.append(self._terms.symbol((access, version, request, lane), name))
                expected.accesses.expect(Instance(operation, access, iteration, request, loaded), semantics)
                operands += loaded
            for target, result in zip(decoded.targets, decoded.semantics.results, strict=True):
                values[target] = result(operands)

    def _run_fused(self, operation: Operation) -> None:
        """The back end may use the operation or its parts. Selection vouches that they are the same."""
        since = self._terms.next_serial
        whole = self._compute(operation)
        for part in operation.apart:
            in_parts = self._compute(part)
        self._values[self._decoded[operation].targets[0]] = self._terms.equate(in_parts, whole, since)

    def _compute(self, operation: Operation) -> Value:
        """Run an operation that has one result and no other effect."""
        decoded = self._decoded.get(operation) or self._decode(operation)
        (result,) = decoded.semantics.results
        operands = decoded.semantics.narrow([self._values[each] for each in decoded.sources])
        value = self._values[decoded.targets[0]] = low_word(result(operands))
        return value

    def _condition(self, branch: Operation) -> Value:
        decoded = self._decoded.get(branch) or self._decode(branch)
        ((_, guard, _),) = decoded.semantics.control
        return guard(decoded.semantics.narrow([self._values[source] for source in decoded.sources]))

    def _decode(self, operation: Operation) -> _Decoded:
        semantics = self._table[operation.instruction]
        sources: list[Temp | Term] = []
        for ref in semantics.reads:
            if ref.name in operation.reads:
                sources.append(operation.reads[ref.name][ref.lane])
            else:
                literal = self._terms.literal(operation.immediates[ref.name])
                self._values[literal] = literal
                sources.append(literal)
        targets = [operation.writes[ref.name][ref.lane] for ref in semantics.targets]
        return self._decoded.setdefault(operation, _Decoded(semantics, sources, targets))
