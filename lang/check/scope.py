"""What names mean at one point of a file, and how large the code around that point has grown."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import Enum

from attrs import define, field, frozen

from lang import syntax, typed, unsupported
from lang.check.operators import ARITIES
from lang.diagnostics import Diagnostic, Note, Span, suggestion
from lang.limits import MAX_INLINED_SIZE, MAX_LOOP_DEPTH, MAX_TREE_DEPTH

Entity = typed.Constant | typed.Variable | typed.Array | typed.Function


class Binding(Enum):
    """How a name came to be declared. The value is what a message calls it."""

    CONSTANT = "a constant"
    HELPER = "a helper"
    PARAMETER = "a parameter"
    LOOP_VARIABLE = "a loop variable"
    ARRAY = "an array"
    LET = "fixed by `let`"


@frozen
class _Declaration:
    entity: Entity
    span: Span
    binding: Binding


@define
class InlinedSize:
    """How large a function is with its helpers inlined."""

    size: int = 0  # in operators and statements
    depth: int = 0  # of its tree
    loops: int = 0  # in its deepest nest


@frozen
class FileScope:
    """The items that one file can see, by name."""

    items: dict[str, syntax.Item] = field(factory=dict)  # constants, tables and helpers
    # Any other name hides a kernel's, even a built-in. Two imported files may have kernels of one name.
    kernels: dict[str, list[syntax.Function]] = field(factory=dict)


class Scope:
    """The symbol table of one function or constant, which also holds its code to the stated limits."""

    def __init__(self, file: FileScope, resolve: Callable[[syntax.Item, Span], Entity], depth: int) -> None:
        """Start `depth` deep in the item that uses this one. `resolve` checks an item on its first use."""
        self._items = file.items
        self._kernels = file.kernels
        self._resolve = resolve
        self._declared: ChainMap[str, _Declaration] = ChainMap()  # a map for each block, innermost first
        self._base = depth
        self.depth = depth
        self.loops = 0
        self.inlined = InlinedSize()

    def declare(self, name: syntax.Name, entity: Entity, binding: Binding) -> None:
        """Add a name to the innermost block, which must not have it already."""
        if name.name in self._declared.maps[0]:
            raise redeclaration_error(name, self._declared[name.name].span)
        self._declared[name.name] = _Declaration(entity, name.span, binding)

    def find(self, name: syntax.Name) -> Entity | None:
        """Return what the name means here, if anything."""
        if name.name in self._declared:
            return self._declared[name.name].entity
        return self._resolve(self._items[name.name], name.span) if name.name in self._items else None

    def callee(self, name: syntax.Name) -> Entity:
        """Return what the name of a call that is no built-in means, which may be a kernel."""
        if self.find(name) or name.name not in self._kernels:
            return self.lookup(name, also=[*ARITIES, *self._kernels])
        kernels = self._kernels[name.name]
        if len(kernels) > 1:
            notes = [Note("one is declared here", kernel.name.span) for kernel in kernels]
            raise Diagnostic(f"several imported files have a kernel `{name.name}`", name.span, notes=notes)
        return self._resolve(kernels[0], name.span)

    def lookup(self, name: syntax.Name, also: Iterable[str] = ()) -> Entity:
        """Return what the name means, or refuse it. `also` are further names to suggest for a misspelling."""
        if entity := self.find(name):
            return entity
        if name.name in ARITIES:
            hint = f"call it: `{name.name}(...)`"
            raise Diagnostic(f"`{name.name}` is a built-in, not a value", name.span, hint)
        if name.name in unsupported.NAMES:
            raise Diagnostic(f"`{name.name}` is not in the language", name.span, unsupported.NAMES[name.name])
        known = [*also, *self._items, *self._declared]
        raise Diagnostic(f"`{name.name}` is not defined", name.span, suggestion(name.name, known))

    def binding(self, name: str) -> Binding:
        """Return how a name was declared, taking any of the file's own items for a constant."""
        return self._declared[name].binding if name in self._declared else Binding.CONSTANT

    @contextmanager
    def block(self) -> Iterator[None]:
        """Open a block, whose names are forgotten when it ends."""
        self._declared = self._declared.new_child()
        yield
        self._declared = self._declared.parents

    @contextmanager
    def node(self, span: Span) -> Iterator[None]:
        """Count one operator or statement, and check its children one level deeper."""
        self.depth += 1
        self.include(InlinedSize(size=1), span)
        yield
        self.depth -= 1

    def include(self, inner: InlinedSize, span: Span) -> None:
        """Count code that stands here, and refuse it if that passes a limit."""
        inlined = self.inlined
        inlined.size += inner.size
        inlined.depth = max(inlined.depth, self.depth - self._base + inner.depth)
        inlined.loops = max(inlined.loops, self.loops + inner.loops)
        if inlined.size > MAX_INLINED_SIZE:
            message = f"with helpers inlined, this passes the limit of {MAX_INLINED_SIZE:,} operations"
            raise Diagnostic(message, span)
        if self._base + inlined.depth > MAX_TREE_DEPTH:
            message = f"this nests deeper than the limit of {MAX_TREE_DEPTH:,}"
            raise Diagnostic(message, span, "split it with `let`")
        if inlined.loops > MAX_LOOP_DEPTH:
            raise Diagnostic(f"loops nest deeper than the limit of {MAX_LOOP_DEPTH}", span)


def redeclaration_error(name: syntax.Name, first: Span) -> Diagnostic:
    """Return the error for a name that was already declared at `first`."""
    message = f"`{name.name}` is declared twice"
    return Diagnostic(message, name.span, notes=[Note("first declared here", first)])
