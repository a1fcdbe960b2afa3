"""What names mean at one point of a file, and how large the code around that point has grown."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager

from attrs import define

from lang import syntax, typed, unsupported
from lang.check.operators import ARITIES
from lang.diagnostics import Diagnostic, Note, Span, suggestion
from lang.limits import MAX_INLINED_SIZE, MAX_LOOP_DEPTH, MAX_TREE_DEPTH

Entity = typed.Constant | typed.Variable | typed.Array | typed.Function


@define
class InlinedSize:
    """How large a function is with its helpers inlined."""

    size: int = 0
    depth: int = 0
    loops: int = 0


class Scope:
    def __init__(
        self,
        items: Collection[str],
        kernels: Collection[str],
        resolve: Callable[[syntax.Name], Entity],
        depth: int,
    ) -> None:
        """`resolve` checks one of the file's `items` on its first use, which is `depth` deep in another."""
        self._items, self._resolve = items, resolve
        self.kernels = kernels  # the file's, which are not in scope: they are known only for messages
        self._blocks: list[dict[str, tuple[Entity, Span, str]]] = [{}]
        self._base = depth
        self.depth = depth
        self.loops = 0
        self.extent = InlinedSize()

    def declare(self, name: syntax.Name, entity: Entity, kind: str) -> None:
        """`kind` says what it is in a message, as in `a loop variable`."""
        if name.name in self._blocks[-1]:
            raise declared_twice(name, self._blocks[-1][name.name][1])
        self._blocks[-1][name.name] = (entity, name.span, kind)

    def find(self, name: syntax.Name) -> Entity | None:
        for block in reversed(self._blocks):
            if name.name in block:
                return block[name.name][0]
        return self._resolve(name) if name.name in self._items else None

    def lookup(self, name: syntax.Name, also: Iterable[str] = ()) -> Entity:
        """`also` are further names that a misspelt one may have been meant for."""
        if entity := self.find(name):
            return entity
        if name.name in ARITIES:
            hint = f"call it: `{name.name}(...)`"
            raise Diagnostic(f"`{name.name}` is a built-in, not a value", name.span, hint)
        if name.name in unsupported.NAMES:
            raise Diagnostic(f"`{name.name}` is not in the language", name.span, unsupported.NAMES[name.name])
        known = [*also, *self._items, *(declared for block in self._blocks for declared in block)]
        raise Diagnostic(f"`{name.name}` is not defined", name.span, suggestion(name.name, known))

    def kind(self, name: str) -> str:
        return next((block[name][2] for block in reversed(self._blocks) if name in block), "a constant")

    @contextmanager
    def block(self) -> Iterator[None]:
        self._blocks.append({})
        yield
        self._blocks.pop()

    @contextmanager
    def node(self, span: Span) -> Iterator[None]:
        self.depth += 1
        self.include(InlinedSize(size=1), span)
        yield
        self.depth -= 1

    def include(self, inner: InlinedSize, span: Span) -> None:
        """Count code that stands here, and refuse it if that passes a limit."""
        extent = self.extent
        extent.size += inner.size
        extent.depth = max(extent.depth, self.depth - self._base + inner.depth)
        extent.loops = max(extent.loops, self.loops + inner.loops)
        if extent.size > MAX_INLINED_SIZE:
            raise Diagnostic(
                f"with helpers inlined, this passes the limit of {MAX_INLINED_SIZE:,} operations", span
            )
        if self._base + extent.depth > MAX_TREE_DEPTH:
            raise Diagnostic(
                f"this nests deeper than the limit of {MAX_TREE_DEPTH:,}", span, "split it with `let`"
            )
        if extent.loops > MAX_LOOP_DEPTH:
            raise Diagnostic(f"loops nest deeper than the limit of {MAX_LOOP_DEPTH}", span)


def declared_twice(name: syntax.Name, first: Span) -> Diagnostic:
    return Diagnostic(
        f"`{name.name}` is declared twice", name.span, notes=[Note("first declared here", first)]
    )
