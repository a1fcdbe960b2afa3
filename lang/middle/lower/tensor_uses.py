"""Finds where named vectors and matrices are read, which decides whether they need to be stored."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property

from lang import typed

Named = typed.Variable | typed.Array  # a variable, or a helper's parameter that was given a vector


class TensorUses:
    """Where, among a block's statements and the result that follows them, each vector or matrix is read."""

    def __init__(self, nodes: Sequence[typed.Node]) -> None:
        self.nodes = nodes
        self._consumers: dict[Named, int | None] = {}

    @cached_property
    def positions(self) -> dict[Named, list[int]]:
        """Return the statements that read each name. A read in a loop is listed more than once."""
        found: dict[Named, list[int]] = {}
        for position, statement in enumerate(self.nodes):
            inside = list(typed.walk(statement))
            loops = [node for node in inside if isinstance(node, typed.For | typed.While)]
            for node in (*inside, *typed.walk(*loops)):
                if isinstance(node, typed.Read) and node.type.shape:
                    found.setdefault(node.variable, []).append(position)
                elif isinstance(node, typed.View):
                    found.setdefault(node.array, []).append(position)
        return found

    def is_read_in_one_loop(self, name: Named) -> bool:
        """Return whether all the reads of a name can be fused into one loop, and are of the same element."""
        return self._consumer(name) is not None

    def _consumer(self, name: Named) -> int | None:
        """Return the one statement in which all the reads of a name end up, directly or by other names."""
        if name not in self._consumers:
            reads = self.positions.get(name, [])
            found: set[int | None] = set()
            for position in dict.fromkeys(reads):
                node = self.nodes[position]
                if _elementwise_reads(node, name) < reads.count(position):
                    found.add(None)
                else:
                    found.add(self._consumer(node.variable) if isinstance(node, typed.Let) else position)
            self._consumers[name] = found.pop() if len(found) == 1 else None
        return self._consumers[name]

    def written(self, after: int, last: int) -> list[Named]:
        """Return what is written between two statements, bar the last's own store, which orders its reads."""
        final = self.nodes[last]
        tail = typed.children(final) if isinstance(final, typed.Store | typed.Assign) else [final]
        return typed.written(*self.nodes[after + 1 : last], *tail)

    def reads_parts_of(self, name: Named) -> bool:
        """Return whether a parameter is indexed, sliced or loaded in part, so that it must lie in memory."""
        for node in typed.walk(*self.nodes):
            if isinstance(node, typed.View) and node.array is name and not node.is_whole:
                return True
            if isinstance(node, typed.Slice) and node.view.array is name and node.starts:
                return True
        return False


def _elementwise_reads(node: typed.Node, name: Named) -> int:
    """Count the reads of a name in which element k serves only element k of the node's own value."""
    match node:
        case typed.Read(variable):
            return int(variable is name)
        case typed.Let(_, value) | typed.Store(_, value) | typed.Assign(_, value):
            return _elementwise_reads(value, name)
        case typed.Apply() | typed.Invoke() if node.type.shape:
            return sum(_elementwise_reads(arg, name) for arg in node.args)
    return 0
