"""Turns clang's cursors for statements into our syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator

from clang.cindex import Cursor

from lang.c import ctype, syntax
from lang.c.ctype import refusal
from lang.c.read import libclang
from lang.c.read.expressions import ExpressionReader
from lang.c.read.libclang import kind_name
from lang.c.syntax import Block, Statement
from lang.diagnostics import Span

_TOKENS = re.compile(r""""(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*'|\w+|\S""")
_ASSEMBLY = ("inline assembly", "select the plain C version, which libraries keep behind a macro, with -D")
_BY_KIND = {
    "ASM_STMT": _ASSEMBLY,
    "MS_ASM_STMT": _ASSEMBLY,
    "INDIRECT_GOTO_STMT": ("a computed `goto`", "use a `switch`"),
    "CASE_STMT": ("a `case` inside another statement", "give each `case` its own code, and loop afterwards"),
    "DEFAULT_STMT": ("a `default` inside another statement", "put it directly in the `switch`"),
}


class StatementReader(ExpressionReader):
    """Reads the statements of one file."""

    current: Cursor  # the function that is being read
    declared: list[syntax.Variable]  # its local variables so far
    has_labels: bool  # whether it has a `goto`

    def statement(self, cursor: Cursor) -> Statement:
        with self.nested(cursor):
            return self._statement(cursor)

    def _statement(self, cursor: Cursor) -> Statement:
        kind = kind_name(cursor)
        if kind != "UNKNOWN" and cursor.kind.is_expression():
            return self.expression(cursor)
        span, children = self.files.span(cursor), list(cursor.get_children())
        match kind:
            case "COMPOUND_STMT" | "NULL_STMT":
                return Block(tuple(map(self.statement, children)))
            case "UNEXPOSED_STMT" if children:  # a statement under a pragma or an attribute
                return self.statement(children[-1])
            case "DECL_STMT":
                variables = [self.variable(child) for child in children if kind_name(child) == "VAR_DECL"]
                self.declared += variables
                return Block(tuple(map(syntax.Declaration, variables)))
            case "IF_STMT" if children[0].kind.is_expression():
                otherwise = self.statement(children[2]) if len(children) > 2 else Block()
                return syntax.If(self.expression(children[0]), self.statement(children[1]), otherwise, span)
            case "WHILE_STMT" if len(children) == 2:
                return syntax.Loop(
                    self.expression(children[0]), self.statement(children[1]), Block(), True, span
                )
            case "DO_STMT":
                body = self.statement(children[0])
                return syntax.Loop(self.expression(children[1]), body, Block(), False, span)
            case "FOR_STMT" if all(kind_name(child) != "VAR_DECL" for child in children):
                return self._for(cursor, children, span)
            case "SWITCH_STMT" if len(children) == 2:
                return self._switch(self.expression(children[0]), children[1], span)
            case "BREAK_STMT" | "CONTINUE_STMT" | "RETURN_STMT":
                value = self.expression(children[0]) if children else None
                return syntax.Jump(kind.removesuffix("_STMT").lower(), span, value)
            case "GOTO_STMT":
                self.has_labels = True
                return syntax.Jump(children[0].spelling, span)
            case "LABEL_STMT":
                return Block((syntax.Label(cursor.spelling, span), self.statement(children[0])))
        construct, hint = _BY_KIND.get(kind, ("this kind of statement", "write it in standard C"))
        return syntax.Refused(ctype.Void(), span, refusal(construct, span, hint))

    def _for(self, cursor: Cursor, children: list[Cursor], span: Span) -> Statement:
        *clauses, body = children
        present = [bool(clauses)] * 3 if len(clauses) in (0, 3) else self._clauses_present(cursor)
        first, condition, step = (clauses.pop(0) if is_there else None for is_there in present)
        start = Block() if first is None else self.statement(first)
        test = None if condition is None else self.expression(condition)
        advance = Block() if step is None else self.statement(step)
        return Block((start, syntax.Loop(test, self.statement(body), advance, True, span)))

    def _clauses_present(self, loop: Cursor) -> list[bool]:
        """Return which clauses a `for` has. libclang does not say, and a macro may hide them."""
        loops = [
            libclang.identity(each) for each in _descendants(self.current) if kind_name(each) == "FOR_STMT"
        ]
        tokens = _TOKENS.findall(libclang.expanded_text(self.current))
        starts = [position for position, token in enumerate(tokens) if token == "for"]
        present, depth = [False], 0
        for token in tokens[starts[loops.index(libclang.identity(loop))] + 2 :]:
            depth += (token in "({") - (token in ")}")
            if depth < 0:
                break
            if token == ";" and depth == 0:
                present.append(False)
            else:
                present[-1] = True
        return present

    def _switch(self, value: syntax.Expression, body: Cursor, span: Span) -> Statement:
        cases = [syntax.Case((1, 0), [])]  # no value leads to what stands before the first label
        for cursor in body.get_children() if kind_name(body) == "COMPOUND_STMT" else [body]:
            while kind_name(cursor) in ("CASE_STMT", "DEFAULT_STMT"):
                *ends, cursor = cursor.get_children()
                values = [int(libclang.evaluate(end) or 0) for end in ends]
                cases.append(syntax.Case((values[0], values[-1]) if values else None, []))
            before = len(self.declared)
            cases[-1].statements.append(self.statement(cursor))
            if kind_name(cursor) == "DECL_STMT":  # a later case can see it
                for variable in self.declared[before:]:
                    variable.may_change = True
        return syntax.Switch(value, tuple(cases), span)


def _descendants(cursor: Cursor) -> Iterator[Cursor]:
    pending = [cursor]
    while pending:
        cursor = pending.pop()
        yield cursor
        pending += reversed(list(cursor.get_children()))
