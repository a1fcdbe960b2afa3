"""The checker: a file's text in, a typed kernel out, or a `Diagnostic` for the first mistake.

Items may stand in any order, since each is checked when it is first used. Those that are never used are
checked as well.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from attrs import evolve

from lang import syntax, typed
from lang.check.imports import FileReader, ImportResolver
from lang.check.operators import require_constant, require_type
from lang.check.promises import find_promises
from lang.check.scope import Entity, InlinedSize, Scope
from lang.check.sizes import size_text
from lang.check.statements import StatementChecker
from lang.check.tables import file_entries, written_entries
from lang.diagnostics import Diagnostic, Source, Span, suggestion
from lang.files import NamedFile
from lang.limits import deep_recursion
from lang.parser import parse_expression
from lang.signature import Element, Parameter, Role, Signature


def check(
    source: Source,
    defines: Mapping[str, str] | None = None,
    kernel: str | None = None,
    files: Mapping[str, NamedFile] | None = None,
) -> typed.Kernel:
    """Check a file and return its kernel. `defines` override constants, and `kernel` picks among several.

    With the `files` of an earlier check, this one reads nothing from disk.
    """
    with deep_recursion():
        program = _Program(source, defines or {}, files or {})
        function = _choose_kernel(program.check_all(), kernel, source)
        promises, checked_on_entry = find_promises(function)
        signature = evolve(_signature(function), promises=promises)
        return typed.Kernel(function, signature, program.reader.files, checked_on_entry)


def check_helpers(source: Source) -> Mapping[str, typed.Kernel]:
    """Return each helper of the file as a kernel of its own, checked when it is asked for."""
    return _Helpers(_Program(source, {}, {}))


class _Program:
    """The constants, helpers and kernels of a file and its imports, each checked at most once."""

    def __init__(self, source: Source, defines: Mapping[str, str], files: Mapping[str, NamedFile]) -> None:
        self.reader = FileReader(files)
        imports = ImportResolver(self.reader)
        self.main = imports.load(source)
        self._homes = imports.homes
        constants = [name for name, item in self.main.items.items() if isinstance(item, syntax.Constant)]
        for name in defines:
            if name not in constants:
                message = f"-D {name}: {source.name} has no such constant"
                raise Diagnostic(message, hint=suggestion(name, constants))
        self._defines = defines
        self._checked: dict[syntax.Item, Entity] = {}
        self._in_progress: dict[syntax.Item, Scope] = {}
        self._helper_sizes: dict[typed.Function, InlinedSize] = {}

    def check_all(self) -> dict[str, typed.Function]:
        """Check every item, and return the main file's own kernels by name."""
        kernels = {}
        for item, home in self._homes.items():
            entity = self.resolve(item, item.name.span)
            if home is self.main and isinstance(item, syntax.Function) and item.is_kernel:
                assert isinstance(entity, typed.Function)
                kernels[entity.name] = entity
        return kernels

    def resolve(self, item: syntax.Item, use: Span) -> Entity:
        """Return what an item means, checking it if this is its first use."""
        if item in self._in_progress:
            items = list(self._in_progress)
            chain = " -> ".join(each.name.name for each in (*items[items.index(item) :], item))
            hint = "calls are inlined, so they cannot be recursive"
            message = f"`{item.name.name}` depends on itself: {chain}"
            raise Diagnostic(message, use, hint if isinstance(item, syntax.Function) else None)
        if item not in self._checked:
            user = next(reversed(self._in_progress.values()), None)
            scope = self._in_progress[item] = Scope(
                self._homes[item], self.resolve, user.depth + 1 if user else 0
            )
            checker = StatementChecker(scope, self._helper_sizes)
            if isinstance(item, syntax.Function):
                function = checker.function(item)
                self._checked[item] = function
                self._helper_sizes[function] = scope.inlined
            else:
                self._checked[item] = self._constant(item, checker)
            del self._in_progress[item]
        return self._checked[item]

    def _constant(self, item: syntax.Constant, checker: StatementChecker) -> Entity:
        name = item.name.name
        what = f"the value of `{name}`"
        if item.type and item.type.sizes:
            if name in self._defines:
                raise Diagnostic(f"-D {name}: a table cannot be overridden", item.name.span)
            table = checker.array(item.name, item.type, Role.TABLE)
            shape = typed.constant_shape(table.sizes) or ()
            if isinstance(item.value, syntax.Path):
                return evolve(table, data=tuple(file_entries(item.value, shape, table, self.reader)))
            return evolve(table, data=tuple(written_entries(item.value, shape, table, checker)))
        if isinstance(item.value, syntax.Path):
            hint = f"write `const {name}: i8[64][64] = file(...)`, with the file's own shape"
            raise Diagnostic("a table needs its type and size", item.name.span, hint)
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

    def __init__(self, program: _Program) -> None:
        self._program = program
        self._helpers = {
            name: item for name, item in program.main.items.items() if isinstance(item, syntax.Function)
        }

    def __getitem__(self, name: str) -> typed.Kernel:
        helper = self._helpers[name]
        function = self._program.resolve(helper, helper.name.span)
        assert isinstance(function, typed.Function)
        return typed.Kernel(function, _signature(function))

    def __iter__(self) -> Iterator[str]:
        return iter(self._helpers)

    def __len__(self) -> int:
        return len(self._helpers)


def _choose_kernel(kernels: dict[str, typed.Function], name: str | None, source: Source) -> typed.Function:
    names = ", ".join(kernels)
    if not kernels:
        raise Diagnostic("the file has no kernel", Span(source, 1), "write `kernel name(parameters) { ... }`")
    if name is None and len(kernels) > 1:
        called = {node.helper for kernel in kernels.values() for node in typed.calls(kernel)}
        outermost = [kernel for kernel in kernels.values() if kernel not in called]
        if len(outermost) == 1:
            return outermost[0]
        span = list(kernels.values())[1].span
        raise Diagnostic(f"the file has several kernels: {names}", span, "pick one with `--kernel NAME`")
    if name is not None and name not in kernels:
        message = f"{source.name} has no kernel `{name}`"
        raise Diagnostic(message, hint=suggestion(name, kernels) or f"it has {names}")
    return kernels[name or next(iter(kernels))]


def _signature(function: typed.Function) -> Signature:
    parameters = []
    for parameter in function.parameters:
        if isinstance(parameter, typed.Array):
            sizes = tuple(size_text(size) for size in parameter.sizes)
            parameters.append(Parameter(parameter.name, parameter.element, parameter.role, sizes))
        else:
            parameters.append(Parameter(parameter.name, Element.of(parameter.type.scalar)))
    returns = Element.of(function.result.type.scalar) if function.result else None
    return Signature(function.name, tuple(parameters), returns)
