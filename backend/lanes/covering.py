"""Chooses the steps of a whole vectorised body, and the layout in which each of its variables is carried."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from attrs import frozen

from backend.lanes.labelling import Labeller
from backend.lanes.layouts import Layout, dealt
from backend.lanes.loads import LoadForms
from backend.lanes.matching import KEEPS, MODULAR
from backend.lanes.patterns import ELEMENT_BITS, LaneTable
from backend.lanes.region import Region, Stream, blending_load, find_streams, stream_of
from backend.lanes.steps import Form, Register, StepGraph, Variable
from backend.lanes.stores import StoreChooser
from backend.lanes.uniform import Broadcaster
from backend.lanes.windows import Write
from lang.middle import ir
from lang.middle.algebra import ZERO, constant_int
from lang.middle.analysis.affine import Polynomial
from lang.middle.analysis.lanes import NotVectorisable
from lang.middle.analysis.ranges import Range
from lang.middle.ir import Carried, Load, Loop, Node, Op, Operand, Store, Value
from lang.middle.opcodes import OPCODES
from lang.types import I32, I64, Kind, Type

Layouts = Mapping[Carried, Layout]
Registers = Mapping[Carried, Sequence[Register]]


@frozen
class CoveredBody:
    """What a body does, in order. Each item follows the steps up to its serial number."""

    items: tuple[tuple[int, Node | Write | CoveredLoop], ...]  # a node is uniform, and is copied as it is
    end: int
    layouts: Layouts
    nexts: Registers


@frozen
class CoveredLoop:
    """A loop that all the lanes run together."""

    loop: Loop
    inits: Registers  # of its varying variables
    body: CoveredBody


class Coverer:
    """Covers one region. Whatever the machine cannot do in lanes raises `NotVectorisable`."""

    def __init__(self, region: Region, table: LaneTable, ranges: Mapping[Value, Range]) -> None:
        """`ranges` are those of the values that the region itself brings in."""
        self.region, self._analysis = region, region.analysis
        loop, affine = self._analysis.loop, self._analysis.affine
        self.graph = graph = StepGraph(table, affine)
        graph.ranges.known.update(ranges)
        graph.depth = len(affine.nests[loop.index]) - 1
        graph.depths.update({value: graph.depth + (value is region.block) for value in ranges})
        self._streams = find_streams(region)
        self.broadcaster = Broadcaster(graph, region, self._streams)
        self._labeller = Labeller(graph, self.broadcaster, region.lanes, self._analysis.varying)
        self._labeller.usable_bits = self._needed = _usable_bits(
            loop, self._analysis.varying, self._analysis.inductions
        )
        self._stored: dict[Store, Operand] = {}
        self._lane = Value(name="lane")
        graph.ranges.known[self._lane] = Range(0, region.lanes - 1)

    def cover_lanes(self, layouts: Layouts | None, starts_at_zero: bool) -> CoveredBody:
        """Cover the loop's body, with its reductions in these layouts or else in the best."""
        variables = list(self._analysis.reductions)
        if starts_at_zero:
            self._labeller.zeros.update(
                c.value for c, opcode in self._analysis.reductions.items() if opcode == "add"
            )
        return self._cover_body(self._analysis.loop, variables, layouts)

    def cover_in_turn(self) -> tuple[CoveredLoop, Registers]:
        """Cover the loop itself, for one lane. Return it, with the scalar that each variable ends as."""
        covered = self._cover_loop(self._analysis.loop)
        finals = {c: self._require(c.result, dealt(c.value.type, 1, 1)) for c in covered.inits}
        return covered, finals

    # Loops

    def _cover_loop(self, loop: Loop) -> CoveredLoop:
        variables = [c for c in loop.carried if c.value in self._analysis.varying and c.value in self._needed]
        body = self._cover_body(loop, variables, None)
        inits = {carried: self._require(carried.init, body.layouts[carried]) for carried in variables}
        for carried, layout in body.layouts.items():
            self._labeller.define(carried.result, self._placeholders(carried, [layout], is_result=True))
        return CoveredLoop(loop, inits, body)

    def _cover_body(self, loop: Loop, variables: Sequence[Carried], layouts: Layouts | None) -> CoveredBody:
        if layouts is None:
            layouts = self._choose_layouts(loop, variables)
        with self._labeller.inner_body():
            items = self._cover_nodes(loop, {carried: [layouts[carried]] for carried in variables})
            nexts = {
                carried: self._require(self._next(carried, loop), layouts[carried]) for carried in variables
            }
        return CoveredBody(items, self.graph.serial, layouts, nexts)

    def _choose_layouts(self, loop: Loop, variables: Sequence[Carried]) -> Layouts:
        """Offer each variable in every layout for nothing, and see in which its next value is cheapest."""
        offered = {carried: self._possible_layouts(carried, loop) for carried in variables}
        if all(len(layouts) == 1 for layouts in offered.values()):
            return {carried: layouts[0] for carried, layouts in offered.items()}
        with self._labeller.inner_body():
            self._cover_nodes(loop, offered)
            chosen = {}
            for carried, layouts in offered.items():
                forms = self._labeller.forms(carried.next) if self._labeller.is_varying(carried.next) else {}
                chosen[carried] = min(
                    layouts, key=lambda each: forms[each].cost if each in forms else float("inf")
                )
        return chosen

    def _possible_layouts(self, carried: Carried, loop: Loop) -> list[Layout]:
        known, kind, table = self.graph.ranges(carried.value), carried.value.type, self.graph.table
        if kind.is_float:
            raise NotVectorisable("the machine's lanes do not hold `f32`")
        is_reduction = loop is self._analysis.loop and carried in self._analysis.reductions
        elements = [kind] if table.is_wide or kind is I64 else [I32, I64]
        for bits in () if is_reduction else ELEMENT_BITS[:-1]:
            if any(known.within(each.min, each.max) for each in KEEPS.values() if each.bits == bits):
                elements.append(Type(Kind.SIGNED, bits))
        layouts = [layout for element in elements for layout in self._labeller.standard_layouts(element)]
        # Every lane of a reduction ends up in its result, so none may hold junk.
        layouts = [layout for layout in layouts if layout.is_full or not is_reduction]
        if self._labeller.is_varying(carried.init):
            layouts = [layout for layout in layouts if layout in self._labeller.forms(carried.init)]
        if not layouts:
            raise self._missing(carried.init)
        return layouts

    def _next(self, carried: Carried, loop: Loop) -> Operand:
        """Return a variable's next value. In a tail, the lanes beyond its end keep theirs."""
        if self.region.active is None or loop is not self._analysis.loop:
            return carried.next
        raw = self.graph.scratch.raw
        return raw("select", raw("gt", self.region.active, self._lane), carried.next, carried.value)

    def _placeholders(self, carried: Carried, layouts: Sequence[Layout], is_result: bool) -> Iterator[Form]:
        for layout in layouts:
            recipes = (Variable(carried, layout, n, is_result) for n in range(len(layout.rows)))
            yield Form.of(
                layout, [Register(self.graph.step(each, (), 0, self.graph.depth)) for each in recipes]
            )

    # Nodes

    def _cover_nodes(
        self, loop: Loop, variables: Mapping[Carried, Sequence[Layout]]
    ) -> tuple[tuple[int, Node | Write | CoveredLoop], ...]:
        for carried, layouts in variables.items():
            self._labeller.define(carried.value, self._placeholders(carried, layouts, is_result=False))
        if loop is self._analysis.loop and self.region.lanes > 1:
            self._define_inductions()
        items: list[tuple[int, Node | Write | CoveredLoop]] = []
        for node in loop.body:
            serial = self.graph.serial
            self.graph.name, self.graph.span = next((each.name for each in ir.results(node)), ""), node.span
            if isinstance(node, Loop):
                items.append((serial, self._cover_loop(node)))
            elif self._analysis.varying.isdisjoint(
                (*ir.operands(node), *ir.results(node))
            ) and not self._is_streamed(node):
                items.append((serial, node))
            elif isinstance(node, Store):
                writes = self._cover_store(node)
                items += [(self.graph.serial, write._replace(span=node.span)) for write in writes]
            elif isinstance(node, Load) and node.result in self._needed:
                self._cover_load(node, self._streams[node])
            elif isinstance(node, Op) and node.result in self._needed:
                self._labeller.forms(node.result)
        return tuple(items)

    def _is_streamed(self, node: Node) -> bool:
        return isinstance(node, Store) and node in self._streams

    def _define_inductions(self) -> None:
        """Give forms to the index and to what moves with it, where they are needed as data."""
        loop, labeller = self._analysis.loop, self._labeller
        wanted = [
            value
            for value in (loop.index, *(c.value for c in self._analysis.inductions))
            if value in self._needed
        ]
        if wanted or self.region.active:
            labeller.define(self._lane, self._lane_numbers())
        for value in wanted:
            polynomial = self.region.at_lane(self.graph.affine(value), Polynomial.of(self._lane))
            rest, factor = polynomial.split(self._lane)
            scratch = self.graph.scratch
            scaled = scratch.op("mul", self._lane, factor.build(scratch))
            labeller.define(value, labeller.forms(scratch.raw("add", scaled, rest.build(scratch))).values())

    def _lane_numbers(self) -> Iterator[Form]:
        graph, lanes = self.graph, self.region.lanes
        if not graph.table.is_wide:
            yield Form.of(dealt(I32, lanes, 1), [graph.uniform(ir.Const(lane)) for lane in range(lanes)])
            return
        for bits, code in zip(ELEMENT_BITS, "BHI", strict=True):
            for layout in (
                self._labeller.standard_layouts(Type(Kind.SIGNED, bits)) if lanes <= 1 << bits else ()
            ):
                rows = (
                    struct.pack(f"<{len(row)}{code}", *(max(0, lane) for lane in row)) for row in layout.rows
                )
                yield Form.of(layout, [graph.constant(row) for row in rows])

    def _cover_load(self, load: Load, stream: Stream) -> None:
        labeller, value = self._labeller, load.result
        forms = LoadForms(load, stream, self.region, self.graph).forms()
        labeller.arrays[value] = load.place.array
        if load.guard == stream.guard or self._analysis.is_zero_unseen(load):
            labeller.define(value, forms)
        else:
            loaded = Value(value.type, value.name)
            self.graph.ranges.known[loaded] = self.graph.ranges(value)
            labeller.define(loaded, forms)
            labeller.define(value, labeller.forms(self._choice(load.guard, loaded, ZERO, value)).values())

    def _choice(self, condition: Operand | None, chosen: Operand, otherwise: Operand, like: Operand) -> Value:
        assert condition is not None
        choice = self.graph.scratch.raw("select", condition, chosen, otherwise)
        self._needed[choice] = self._needed.get(like, I32.bits)
        return choice

    def _cover_store(self, store: Store) -> list[Write]:
        stream, value = self._streams[store], store.value
        if store.guard != stream.guard:
            old = blending_load(store)
            self.graph.ranges.define(old)
            self._cover_load(old, stream_of([old], None, self.region))
            value = self._choice(store.guard, value, old.result, value)
        if self._labeller.is_varying(value) and not self._labeller.forms(value):
            raise self._missing(value)
        self._stored[store] = value
        if store is not next(reversed(stream.members)):
            return []
        values = {each: self._stored[each] for each in stream.members if isinstance(each, Store)}
        return StoreChooser(stream, values, self.region, self.graph, self._labeller).writes()

    def _require(self, value: Operand, layout: Layout) -> Sequence[Register]:
        registers = self._labeller.in_layout(value, layout)
        if registers is None:
            raise self._missing(value)
        return registers

    def _missing(self, value: Operand) -> NotVectorisable:
        """Return why a value has no form that will do, by the first operation on its way that has none."""
        labeller, op = self._labeller, self.graph.definition(value)
        while op and (
            bare := [arg for arg in op.args if labeller.is_varying(arg) and not labeller.forms(arg)]
        ):
            value, op = bare[0], self.graph.definition(bare[0])
        if op is None or labeller.forms(value):
            return NotVectorisable("the machine cannot bring its lanes into one order")
        kind = op.args[-1 if op.opcode == "select" else 0].type
        spelling = OPCODES[op.opcode].spelling or op.opcode
        return NotVectorisable(f"the machine has no `{spelling}` on lanes of `{kind}`")


def _usable_bits(loop: Loop, varying: set[Operand], inductions: Sequence[Carried]) -> dict[Operand, int]:
    """Return the values that are needed as data, each with the fewest low bits that some reader needs."""
    needs: defaultdict[Operand, list[Operand]] = defaultdict(list)
    for each in ir.loops((loop,)):
        for carried in each.carried:
            if carried not in inductions:
                needs[carried.value] += (carried.init, carried.next)
                needs[carried.result].append(carried.value)
    definitions = {node.result: node for node in ir.walk(loop.body) if isinstance(node, Op | Load)}
    pending: list[tuple[Operand, int]] = [
        (c.result, c.value.type.bits) for c in loop.carried if c not in inductions
    ]
    for node in ir.walk(loop.body):
        if isinstance(node, Store):
            pending += [(node.value, node.place.array.element.storage.bits), (node.guard or ZERO, I32.bits)]
    usable: dict[Operand, int] = {}
    while pending:
        value, bits = pending.pop()
        if bits < usable.get(value, I64.bits + 1):
            usable[value] = bits
            pending += [(other, other.type.bits) for other in needs[value]]
            if isinstance(value, Value) and value in varying and value in definitions:
                pending += _demands(definitions[value], bits)
    return usable


def _demands(node: Op | Load, bits: int) -> list[tuple[Operand, int]]:
    if isinstance(node, Load):
        return [(node.guard or ZERO, I32.bits)]
    if node.opcode in MODULAR or node.opcode in ("select", "shl"):
        return [(arg, bits) for arg in node.args]
    if node.opcode in KEEPS:
        return [(node.args[0], min(bits, KEEPS[node.opcode].bits))]
    count = constant_int(node.args[-1]) if node.opcode in ("sar", "shr") else None
    return [(arg, arg.type.bits if count is None else min(arg.type.bits, bits + count)) for arg in node.args]
