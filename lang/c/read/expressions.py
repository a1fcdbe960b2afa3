"""Turns clang's cursors for expressions into our syntax."""

from __future__ import annotations

import ast
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from clang.cindex import Cursor

from lang.c import ctype, syntax
from lang.c.ctype import CType, refusal
from lang.c.read import libclang
from lang.c.read.files import Files
from lang.c.read.initialisers import read_initialiser
from lang.c.read.libclang import kind_name
from lang.c.read.types import DOUBLE, FUNCTION, TypeReader
from lang.c.syntax import Expression
from lang.diagnostics import LimitExceeded, Span
from lang.limits import MAX_TREE_DEPTH

_CONSTANTS = ("INTEGER_LITERAL", "FLOATING_LITERAL", "CHARACTER_LITERAL", "CXX_BOOL_LITERAL_EXPR")
_CASTS = (
    *("CSTYLE_CAST_EXPR", "CXX_STATIC_CAST_EXPR", "CXX_REINTERPRET_CAST_EXPR", "CXX_CONST_CAST_EXPR"),
    "CXX_FUNCTIONAL_CAST_EXPR",
)
# libclang shows a parameter that is written as an array with that type, and so too what is made from it.
_NEVER_ARRAYS = (*_CASTS, "CONDITIONAL_OPERATOR", "BINARY_OPERATOR", "StmtExpr")
_STEPS = ("x++", "x--", "++x", "--x")
_ALLOCATION = "use an array of constant size, or let the caller pass the memory"
_NOT_FINITE = re.compile(r"__builtin_(inf|nan|huge_val)f?")  # the calls behind `INFINITY` and `NAN`
_BY_KIND = {
    "GENERIC_SELECTION_EXPR": ("`_Generic`", "call the function for the type in hand"),
    "CXX_NEW_EXPR": ("`new`", _ALLOCATION),
    "CXX_DELETE_EXPR": ("`delete`", _ALLOCATION),
    "CXX_UNARY_EXPR": ("`sizeof` of a variable-length array", "multiply its length by an element's size"),
    "ADDR_LABEL_EXPR": ("the address of a label", "use a `switch`"),
}


class ExpressionReader(ABC):
    """Reads the expressions of one file."""

    def __init__(self, files: Files, types: TypeReader) -> None:
        self.files = files
        self.types = types
        self._depth = 0

    @abstractmethod
    def variable(self, declaration: Cursor) -> syntax.Variable:
        """Return the variable that a declaration stands for."""

    @abstractmethod
    def function(self, declaration: Cursor) -> syntax.Function | None:
        """Return the function that a declaration stands for, if its body is in sight."""

    @abstractmethod
    def statement(self, cursor: Cursor) -> syntax.Statement:
        """Read a statement."""

    @contextmanager
    def nested(self, cursor: Cursor) -> Iterator[None]:
        """Count a level of statements and operators, of which too many would overflow the stack."""
        self._depth += 1
        if self._depth > MAX_TREE_DEPTH:
            message = f"operators and statements are nested more than {MAX_TREE_DEPTH:,} deep"
            raise LimitExceeded(message, self.files.span_at(cursor.location), "split the expression")
        yield
        self._depth -= 1

    def expression(self, cursor: Cursor) -> Expression:
        with self.nested(cursor):
            return self._expression(cursor)

    def _expression(self, cursor: Cursor) -> Expression:
        kind, span, own = kind_name(cursor), self.files.span(cursor), self.types.read(cursor.type)
        if kind in _CONSTANTS or kind == "CXX_UNARY_EXPR":
            return self._constant(cursor, own, span) or self._refused(kind, own, span)
        children = list(cursor.get_children())
        if isinstance(own, ctype.Array) and kind in _NEVER_ARRAYS:
            own = ctype.Pointer(own.element)
        if kind in _CASTS or (kind == "UNEXPOSED_EXPR" and self._is_conversion(cursor, children)):
            return self._cast(cursor, children[-1], own, span)
        match kind:
            case "PAREN_EXPR":
                return self.expression(children[0])
            case "DECL_REF_EXPR":
                return self._name(cursor, own, span)
            case "UNARY_OPERATOR":
                return _unary(libclang.unary_operator(cursor), self.expression(children[0]), own, span)
            case "BINARY_OPERATOR" | "COMPOUND_ASSIGNMENT_OPERATOR":
                left, right = map(self.expression, children)
                return _binary(libclang.binary_operator(cursor), left, right, own, span)
            case "ARRAY_SUBSCRIPT_EXPR":
                return _subscript(*map(self.expression, children), own=own, span=span)
            case "CONDITIONAL_OPERATOR":
                return syntax.Conditional(own, span, *map(self.expression, children))
            case "MEMBER_REF_EXPR" if children:
                return self._member(cursor, self.expression(children[0]), own, span)
            case "CALL_EXPR":
                return self._call(cursor, own, span)
            case "StmtExpr":
                statements = tuple(map(self.statement, children[0].get_children()))
                return syntax.StatementExpression(own, span, statements)
            case "STRING_LITERAL":
                return _string(cursor.spelling, own, span)
            case "COMPOUND_LITERAL_EXPR":
                parts = tuple(read_initialiser(children[-1], own, self.entry))
                variable = syntax.Variable("literal", own, span, may_change=True, initialiser=parts)
                return syntax.CompoundLiteral(own, span, variable)
            case "CXX_NULL_PTR_LITERAL_EXPR" | "GNU_NULL_EXPR":
                return syntax.Cast(own, span, syntax.Literal(ctype.INT, span, 0))
        return self._constant(cursor, own, span) or self._refused(kind, own, span)

    def entry(self, cursor: Cursor, own: CType, shared: Span | None = None) -> Expression:
        """Read an entry of an initialiser. Those of a table, which may have thousands, share one span."""
        if shared and isinstance(own := ctype.innermost(own), ctype.Arithmetic) and not own.is_bool:
            value = libclang.evaluate(cursor)
            if isinstance(value, float if own.is_float else int):
                return syntax.Literal(own, shared, value)
        return self.expression(cursor)

    def _refused(self, kind: str, own: CType, span: Span) -> Expression:
        if isinstance(own, ctype.Unsupported):
            return syntax.Refused(own, span, own.refusal(span))
        construct, hint = _BY_KIND.get(kind, (f"the expression `{span.text}`", "write it in standard C"))
        return syntax.Refused(own, span, refusal(construct, span, hint))

    def _constant(self, cursor: Cursor, own: CType, span: Span) -> Expression | None:
        if not isinstance(own, ctype.Arithmetic) or (kind_name(cursor) != "CXX_UNARY_EXPR" and _acts(cursor)):
            return None
        value = libclang.evaluate(cursor)
        return None if value is None else syntax.Literal(own, span, value)

    def _is_conversion(self, cursor: Cursor, children: list[Cursor]) -> bool:
        """Return whether a cursor that libclang does not explain is an implicit cast, which has no text."""
        return len(children) == 1 and children[0].extent == cursor.extent

    def _cast(self, cursor: Cursor, child: Cursor, own: CType, span: Span) -> Expression:
        operand = self.expression(child)
        if operand.type is DOUBLE and (constant := self._constant(cursor, own, span)):
            return constant  # as in `float half = 0.5`, which needs no arithmetic on doubles
        is_implicit = kind_name(cursor) == "UNEXPOSED_EXPR"
        if isinstance(operand.type, ctype.Array) and is_implicit:
            return syntax.Cast(ctype.Pointer(operand.type.element), span, operand)
        is_same = isinstance(own, ctype.Array) or ctype.is_variable(operand.type)
        if own == operand.type or (is_implicit and is_same):
            return operand
        return syntax.Cast(own, span, operand)

    def _name(self, cursor: Cursor, own: CType, span: Span) -> Expression:
        declaration = cursor.referenced
        kind = kind_name(declaration)
        if kind in ("VAR_DECL", "PARM_DECL"):
            variable = self.variable(declaration)
            return syntax.Name(variable.type, span, variable)
        return self._constant(cursor, own, span) or self._refused(kind, own, span)

    def _member(self, cursor: Cursor, whole: Expression, own: CType, span: Span) -> Expression:
        if isinstance(whole.type, ctype.Pointer):
            whole = syntax.Dereference(whole.type.target, whole.span, whole)
        if not cursor.spelling.isidentifier():  # an anonymous member, whose own field comes next
            return whole
        path = _find_field(whole.type, cursor.spelling)
        if not path:
            return self._refused("", whole.type, span)
        for record, field in path:
            whole = syntax.Member(field.type, span, whole, record, field)
        return whole

    def _call(self, cursor: Cursor, own: CType, span: Span) -> Expression:
        callee = cursor.referenced
        if _NOT_FINITE.fullmatch(cursor.spelling) and (constant := self._constant(cursor, own, span)):
            return constant
        arguments = tuple(map(self.expression, cursor.get_arguments()))
        kind = kind_name(callee) if callee is not None else ""
        if kind == "FUNCTION_DECL" and _is_direct(cursor):
            return syntax.Call(own, span, callee.spelling, arguments, lambda: self.function(callee))
        # C++ makes and copies even a plain struct by calls.
        if kind == "CONSTRUCTOR" and isinstance(own, ctype.Record):
            empty = syntax.Variable("literal", own, span, may_change=True, initialiser=())
            return arguments[0] if arguments else syntax.CompoundLiteral(own, span, empty)
        if kind == "CXX_METHOD" and callee.spelling == "operator=" and isinstance(own, ctype.Record):
            return _binary("=", arguments[0], arguments[-1], own, span)
        if kind in ("CXX_METHOD", "CONSTRUCTOR", "CONVERSION_FUNCTION"):
            error = refusal(f"the C++ method `{callee.spelling}`", span, "write the kernel in plain C")
            return syntax.Refused(own, span, error)
        return syntax.Refused(own, span, FUNCTION.refusal(span))


def _acts(cursor: Cursor) -> bool:
    """Return whether an expression may have a side effect, which clang's evaluation would lose."""
    for part in cursor.walk_preorder():
        kind = kind_name(part)
        if kind in ("COMPOUND_ASSIGNMENT_OPERATOR", "StmtExpr"):
            return True
        if kind == "CALL_EXPR" and not part.spelling.startswith("__builtin_"):
            return True
        if kind == "BINARY_OPERATOR" and libclang.binary_operator(part) == "=":
            return True
        if kind == "UNARY_OPERATOR" and libclang.unary_operator(part) in _STEPS:
            return True
    return False


def _is_direct(call: Cursor) -> bool:
    """Return whether a call names its function, rather than computing it."""
    callee = next(call.get_children())
    while kind_name(callee) in ("UNEXPOSED_EXPR", "PAREN_EXPR"):
        callee = next(callee.get_children())
    return kind_name(callee) == "DECL_REF_EXPR"


def _mark_changed(target: Expression) -> None:
    if isinstance(target, syntax.Name):
        target.variable.may_change = True


def _unary(operator: str, operand: Expression, own: CType, span: Span) -> Expression:
    match operator:
        case _ if operator in _STEPS:
            _mark_changed(operand)
            one = syntax.Literal(ctype.INT, span, 1)
            return syntax.Assignment(operand.type, span, operator[1], operand, one, operator[0] == "x")
        case "&":
            _mark_changed(operand)
            return syntax.AddressOf(ctype.Pointer(operand.type), span, operand)
        case "*" if isinstance(operand.type, ctype.Pointer):
            return syntax.Dereference(operand.type.target, span, operand)
        case "+" | "__extension__":
            return operand
        case "-" | "~" | "!":
            return syntax.Unary(own, span, operator, operand)
    return syntax.Refused(own, span, refusal(f"the operator `{operator}`", span, "write it in standard C"))


def _binary(operator: str, left: Expression, right: Expression, own: CType, span: Span) -> Expression:
    if operator.endswith("=") and operator not in ("==", "!=", "<=", ">="):
        if isinstance(left.type, ctype.Array):
            error = refusal("`typeof` of a parameter that is written as an array", span, "declare a pointer")
            return syntax.Refused(own, span, error)
        _mark_changed(left)
        return syntax.Assignment(left.type, span, operator[:-1], left, right)
    if operator in ("+", "-") and not isinstance(own, ctype.Arithmetic):
        own = left.type if isinstance(left.type, ctype.Pointer) else right.type
    return syntax.Binary(own, span, operator, left, right)


def _subscript(*operands: Expression, own: CType, span: Span) -> Expression:
    for pointer, index in (operands, operands[::-1]):
        if isinstance(pointer.type, ctype.Pointer):
            element = syntax.Binary(pointer.type, span, "+", pointer, index)
            return syntax.Dereference(pointer.type.target, span, element)
    return syntax.Refused(own, span, refusal("a vector type", span, "use an array and a loop"))


def _find_field(own: CType, name: str) -> list[tuple[ctype.Record, ctype.Field]]:
    """Return the way to a field, through any anonymous members."""
    for field in own.fields if isinstance(own, ctype.Record) else ():
        assert isinstance(own, ctype.Record)
        if field.name == name:
            return [(own, field)]
        if not field.name and (inner := _find_field(field.type, name)):
            return [(own, field), *inner]
    return []


def _string(spelling: str, own: CType, span: Span) -> Expression:
    """Return a string as a constant array. clang spells it in ASCII, with the escapes that Python has."""
    if not spelling.startswith('"') or not isinstance(own, ctype.Array | ctype.Pointer):
        return syntax.Refused(own, span, refusal("a wide string", span, "list its characters as numbers"))
    element = own.element if isinstance(own, ctype.Array) else own.target
    char = ctype.integer(1, signed=not (isinstance(element, ctype.Arithmetic) and element.is_unsigned))
    data = ast.literal_eval(f"b{spelling}") + b"\0"
    parts = tuple(syntax.Initial(at, char, syntax.Literal(char, span, byte)) for at, byte in enumerate(data))
    whole = ctype.Array(char, len(data))
    variable = syntax.Variable("string", whole, span, syntax.Storage.STATIC, is_const=True, initialiser=parts)
    return syntax.Name(whole, span, variable)
