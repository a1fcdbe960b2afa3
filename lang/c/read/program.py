"""The source files of a unit as one program, whose functions and variables are read when they are reached."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial

from clang.cindex import Cursor

from lang.c import ctype, syntax
from lang.c.ctype import refusal
from lang.c.read import libclang, types
from lang.c.read.errors import Errors, declarations
from lang.c.read.files import RUNTIME, Files
from lang.c.read.initialisers import read_initialiser
from lang.c.read.libclang import kind_name
from lang.c.read.prototypes import prototype
from lang.c.read.statements import StatementReader
from lang.c.syntax import Storage
from lang.diagnostics import Diagnostic, Note, Span, suggestion
from lang.translation import Unit

_MOST_LISTED = 8  # functions, in a message


class Program:
    """Finds the definition of a name in any of the files, as a linker would."""

    def __init__(self, unit: Unit) -> None:
        self.files = Files(unit)
        self.types = types.TypeReader(unit.c.double_as_float)
        self._unit = unit
        self._readers = [_FileReader(self, path) for path in (unit.path, *unit.c.sources)]
        self._home = self._readers[0]  # of the kernel

    def kernel(self) -> syntax.Function:
        """Return the function that the unit names, or else the only one that it can mean."""
        name = self._unit.kernel or self._obvious_kernel()
        for reader in self._readers:
            if definition := reader.functions.get(name) or reader.renamed_function(name):
                self._home = reader
                return reader.read_function(definition)
        for reader in self._readers:  # an unclosed brace may have swallowed it
            reader.errors.check_all_for(name)
        known = [name for reader in self._readers for name in reader.own_functions()]
        hint = suggestion(name, known) or f"it defines {_listed(known)}; a macro may hide others, so check -D"
        raise Diagnostic(f"{self._unit.path} defines no function `{name}`", hint=hint)

    def _obvious_kernel(self) -> str:
        reader = self._readers[0]
        names = [name for name in reader.own_functions() if name != "main"] or reader.own_functions()
        if not names:
            span = Span(self.files.source(self._unit.path), 1)
            raise Diagnostic("the file defines no function", span, "a macro may hide it, so check -D")
        public = [name for name in names if _is_external(reader.functions[name])]
        stem = os.path.splitext(os.path.basename(self._unit.path))[0]
        for choice in (names, public, [name for name in names if name == stem]):
            if len(choice) == 1:
                return choice[0]
        span = self.files.span_at(reader.functions[names[1]].location)
        message = f"the file has several functions: {_listed(names)}"
        raise Diagnostic(message, span, "pick one with `--kernel NAME`")

    @property
    def kernel_path(self) -> str:
        return self._home.path

    def is_visible(self, variable: syntax.Variable | None) -> bool:
        """Return whether code at the end of the kernel's file could name a variable."""
        declaration = self._home.globals.get(variable.name) if variable and variable.is_global else None
        return declaration is not None and self._home.variable(declaration) is variable

    def global_names(self) -> list[str]:
        """Return the names of the variables that the files define."""
        everything = (pair for reader in self._readers for pair in reader.globals.items())
        return [name for name, each in everything if _rank(each)[0] > 0 and not types.is_const(each.type)]

    def runtime(self, name: str) -> syntax.Function | None:
        """Return a function of our own run-time header."""
        reader = self._readers[0]
        definition = reader.functions.get(f"__kc_{name}")
        return None if definition is None else reader.read_function(definition)

    def external_function(self, name: str) -> syntax.Function | None:
        found = [(each, each.functions[name]) for each in self._readers if name in each.functions]
        found = [(reader, definition) for reader, definition in found if _is_external(definition)]
        if len(found) > 1:
            first, second = (self.files.span_at(definition.location) for _, definition in found[:2])
            raise Diagnostic(f"`{name}` is defined twice", second, notes=[Note("the other one", first)])
        return found[0][0].read_function(found[0][1]) if found else None

    def external_variable(self, name: str) -> tuple[_FileReader, Cursor]:
        """Return the declaration that says most about a global variable, and the reader of its file."""
        found = [(each, each.globals[name]) for each in self._readers if name in each.globals]
        return max((pair for pair in found if _is_external(pair[1])), key=lambda pair: _rank(pair[1]))

    def other_uses(self, variable: syntax.Variable, inlined: set[str]) -> tuple[Span | None, Span | None]:
        """Return a place outside these functions that uses a static variable, and one that may change it."""
        for reader in self._readers:
            for declaration, known in reader.variables.values():
                if known is variable:
                    return reader.other_uses(declaration, inlined)
        return None, None


class _FileReader(StatementReader):
    """Reads the declarations of one source file."""

    def __init__(self, program: Program, path: str) -> None:
        super().__init__(program.files, program.types)
        self._program, self.path = program, path
        self._parsed = program.files.parse(path)
        self.errors = Errors(self._parsed, path, program.files)
        self.functions: dict[str, Cursor] = {}
        self.globals: dict[str, Cursor] = {}
        for each in declarations(self._parsed.cursor):
            kind = kind_name(each)
            if kind == "FUNCTION_DECL" and each.is_definition():
                self.functions.setdefault(each.spelling, each)
            elif kind == "VAR_DECL":
                self._note_global(each)
        self.variables: dict[int, tuple[Cursor, syntax.Variable]] = {}
        self._read: dict[int, syntax.Function] = {}

    def _note_global(self, declaration: Cursor) -> None:
        earlier = self.globals.get(declaration.spelling, declaration)
        self.globals[declaration.spelling] = max(declaration, earlier, key=_rank)

    def own_functions(self) -> list[str]:
        """Return the names of the functions that the file defines itself, and not in a header."""
        main = self._parsed.spelling
        return [name for name, each in self.functions.items() if each.location.file.name == main]

    def renamed_function(self, name: str) -> Cursor | None:
        """Return the function that is written with this name, if a macro gives it another."""
        found = []
        for own_name in self.own_functions():
            span = self.files.span_at(self.functions[own_name].location)
            written = span.source.line(span.line)[span.column - 1 :]
            if re.match(rf"{re.escape(name)}\b", written):
                found.append(self.functions[own_name])
        return found[0] if len(found) == 1 else None

    def function(self, declaration: Cursor) -> syntax.Function | None:
        definition = declaration.get_definition()
        if definition is not None:
            return self.read_function(definition)
        self.errors.check(declaration)
        return self._program.external_function(declaration.spelling)

    def read_function(self, definition: Cursor) -> syntax.Function:
        if _key(definition) in self._read:
            return self._read[_key(definition)]
        self.errors.check(definition)
        span = self._name_span(definition)
        written = definition.type.get_canonical()
        if written.kind.name == "FUNCTIONPROTO" and written.is_function_variadic():
            raise refusal("a function with `...`", span, "give it a fixed list of parameters")
        self.current, self.declared, self.has_labels = definition, [], False
        parameters = tuple(map(self.variable, definition.get_arguments()))
        bodies = [child for child in definition.get_children() if kind_name(child) == "COMPOUND_STMT"]
        if not bodies:
            raise refusal(
                f"`{definition.spelling}`, which has no body of its own,", span, "write it in plain C"
            )
        body = self.statement(bodies[-1])
        for variable in self.declared if self.has_labels else ():
            variable.may_change = True
        returns = self.types.read(definition.result_type)
        is_runtime = definition.location.file.name == str(RUNTIME)
        names = definition.spelling, definition.mangled_name
        function = syntax.Function(
            *names,
            parameters,
            returns,
            body,
            span,
            partial(prototype, definition),
            _is_external(definition),
            is_runtime,
        )
        return self._read.setdefault(_key(definition), function)

    def _name_span(self, declaration: Cursor) -> Span:
        span = self.files.span_at(declaration.location)
        return Span(span.source, span.line, span.column, max(1, len(declaration.spelling)))

    def variable(self, declaration: Cursor) -> syntax.Variable:
        if _is_external(declaration):
            self.errors.check(declaration)
            if declaration.spelling not in self.globals:  # it is declared inside a function
                self._note_global(declaration)
            reader, best = self._program.external_variable(declaration.spelling)
            return reader.read_variable(best)
        if declaration.linkage.name == "INTERNAL":
            known = self.globals.get(declaration.spelling, declaration)
            declaration = known if known.canonical == declaration.canonical else declaration
        return self.read_variable(declaration)

    def read_variable(self, declaration: Cursor) -> syntax.Variable:
        if _key(declaration) in self.variables:
            return self.variables[_key(declaration)][1]
        written = declaration.type
        value = libclang.initialiser(declaration) if kind_name(declaration) == "VAR_DECL" else None
        own = self.types.read(written, self._lengths(declaration, value))
        variable = syntax.Variable(
            declaration.spelling, own, self._name_span(declaration), _storage(declaration)
        )
        self.variables[_key(declaration)] = declaration, variable
        variable.is_const, variable.is_volatile = types.is_const(written), types.is_volatile(written)
        variable.is_global = declaration.linkage.name != "NO_LINKAGE"
        variable.is_defined = _rank(declaration)[0] > 0
        if kind_name(declaration) == "PARM_DECL":
            variable.is_restrict = types.is_restrict(declaration)
            if isinstance(own, ctype.Array):
                variable.type, variable.declared_length = ctype.Pointer(own.element), own.length
        if variable.storage is not Storage.AUTOMATIC:
            self.errors.check(declaration)
        if value is not None:
            if isinstance(own, ctype.Array) and kind_name(value) not in ("INIT_LIST_EXPR", "STRING_LITERAL"):
                first = self.expression(value).type  # it is a pointer, if `typeof` named an array parameter
                variable.type = first if isinstance(first, ctype.Pointer) else own
            shared = None if variable.storage is Storage.AUTOMATIC else variable.span
            variable.initialiser = tuple(
                read_initialiser(value, variable.type, partial(self.entry, shared=shared))
            )
        return variable

    def _lengths(self, declaration: Cursor, value: Cursor | None) -> Iterator[int | syntax.Expression]:
        """Yield the lengths in a declarator, from the innermost out."""
        for child in declaration.get_children():
            is_value = value is not None and child.extent == value.extent
            if child.kind.is_expression() and not is_value:
                constant = _constant_length(child)
                yield self.expression(child) if constant is None else constant

    def other_uses(self, declaration: Cursor, inlined: set[str]) -> tuple[Span | None, Span | None]:
        used = changed = None
        users = [each for name, each in self.functions.items() if name not in inlined]
        for user in (*users, *self.globals.values()):
            if user.location.file.name == str(RUNTIME):
                continue
            for use, is_read in _uses(user, declaration.canonical, is_read=False):
                used = used or self.files.span(use)
                changed = changed or (None if is_read else self.files.span(use))
        return used, changed


def _uses(cursor: Cursor, declaration: Cursor, is_read: bool) -> Iterator[tuple[Cursor, bool]]:
    """Yield each mention of a variable, and whether it only loads a number from it."""
    kind = kind_name(cursor)
    if kind == "DECL_REF_EXPR" and cursor.referenced.canonical == declaration:
        yield cursor, is_read
    if kind == "UNEXPOSED_EXPR":  # a conversion that gives no pointer is a load
        is_read = is_read or "*" not in cursor.type.get_canonical().spelling
    elif kind not in ("ARRAY_SUBSCRIPT_EXPR", "MEMBER_REF_EXPR", "PAREN_EXPR"):
        is_read = kind == "CXX_UNARY_EXPR"
    for child in cursor.get_children():
        yield from _uses(child, declaration, is_read)


def _constant_length(length: Cursor) -> int | None:
    """Return a length if it is a constant to C, for which even a `const` variable is not."""
    names = (each for each in length.walk_preorder() if kind_name(each) == "DECL_REF_EXPR")
    has_variable = any(kind_name(name.referenced) != "ENUM_CONSTANT_DECL" for name in names)
    is_size = any(kind_name(each) == "CXX_UNARY_EXPR" for each in length.walk_preorder())
    value = libclang.evaluate(length)
    return int(value) if value is not None and (is_size or not has_variable) else None


def _key(declaration: Cursor) -> int:
    return int(declaration.data[0])


def _is_external(declaration: Cursor) -> bool:
    return bool(declaration.linkage.name == "EXTERNAL")


def _storage(declaration: Cursor) -> Storage:
    if _is_external(declaration):
        return Storage.EXTERNAL
    is_static = declaration.storage_class.name == "STATIC" or declaration.linkage.name != "NO_LINKAGE"
    return Storage.STATIC if is_static else Storage.AUTOMATIC


def _rank(declaration: Cursor) -> tuple[int, int]:
    """Order a variable's declarations: `extern`, then a tentative definition, then one with a value."""
    size = declaration.type.get_size()
    if kind_name(declaration) == "VAR_DECL" and libclang.initialiser(declaration) is not None:
        return 2, size
    return int(declaration.storage_class.name != "EXTERN"), size


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_MOST_LISTED]) + (", ..." if len(names) > _MOST_LISTED else "") or "none"
