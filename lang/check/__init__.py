"""The checker: a file's text in, a typed kernel out, or a `Diagnostic` for the first mistake.

Items may stand in any order, since each is checked when it is first used. Those that are never used are
checked as well.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from attrs import evolve

from lang import syntax, typed
from lang.check.operators import require_constant, require_type
from lang.check.scope import Entity, InlinedSize, Scope, redeclaration_error
from lang.check.sizes import size_text
from lang.check.statements import StatementChecker
from lang.diagnostics import Diagnostic, Source, Span, suggestion
from lang.limits import deep_recursion
from lang.parser import parse, parse_expression
from lang.signature import Element, Parameter, Role, Signature
from lang.types import I32, I64, Number


def check(
    source: Source, defines: Mapping[str, str] | None = None, kernel: str | None = None
) -> typed.Kernel:
    """Check a file and return its kernel. `defines` override constants, and `kernel` picks among several."""
    file = _File(source, defines or {})
    with deep_recursion():
        kernels = file.check_all()
        return _with_signature(_choose_kernel(kernels, kernel, source))


def check_helpers(source: Source) -> Mapping[str, typed.Kernel]:
    """Return each helper of the file as a kernel of its own, checked when it is asked for."""
    return _Helpers(_File(source, {}))


class _File:
    """A file's constants, helpers and kernels, each checked at most once."""

    def __init__(self, source: Source, defines: Mapping[str, str]) -> None:
        self.items: dict[str, syntax.Item] = {}
        self.kernels: dict[str, syntax.Function] = {}
        for item in parse(source):
            name = item.name.name
            if first := self.items.get(name) or self.kernels.get(name):
                raise redeclaration_error(item.name, first.name.span)
            if isinstance(item, syntax.Function) and item.is_kernel:
                self.kernels[name] = item
            else:
                self.items[name] = item
        constants = [name for name, item in self.items.items() if isinstance(item, syntax.Constant)]
        for name in defines:
            if name not in constants:
                message = f"-D {name}: {source.name} has no such constant"
                raise Diagnostic(message, hint=suggestion(name, constants))
        self._defines = defines
        self._checked: dict[str, Entity] = {}
        self._in_progress: dict[str, Scope] = {}
        self._helper_sizes: dict[typed.Function, InlinedSize] = {}

    def check_all(self) -> dict[str, typed.Function]:
        """Check every item, and return the kernels by name."""
        for item in self.items.values():
            self.resolve(item.name)
        return {name: self._checker().function(item) for name, item in self.kernels.items()}

    def resolve(self, use: syntax.Name) -> Entity:
        """Return the constant or helper that a name refers to, checking it if this is its first use."""
        name = use.name
        if name in self._in_progress:
            names = list(self._in_progress)
            chain = " -> ".join([*names[names.index(name) :], name])
            hint = "helpers are inlined, so they cannot be recursive"
            helper = isinstance(self.items[name], syntax.Function)
            raise Diagnostic(f"`{name}` depends on itself: {chain}", use.span, hint if helper else None)
        if name not in self._checked:
            item = self.items[name]
            checker = self._checker()
            self._in_progress[name] = checker.scope
            if isinstance(item, syntax.Function):
                function = checker.function(item)
                self._checked[name] = function
                self._helper_sizes[function] = checker.scope.inlined
            else:
                self._checked[name] = self._constant(item, checker)
            del self._in_progress[name]
        return self._checked[name]

    def _checker(self) -> StatementChecker:
        user = next(reversed(self._in_progress.values()), None)
        scope = Scope(self.items, self.kernels, self.resolve, user.depth + 1 if user else 0)
        return StatementChecker(scope, self._helper_sizes)

    def _constant(self, item: syntax.Constant, checker: StatementChecker) -> Entity:
        name = item.name.name
        what = f"the value of `{name}`"
        if item.type and item.type.sizes:
            if name in self._defines:
                raise Diagnostic(f"-D {name}: a table cannot be overridden", item.name.span)
            table = checker.array(item.name, item.type, Role.TABLE)
            shape = typed.constant_shape(table.sizes) or ()
            return evolve(table, data=tuple(_table_entries(item.value, shape, table, checker)))
        if isinstance(item.value, syntax.Entries):
            hint = f"write `const {name}: i32[{len(item.value.entries)}] = ...`"
            raise Diagnostic("a table needs its type and size", item.name.span, hint)
        value = checker.value(item.value)
        wanted = typed.ValueType(value.type.scalar)
        if item.type:
            wanted = checker.scalar_type(item.type, "a constant")
        if name in self._defines:
            text = self._defines[name]
            value = checker.value(parse_expression(text, Span(Source(f"-D {name}", text), 1)))
        return require_constant(require_type(value, wanted, what), what)


class _Helpers(Mapping[str, typed.Kernel]):
    """A file's helpers by name, checked lazily because a compile uses few of a prelude's."""

    def __init__(self, file: _File) -> None:
        self._file = file
        self._names = {
            name: item.name for name, item in file.items.items() if isinstance(item, syntax.Function)
        }

    def __getitem__(self, name: str) -> typed.Kernel:
        function = self._file.resolve(self._names[name])
        assert isinstance(function, typed.Function)
        return _with_signature(function)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def _table_entries(
    node: syntax.Expression | syntax.Entries,
    shape: typed.Shape,
    table: typed.Array,
    checker: StatementChecker,
) -> list[Number]:
    """Return a table's entries in row-major order, checked against its shape and its element."""
    what = f"an entry of `{table.name}`"
    if isinstance(node, syntax.Entries):
        if not shape or len(node.entries) != shape[0]:
            wanted = f"{shape[0]} entries" if shape else "a number"
            message = f"`{table.name}` needs {wanted} here, not a list of {len(node.entries)}"
            raise Diagnostic(message, node.span)
        entries = []
        for row in node.entries:
            entries += _table_entries(row, shape[1:], table, checker)
        return entries
    if shape:
        raise Diagnostic(f"`{table.name}` needs a list of {shape[0]} entries here", node.span)
    checker.scope.inlined.size = 0  # entries are data, and add nothing to the code
    entry = checker.value(node)
    is_wide = entry.type.scalar is I64 and table.element is not Element.F32  # its range is checked below
    entry_type = typed.ValueType(I64 if is_wide else table.element.promoted)
    constant = require_constant(require_type(entry, entry_type, what), what)
    value = constant.value
    if table.element is Element.U32 and not is_wide:
        # A literal counts as it was written, and any other `i32` by its bits.
        value = int(value) & I32.mask if constant.literal is None else constant.literal
    least, greatest = table.element.limits
    if not entry_type.is_float and not least <= value <= greatest:
        message = f"{value} is outside {table.element.value}, which holds {least} to {greatest}"
        raise Diagnostic(message, node.span)
    return [value]


def _choose_kernel(kernels: dict[str, typed.Function], name: str | None, source: Source) -> typed.Function:
    names = ", ".join(kernels)
    if not kernels:
        raise Diagnostic("the file has no kernel", Span(source, 1), "write `kernel name(parameters) { ... }`")
    if name is None and len(kernels) > 1:
        span = list(kernels.values())[1].span
        raise Diagnostic(f"the file has several kernels: {names}", span, "pick one with `--kernel NAME`")
    if name is not None and name not in kernels:
        message = f"{source.name} has no kernel `{name}`"
        raise Diagnostic(message, hint=suggestion(name, kernels) or f"it has {names}")
    return kernels[name or next(iter(kernels))]


def _with_signature(function: typed.Function) -> typed.Kernel:
    parameters = []
    for parameter in function.parameters:
        if isinstance(parameter, typed.Array):
            sizes = tuple(size_text(size) for size in parameter.sizes)
            parameters.append(Parameter(parameter.name, parameter.element, parameter.role, sizes))
        else:
            parameters.append(Parameter(parameter.name, Element.of(parameter.type.scalar)))
    returns = Element.of(function.result.type.scalar) if function.result else None
    return typed.Kernel(function, Signature(function.name, tuple(parameters), returns))
