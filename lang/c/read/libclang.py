"""The parts of libclang's C interface that its Python binding lacks."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from clang import cindex
from clang.cindex import Cursor

from lang.types import Number

KEEP_GOING = 0x200  # an option of parsing: a missing header does not end it

# Both are in the order of their enumerations in clang-c/Index.h.
_BINARY = "? .* ->* * / % + - << >> <=> < > <= >= == != & ^ | && || = *= /= %= += -= <<= >>= &= ^= |= ,"
_UNARY = "? x++ x-- ++x --x & * + - ~ ! __real __imag __extension__ co_await"
_INTEGER, _FLOAT = 1, 2  # the kinds of result of an evaluation


@cache
def _function(name: str, result: Any, *parameters: Any) -> Callable[..., Any]:
    """Return a function of the library, under a prototype of our own so that the binding's is untouched."""
    return ctypes.CFUNCTYPE(result, *parameters)((f"clang_{name}", cindex.conf.lib))


def binary_operator(cursor: Cursor) -> str:
    return _BINARY.split()[int(_function("getCursorBinaryOperatorKind", ctypes.c_int, Cursor)(cursor))]


def unary_operator(cursor: Cursor) -> str:
    return _UNARY.split()[int(_function("getCursorUnaryOperatorKind", ctypes.c_int, Cursor)(cursor))]


def kind_name(cursor: Cursor) -> str:
    """Return the name of the cursor's kind. The binding has none for the newest kinds."""
    try:
        return str(cursor.kind.name)
    except ValueError:
        return "UNKNOWN"


def evaluate(cursor: Cursor) -> Number | None:
    """Return the value of an expression, if clang can tell it. Any side effects are ignored."""
    result = _function("Cursor_Evaluate", ctypes.c_void_p, Cursor)(cursor)
    if not result:
        return None
    kind = _function("EvalResult_getKind", ctypes.c_int, ctypes.c_void_p)(result)
    value = None
    if kind == _INTEGER:
        value = _function("EvalResult_getAsLongLong", ctypes.c_longlong, ctypes.c_void_p)(result)
    elif kind == _FLOAT:
        value = _function("EvalResult_getAsDouble", ctypes.c_double, ctypes.c_void_p)(result)
    _function("EvalResult_dispose", None, ctypes.c_void_p)(result)
    return value


def initialiser(variable: Cursor) -> Cursor | None:
    """Return the expression after the `=` of a declaration."""
    found = _function("Cursor_getVarDeclInitializer", Cursor, Cursor)(variable)
    return Cursor.from_cursor_result(found, None, [variable])


def is_anonymous_member(record: Cursor) -> bool:
    """Return whether a struct or union lends its fields to the one around it."""
    return bool(_function("Cursor_isAnonymousRecordDecl", ctypes.c_uint, Cursor)(record))


def expanded_text(declaration: Cursor) -> str:
    """Return a declaration as clang prints it, with no macro left."""
    printer = _function("getCursorPrettyPrinted", cindex._CXString, Cursor, ctypes.c_void_p)
    return str(cindex._CXString.from_result(printer(declaration, None)))


def identity(statement: Cursor) -> int:
    """Return a number that is the same for every cursor of one statement or expression."""
    return int(statement.data[1])
