"""Gives each operation of a loop a label that no other has, in the words of the source.

The back ends label an operation by its mnemonic and the name of its result, and unrolling makes many alike.
Here an access is named for its element, and an operation whose label is bare or shared for what it reads, as
in `mac h[3] * x[i + 5]`. Any that are still alike are numbered.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from attrs import evolve

from asm.program import Origin
from backend import mir
from backend.driver import Compilation
from backend.mir import Operation, Temp
from backend.result import LoopReport, ScheduledOp
from backend.schedule.graph import Edge, EdgeKind
from isa.meaning import Apply, Assign, Expr, Literal, Load, Ref, Store
from kc.analysis.elements import UNNAMED, ElementNamer, ElementRef, is_whole
from lang.middle import ir
from lang.middle.opcodes import OPCODES

_LONGEST_ELEMENT, _LONGEST_OPERAND = 48, 28  # characters
_SLACK = 12  # characters that a meaning may have beyond twice its operands', for signs and unnamed values
_ELEMENT = re.compile(r"\w+(\[[^]]*\])+")


class Labeller:
    """Relabels the loops of one compilation."""

    def __init__(self, compilation: Compilation) -> None:
        code = compilation.code
        assert code.kernel
        self._namer = ElementNamer(compilation.lowered, code.kernel)
        self._loaded: dict[Temp, ElementRef] = {}  # the element that each temporary holds
        for operation in mir.operations(code.body):
            self._trace(operation, self._loaded)

    def relabel(self, report: LoopReport) -> LoopReport:
        """Return the report with new labels on its operations, and on the nodes of its graph."""
        own = [slot for slot in report.slots if slot.operation and not _only_routes(slot)]
        own.sort(key=lambda slot: (slot.node is None, slot.node or 0, slot.id))  # into program order
        operations = [slot.operation for slot in own if slot.operation]
        names = self._name_elements(report, operations)
        shared = _repeated([slot.label for slot in own])
        labels = []
        for slot, operation in zip(own, operations, strict=True):
            labels.append(self._label(slot.label, operation, names, slot.label in shared))
        by_id = dict(zip((slot.id for slot in own), _numbered(labels), strict=True))

        for slot, operation in zip(own, operations, strict=True):
            for temp in operation.defines:
                if names.get(temp, UNNAMED) == UNNAMED and (slot.label in shared or not is_whole(temp.name)):
                    names[temp] = by_id[slot.id]
        slots = []
        for slot in report.slots:
            label = by_id.get(slot.id) or _routed_value(slot, names)
            slots.append(evolve(slot, label=label))
        return _with_labels(report, slots, names)

    def _trace(self, operation: Operation, elements: dict[Temp, ElementRef]) -> None:
        """Record the elements that a load or a copy leaves in its results."""
        if operation.copy and operation.uses[0] in elements:
            elements[operation.defines[0]] = elements[operation.uses[0]]
        elif operation.access:
            lanes = _loaded_temps(operation)
            if len(lanes) == len(operation.access.originals):
                elements.update(zip(lanes, map(self._namer.element, operation.access.originals), strict=True))

    def _name_elements(self, report: LoopReport, operations: Sequence[Operation]) -> dict[Temp, str]:
        """Return the name of each value that is an element, even one that was loaded some passes ago."""
        elements = dict(self._loaded)
        accesses = {each for op in operations if op.access for each in op.access.originals}
        stored = self._stored_elements(operations)
        elements = stored | elements
        known = 0
        while known < len(elements):
            known = len(elements)
            for operation in operations:
                self._trace(operation, elements)
            for carried in report.carried:
                element = elements.get(carried.next)
                if element and element.access in accesses and not carried.value.name.isidentifier():
                    earlier = self._namer.a_pass_earlier(element)
                    if earlier:
                        elements.setdefault(carried.value, earlier)
        used = dict.fromkeys(
            temp for op in operations for temp in (*op.uses, *op.defines) if temp in elements
        )
        shared = _repeated([temp.name for temp in used])
        names = {}
        for temp in used:
            if temp.name in shared or elements[temp] is not stored.get(temp):
                names[temp] = self._name(elements[temp], temp.name, temp.name in shared)
        return names

    def _stored_elements(self, operations: Sequence[Operation]) -> dict[Temp, ElementRef]:
        """Return the element that each value of a loop becomes. A later pass may read it with no load."""
        made = {temp for operation in operations if not operation.copy for temp in operation.defines}
        stored = {}
        for operation in operations:
            values = [effect.value for effect in operation.instruction.effects if isinstance(effect, Store)]
            originals = operation.access.originals if operation.access else ()
            for value, original in zip(values, originals, strict=False):
                if len(values) == len(originals) and isinstance(value, Ref) and value.name in operation.reads:
                    stored[operation.reads[value.name][value.lane]] = self._namer.element(original)
        return {temp: element for temp, element in stored.items() if temp in made}

    def _name(self, element: ElementRef, as_written: str, is_shared: bool) -> str:
        """Return the name of an element. One that the source's own words tell apart may keep those."""
        if not is_shared and as_written.isidentifier():
            return as_written
        name = self._namer.in_source_terms(element)
        if name is None and is_whole(as_written) and not is_shared:
            return as_written
        return name or self._namer.in_compiled_terms(element)

    def _label(self, label: str, operation: Operation, names: dict[Temp, str], is_shared: bool) -> str:
        """Return an operation's label, and add to `names` any better name that this gives its result."""
        mnemonic, _, subject = label.partition(" ")
        results = operation.defines
        if operation.access:
            lanes = operation.access.originals
            return f"{mnemonic} {self._describe_access(lanes, subject, is_shared)}" if lanes else label
        if results and results[0] in names:
            return f"{mnemonic} {names[results[0]]}"
        described = _describe(operation, names)
        reads_renamed = any(names.get(temp, temp.name) != temp.name for temp in operation.uses)
        is_stale = "[" in subject and reads_renamed and UNNAMED not in described
        if subject and not is_shared and not is_stale:
            return label
        if subject.isidentifier():
            if "[" not in described:
                return label
        elif len(results) == 1:  # the source's expression would name the elements of the first copy
            names[results[0]] = described if _is_simple(operation) and UNNAMED not in described else UNNAMED
        return f"{mnemonic} {described}" if any(map(str.isalnum, described)) else label

    def _describe_access(self, lanes: Sequence[ir.Load | ir.Store], subject: str, is_shared: bool) -> str:
        first = self._name(self._namer.element(lanes[0]), subject, is_shared or subject.endswith("[]"))
        elements = sum(_count_elements(lane.place) for lane in lanes)
        return first if elements == 1 else f"{first} ×{elements}"


def _count_elements(place: ir.Place) -> int:
    """Return how many elements an access moves."""
    if place.run is None:
        return 1
    return place.run.type.width // (8 * place.array.element.size)


def _only_routes(slot: ScheduledOp) -> bool:
    assert slot.operation
    return slot.node is None and slot.operation.origin is Origin.ROUTING_COPY


def _routed_value(slot: ScheduledOp, names: Mapping[Temp, str]) -> str:
    """Return the name of what a routing copy carries."""
    assert slot.operation
    (temp,) = slot.operation.defines
    return names.get(temp) or temp.name or "a value"


def _is_simple(operation: Operation) -> bool:
    """Return whether an operation is one operator on two operands, so that its description is its value."""
    match operation.instruction.effects:
        case (Assign(value=Apply(args=(Ref(), Ref()) as args, opcode=opcode), guard=None),):
            return _is_infix(opcode, args)
    return False


def _is_infix(opcode: str, args: Sequence[Expr]) -> bool:
    sign = OPCODES[opcode].spelling
    return len(args) == 2 and bool(sign) and not sign[0].isalpha()


def _loaded_temps(operation: Operation) -> list[Temp]:
    targets = [effect.target for effect in operation.instruction.effects if isinstance(effect, Load)]
    return [operation.writes[target.name][target.lane] for target in targets]


def _describe(operation: Operation, names: Mapping[Temp, str]) -> str:
    """Return what an operation computes from its operands, or just those where its meaning is too long."""

    def name(temp: Temp) -> str:
        words = names.get(temp) or temp.name
        longest = _LONGEST_ELEMENT if _ELEMENT.fullmatch(words) else _LONGEST_OPERAND
        return words if is_whole(words) and len(words) <= longest else UNNAMED

    def spell(expr: Expr, outer: str = "") -> str:
        match expr:
            case Ref() if expr.name in operation.reads:
                return _grouped(name(operation.reads[expr.name][expr.lane]), outer)
            case Ref():
                return str(operation.immediates.get(expr.name, UNNAMED))
            case Literal():
                return str(expr.value)
            case Apply("add" | "sub" | "sadd" | "ssub" | "fadd", (Ref(), Apply() as term)) if not outer:
                return spell(term)  # an accumulation is known by what it adds
            case Apply() if _is_infix(expr.opcode, expr.args):
                sign = OPCODES[expr.opcode].spelling
                return _grouped(f" {sign} ".join(spell(arg, sign) for arg in expr.args), outer)
            case Apply():  # the mnemonic says what is done to these
                return _grouped(", ".join(spell(arg) for arg in expr.args), outer)
        return _grouped(operands, outer)

    listed = [name(temps[0]) for temps in operation.reads.values() if name(temps[0]) != UNNAMED]
    operands = ", ".join([*listed, *map(str, operation.immediates.values())])
    values = [effect.value for effect in operation.instruction.effects if isinstance(effect, Assign)]
    if len(values) != 1:
        return operands
    spelt = spell(values[0]).replace("+ -", "- ")
    return spelt if len(spelt) <= 2 * len(operands) + _SLACK else operands


def _grouped(words: str, outer: str) -> str:
    """Return an operand of the operator `outer`, in brackets unless it is one term or a product in a sum."""
    depth, operators = 0, []
    for token in words.split():
        if depth == 0 and not any(map(str.isalnum, token)) and token != UNNAMED:
            operators.append(token)
        depth += token.count("(") + token.count("[") - token.count(")") - token.count("]")
    is_product_in_sum = outer in ("+", "-") and set(operators) == {"*"}
    has_several = operators or ", " in words
    return f"({words})" if outer and has_several and not is_product_in_sum else words


def _repeated(words: Sequence[str]) -> set[str]:
    return {word for word, times in Counter(words).items() if times > 1}


def _numbered(labels: Sequence[str]) -> list[str]:
    """Return the labels, with `#1`, `#2` and so on after those that are alike."""
    repeated = _repeated(labels)
    seen: dict[str, int] = defaultdict(int)
    numbered = []
    for label in labels:
        seen[label] += 1
        numbered.append(f"{label} #{seen[label]}" if label in repeated else label)
    return numbered


def _with_labels(report: LoopReport, slots: Sequence[ScheduledOp], names: Mapping[Temp, str]) -> LoopReport:
    """Return the report with these operations, and with their labels in its graph and its recurrence."""

    def relabel(edge: Edge) -> Edge:
        if edge.kind is EdgeKind.MEMORY or edge.label.strip("&'").isidentifier():
            return edge
        if edge.kind is EdgeKind.TRUE:  # the label of its source says which value
            return evolve(edge, label="")
        return evolve(edge, label=names.get(edge.value, edge.label)) if isinstance(edge.value, Temp) else edge

    graph, bounds = report.graph, report.bounds
    labels = {slot.node: slot.label for slot in slots}
    nodes = (evolve(node, label=labels.get(number, node.label)) for number, node in enumerate(graph.nodes))
    graph = evolve(graph, nodes=tuple(nodes), edges=tuple(map(relabel, graph.edges)))
    if bounds.cycle:
        bounds = evolve(bounds, cycle=evolve(bounds.cycle, edges=tuple(map(relabel, bounds.cycle.edges))))
    return evolve(report, slots=tuple(slots), graph=graph, bounds=bounds)
