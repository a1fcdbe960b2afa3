"""What is peculiar to the graphs of each tool.

The same ink means different things: a red edge is loop-carried for SAT-MapIt and CCF, carries any data for
CGRA-Mapper, and carries a false predicate for Morpher. So the tool is recognised first, by its habits.
"""

from __future__ import annotations

import re
from functools import cached_property

from attrs import evolve, frozen

from backend.dot.opcodes import VOCABULARY, Reading, label_of, read_opcode, readings
from backend.dot.syntax import Dot, DotEdge, text_of, whole_number


@frozen
class Dependence:
    """An edge between two operations, which are known by name."""

    source: str
    sink: str
    written: DotEdge
    distance: int | None = None  # None until something says what it is
    carries_value: bool = True  # otherwise it only orders its ends, and needs no route


def colour(edge: DotEdge) -> str:
    return text_of(edge.attributes, "color").lower()


def has_style(edge: DotEdge, style: str) -> bool:
    return style in text_of(edge.attributes, "style").lower()


def labelled_distance(edge: DotEdge) -> int:
    """Return the distance of a loop-carried edge: its label if that is a number, or else 1."""
    if text_of(edge.attributes, "label").isdecimal():
        return whole_number(edge.attributes, "label", 1)
    return 1


class Dialect:
    """A graph from no tool in particular, and the base of those that are."""

    tool = ""
    back_edges = ""  # how the tool marks loop-carried edges, if it does

    def __init__(self, dot: Dot) -> None:
        self.dot = dot

    def recognised(self) -> bool:
        """Return whether the graph shows this tool's habits."""
        return True

    def readings(self, name: str) -> list[Reading]:
        """Return what a node may be, the likeliest first."""
        return readings(name, self.dot.nodes[name])

    def dependence(self, edge: Dependence, opcodes: dict[str, str]) -> Dependence | None:
        """Return an edge with whatever the tool's marks add to it, or None if it is no dependence."""
        return edge

    def any_label(self, pattern: str) -> bool:
        return any(re.match(pattern, label_of(node)) for node in self.dot.nodes.values())

    def all_names(self, pattern: str) -> bool:
        return all(re.fullmatch(pattern, name) for name in self.dot.nodes)


class CgraMapper(Dialect):
    """Nodes are named `Node4load`, in program order, or after their address, with LLVM IR for a label."""

    tool = "CGRA-Mapper"
    _NUMBERED = re.compile(r"Node(?!0x[0-9a-f]+$)([0-9]{1,9})([A-Za-z].*)")

    def __init__(self, dot: Dot) -> None:
        super().__init__(dot)
        self.numbered = {name: match for name in dot.nodes if (match := self._NUMBERED.fullmatch(name))}
        # Early versions join each instruction to the next in black, and draw the data flow in red.
        self.draws_sequence = not self.numbered and {colour(edge) for edge in dot.edges} == {"", "red"}
        self.position = {name: int(match[1]) for name, match in self.numbered.items()}
        if self.draws_sequence:
            self.position = {name: number for number, name in enumerate(dot.nodes)}
        # Those who number their nodes alike by hand need not keep to program order.
        if self.position and dot.name.startswith("DFG for"):
            self.back_edges = "against program order"

    def recognised(self) -> bool:
        return self.all_names(r"Node[0-9]+[A-Za-z].*")

    def readings(self, name: str) -> list[Reading]:
        if name not in self.numbered or text_of(self.dot.nodes[name].attributes, "opcode"):
            return super().readings(name)
        # The name is exact, where the label may be only a sign. A fused operation strings names together.
        spelling = self.numbered[name][2].lower()
        fused = re.search(r"(?<=..)(load|store)$|^phi", spelling)
        by_name = read_opcode(fused[0] if fused else spelling, "names")
        return [by_name] if by_name.opcode in VOCABULARY else [*super().readings(name), by_name]

    def dependence(self, edge: Dependence, opcodes: dict[str, str]) -> Dependence | None:
        if not self.back_edges:
            return edge
        from_branch = opcodes[edge.source] == "br"
        if self.draws_sequence and not colour(edge.written) and not from_branch:
            return None
        if self.draws_sequence and opcodes[edge.source] == "store":
            # Those versions also draw an arrow from a store to the pointer that it writes through.
            return evolve(edge, source=edge.sink, sink=edge.source)
        into_phi = opcodes[edge.sink] == "phi"
        source, sink = self.position.get(edge.source, 0), self.position.get(edge.sink, 0)
        if source >= sink and (into_phi or from_branch):
            return evolve(edge, distance=1)
        # The phis that open a block act at once, so one reads what another held an iteration ago.
        if into_phi and opcodes[edge.source] == "phi":
            between = [name for name in opcodes if source < self.position.get(name, 0) < sink]
            if all(opcodes[name] == "phi" for name in between):
                return evolve(edge, distance=1)
        return edge


class Morpher(Dialect):
    """Nodes are named `Op_7`. A label starts with the LLVM opcode, and may give the machine's as `HyIns`."""

    tool = "Morpher"
    back_edges = "drawn dashed or green"

    def recognised(self) -> bool:
        return self.all_names(r"Op_[0-9]+") and (
            self.dot.name.startswith("Region_") or self.any_label(r"(?s).*\b(ASAP|HyIns)=")
        )

    def readings(self, name: str) -> list[Reading]:
        label = label_of(self.dot.nodes[name])
        word = (
            re.match(r"(?i)(OutLoop(?:LOAD|STORE))", label)
            or re.search(r"HyIns=(\w+)", label)
            or re.match(r"([A-Za-z]+?)(?:BB=|\b|_)", label)
        )
        return [read_opcode(word[1], "labels")] if word else super().readings(name)

    def dependence(self, edge: Dependence, opcodes: dict[str, str]) -> Dependence | None:
        if colour(edge.written) == "green":
            # A recurrence through memory: the store comes before the next iteration's load.
            if (opcodes[edge.source], opcodes[edge.sink]) == ("load", "store"):
                edge = evolve(edge, source=edge.sink, sink=edge.source)
            return evolve(edge, distance=1, carries_value=False)
        if has_style(edge.written, "dashed"):
            edge = evolve(edge, distance=1)
        return evolve(edge, carries_value=colour(edge.written) != "cyan")


class SatMapIt(Dialect):
    """Nodes are numbered. A label has the number, then a line of LLVM IR, `C_4` or `LiveIn`."""

    tool = "SAT-MapIt"
    back_edges = "drawn red"

    def recognised(self) -> bool:
        return self.all_names(r"[0-9]+") and self.any_label(r"[0-9]+\s+(%|C_|LiveIn|LiveOut)")

    def readings(self, name: str) -> list[Reading]:
        text = label_of(self.dot.nodes[name]).removeprefix(name).strip()
        # An `offset` multiplies an index by the size of an element.
        for prefix, opcode in (
            ("C_", "const"),
            ("LiveIn", "input"),
            ("LiveOut", "output"),
            ("offset", "mul"),
        ):
            if text.startswith(prefix):
                return [Reading(opcode, "labels")]
        return super().readings(name)

    def dependence(self, edge: Dependence, opcodes: dict[str, str]) -> Dependence | None:
        if colour(edge.written) == "red":
            return evolve(edge, distance=labelled_distance(edge.written))
        return edge


class Ccf(Dialect):
    """Nodes are numbered, and often only a colour or a shape says what one is.

    An access is two blue nodes, its address and its data, which a dotted blue edge joins.
    """

    tool = "CCF"
    back_edges = "drawn bold or dotted"

    def recognised(self) -> bool:
        return self.all_names(r"[0-9]+") and (
            bool(re.fullmatch(r"loop_[0-9]+", self.dot.name)) or self.any_label(r"ConstInt|ConstFP|gVar|gPtr")
        )

    @cached_property
    def accesses(self) -> dict[str, str]:
        """Return `load` or `store` for both nodes of each access. A store's data node has an operand."""
        pairs, fed = [], set()
        for edge in self.dot.edges:
            if not has_style(edge, "dotted"):
                fed.add(edge.sink)
            elif colour(edge) == "blue":
                pairs.append(edge)
        accesses = {}
        for edge in pairs:
            accesses[edge.source] = accesses[edge.sink] = "store" if edge.sink in fed else "load"
        return accesses

    def readings(self, name: str) -> list[Reading]:
        node = self.dot.nodes[name]
        label, node_colour = label_of(node), text_of(node.attributes, "color")
        if name in self.accesses:
            return [Reading(self.accesses[name], "colours")]
        if label.startswith("Const"):
            return [Reading("const", "labels")]
        if text_of(node.attributes, "shape") == "diamond":
            return [Reading("select", "colours")]
        if label.startswith(("gVar", "gPtr")) or node_colour == "gray":
            return [Reading("input", "labels"), Reading("output", "labels")]
        by_colour = {"red": "phi", "blue": "load"}.get(node_colour)
        return super().readings(name) or ([Reading(by_colour, "colours")] if by_colour and label else [])

    def dependence(self, edge: Dependence, opcodes: dict[str, str]) -> Dependence | None:
        # On other edges a label is an alignment.
        through_memory = has_style(edge.written, "dotted") and colour(edge.written) == "green"
        carried = has_style(edge.written, "bold") or through_memory
        if carried and text_of(edge.written.attributes, "label"):
            edge = evolve(edge, distance=labelled_distance(edge.written))
        return evolve(edge, carries_value=not through_memory)


class Express(Dialect):
    """Labels are such as `MUL`, `LOD_12` and `MemR`. Where `imp` imports a value, `exp` exports one."""

    tool = "ExPRESS"

    def recognised(self) -> bool:
        return self.any_label(r"(imp|MemR|MemW|LOD|STR)(_[0-9]+)?$|(ADD|MUL)_[0-9]+$")

    def readings(self, name: str) -> list[Reading]:
        if label_of(self.dot.nodes[name]) == "exp":
            return [Reading("output", "labels"), *super().readings(name)]
        return super().readings(name)


class GenMap(Dialect):
    """Each node has a `type`, and those of type `op` have an `opcode`."""

    tool = "GenMap"

    def recognised(self) -> bool:
        types = {text_of(node.attributes, "type") for node in self.dot.nodes.values()}
        return "op" in types and types <= {"op", "input", "output", "const"}


class CgraMe(Dialect):
    """Each node has an `opcode`, and edges say which `operand` they are."""

    tool = "CGRA-ME"

    def recognised(self) -> bool:
        return any("operand" in edge.attributes for edge in self.dot.edges) and all(
            "opcode" in node.attributes for node in self.dot.nodes.values()
        )


def dialect_of(dot: Dot) -> Dialect:
    """Return the dialect of the tool that wrote a graph."""
    for kind in (CgraMapper, Morpher, SatMapIt, Ccf, GenMap, CgraMe, Express):
        dialect = kind(dot)
        if dialect.recognised():
            return dialect
    return Dialect(dot)
