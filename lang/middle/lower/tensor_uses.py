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
