"""A loop's data-flow graph from parsed DOT, whichever tool wrote it, with an account of how it was read."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable, Sequence
from fnmatch import fnmatchcase

from attrs import evolve, frozen

from backend.dot.dialects import Dependence, Dialect, dialect_of, has_style
from backend.dot.distances import Inference, find_distances
from backend.dot.opcodes import BOUNDARY, Reading, label_of, read_opcode
from backend.dot.syntax import Dot, text_of
from lang.diagnostics import suggestion

Overrides = Sequence[tuple[str, str]]  # a shell pattern, and the opcode of the nodes that it matches

PLAIN = Reading("", "")  # a node that does not say what it is
MAX_LISTED = 4  # items that a message names before it counts the rest
MAX_QUOTED = 40  # characters of a user's text in a message


@frozen
class Remarks:
    """What the user should know of how a file was read."""

    clauses: tuple[str, ...] = ()  # together they make one note
    warnings: tuple[str, ...] = ()
    proviso: str | None = None  # what a claim that the II is optimal would have to assume

    def __add__(self, other: Remarks) -> Remarks:
        proviso = self.proviso or other.proviso
        return Remarks(self.clauses + other.clauses, self.warnings + other.warnings, proviso)


@frozen
class DataFlowGraph:
    """The operations and dependences that a DOT graph stands for."""

    dot: Dot
    operations: dict[str, Reading]  # the nodes that take a slot, by name
    edges: list[Dependence]
    remarks: Remarks

    def unnamed_warning(self, excused: Container[str] = ()) -> Remarks:
        """Return a warning of the nodes that do not say what they are, for callers to whom that matters."""
        unnamed = [name for name, read in self.operations.items() if read is PLAIN and name not in excused]
        if not unnamed:
            return Remarks()
        # A node that only an edge mentions, among others that are declared, is likely a slip of the pen.
        declared = [name for name, node in self.dot.nodes.items() if node.attributes]
        hint = None if self.dot.nodes[unnamed[0]].attributes else suggestion(unnamed[0], declared)
        names = format_list(map(quote, unnamed))
        warning = (
            f"no operation is named for {names}, so each is a plain one that needs no "
            f"memory port; {hint or 'say what they are with `--opcode PATTERN=OP`'}"
        )
        return Remarks(warnings=(warning,))


def read_dataflow(dot: Dot, overrides: Overrides = (), break_cycles: bool = True) -> DataFlowGraph:
    """Work out the operations and dependences of a graph. Live-ins, live-outs and constants are left out."""
    # An invisible edge only shapes the drawing.
    drawn = [e for e in dot.edges if not has_style(e, "invis") or e.attributes.keys() & {"delay", "distance"}]
    dialect = dialect_of(dot)
    corrected, warnings = _apply_overrides(dot, overrides)
    sources, sinks = {edge.source for edge in drawn}, {edge.sink for edge in drawn}
    nodes = {}
    for name in dot.nodes:
        candidates = [corrected[name]] if name in corrected else dialect.readings(name)
        if text_of(dot.nodes[name].attributes, "unit") and name not in corrected:
            # What holds a unit is an operation, even if it is called `in` or `out`.
            candidates = [
                reading for reading in candidates if reading.spelling or reading.opcode not in BOUNDARY
            ]
        nodes[name] = _choose(candidates, has_operands=name in sinks, has_readers=name in sources)
    if any(reading is not PLAIN for reading in nodes.values()):
        for name, reading in nodes.items():
            if reading is PLAIN and name not in sinks and _shows_a_number(dot, name):
                nodes[name] = Reading("const", "labels")
    operations = {name: reading for name, reading in nodes.items() if reading.opcode not in BOUNDARY}
    opcodes = {name: reading.opcode for name, reading in operations.items()}
    inner = [edge for edge in drawn if edge.source in operations and edge.sink in operations]
    distances = find_distances(inner, opcodes, dialect, break_cycles)

    clauses = _describe_nodes(dialect, nodes) + [_describe(inference) for inference in distances.inferences]
    turned = [edge.written for edge in distances.edges if edge.source != edge.written.source]
    if turned:
        arrows = format_list(f"{quote(edge.source)} -> {quote(edge.sink)}" for edge in turned)
        clauses.append(f"reversed {format_count(len(turned), 'edge')} drawn against the dependence: {arrows}")
    ignored = len(dot.edges) - len(drawn) + len(inner) - len(distances.edges)
    if ignored:
        clauses.append(f"ignored {format_count(ignored, 'edge')} drawn only for layout or sequence")
    proviso = None
    if distances.ambiguous:
        proviso = "the back edges were guessed rightly"
        warnings.append("other back edges would fit, and might lower the II; mark yours `distance=1`")
    return DataFlowGraph(dot, operations, distances.edges, Remarks(tuple(clauses), tuple(warnings), proviso))


def _apply_overrides(dot: Dot, overrides: Overrides) -> tuple[dict[str, Reading], list[str]]:
    """Return the nodes that the user has corrected, and a warning for each pattern that matches none."""
    corrected = {}
    warnings = []
    for pattern, opcode in overrides:
        matches = []
        for name, node in dot.nodes.items():
            texts = (
                name,
                label_of(node),
                *(text_of(node.attributes, key) for key in ("opcode", "op", "type")),
            )
            if any(fnmatchcase(text, pattern) for text in texts):
                matches.append(name)
        corrected.update(dict.fromkeys(matches, read_opcode(opcode, "`--opcode`")))
        if not matches:
            warnings.append(
                f"`--opcode` pattern {quote(pattern)} matches no name, label or opcode; "
                "it must match the whole text, and `*` stands for any part"
            )
    return corrected, warnings


def _choose(candidates: list[Reading], has_operands: bool, has_readers: bool) -> Reading:
    """Return the first reading that suits a node's edges, so that leaving it out loses no dependence."""
    for reading in candidates:
        if reading.opcode == "output":
            suits = not has_readers
        elif reading.opcode in BOUNDARY:
            suits = not has_operands or reading.spelling == "const"
        else:
            suits = True
        if suits:
            return reading
    # An input or output in the midst of the graph passes its value on.
    if candidates and candidates[0].spelling:
        return evolve(candidates[0], opcode="copy")
    return PLAIN


def _shows_a_number(dot: Dot, name: str) -> bool:
    """Tell whether a node's label is a number other than the node's own."""
    label = label_of(dot.nodes[name])
    is_number = re.fullmatch(r"#?-?(?:0x[0-9a-fA-F]+|[0-9]+(?:\.[0-9]*)?)", label)
    return bool(is_number) and label not in re.findall(r"[0-9]+", name)


def _describe_nodes(dialect: Dialect, nodes: dict[str, Reading]) -> list[str]:
    """Return what is to be said of the nodes: nothing, if each has an `opcode` that is taken at its word."""
    opcodes = [reading.opcode for reading in nodes.values()]
    origins = list(dict.fromkeys(reading.origin for reading in nodes.values() if reading is not PLAIN))
    special = [reading for reading in nodes.values() if reading.opcode in ("load", "store", *BOUNDARY)]
    literal = all(r.spelling == r.opcode and r.opcode not in ("input", "output") for r in special)
    if not dialect.tool and literal and set(origins) <= {"`opcode`"}:
        return []
    boundary = sum(opcode in BOUNDARY for opcode in opcodes)
    clause = f"read {format_count(len(nodes) - boundary, 'operation')}"
    if dialect.tool:
        clause += f" in the style of {dialect.tool}"
    if origins:
        clause += f", by {format_list(origins)}"
    loads = format_count(opcodes.count("load"), "load")
    stores = format_count(opcodes.count("store"), "store")
    clause += f", with {loads} and {stores}"
    if not boundary:
        return [clause]
    nouns = {"input": "live-in", "output": "live-out", "const": "constant"}
    kinds = [format_count(opcodes.count(opcode), noun) for opcode, noun in nouns.items() if opcode in opcodes]
    return [clause, f"no slot for {format_list(kinds)}"]


def _describe(inference: Inference) -> str:
    arrows = [f"{quote(edge.source)} -> {quote(edge.sink)}" for edge in inference.edges]
    distances = sorted({edge.distance or 0 for edge in inference.edges})
    given = f"distance {' or '.join(map(str, distances))}"
    return f"{given} for {format_count(len(arrows), 'edge')} {inference.reason}: {format_list(arrows)}"


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def quote(text: str) -> str:
    """Return a user's text as it may stand in a message of one line."""
    return "`" + "".join(c if c.isprintable() else " " for c in text[:MAX_QUOTED]) + "`"


def format_list(items: Iterable[str]) -> str:
    """Return the first few items as a phrase."""
    shown = list(items)
    if len(shown) > MAX_LISTED + 1:
        shown[MAX_LISTED:] = [f"{len(shown) - MAX_LISTED:,} more"]
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else shown[0]
