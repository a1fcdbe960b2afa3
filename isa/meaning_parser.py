"""Parses an instruction's `does`, which is in the kernel language, into effects. The text is never run.

d = a + b        d[1] = a        d = i16[p + 2]        d = g ? i16[p] : 0        i16[p] = v
if g { ... } else { ... }        goto(l)    leave_loop(l)    skip_loop(l)    set_count(0, n)
barrier()        halt()        d = core()
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from attrs import evolve

from isa.meaning import (
    Apply,
    Assign,
    Barrier,
    Branch,
    CoreIndex,
    Effect,
    Expr,
    Halt,
    Literal,
    Load,
    Overwritten,
    Ref,
    SetCount,
    SkipLoop,
    Store,
    is_wide,
)
from isa.vector_ops import STORES, parse_vector_op
from lang import syntax
from lang.arithmetic import meaning
from lang.diagnostics import Diagnostic, Source, Span, suggestion
from lang.middle.decompose import decompose
from lang.middle.opcodes import OPCODES, round_f32, wrap
from lang.parser import parse_expression, parse_statements
from lang.signature import Element
from lang.typed import SHIFTS
from lang.types import F32, I32, I64, Number

MAX_LENGTH = 600  # characters, which also bounds the depth of an expression

_LOADED = {element.value: element.moved_as for element in Element if element is not Element.I64}
_LOADED["f32"] = Element.I32
_STORED = {1: Element.I8, 2: Element.I16, 4: Element.I32}
_CALL_FORMS = {
    "goto": "goto(label)",
    "leave_loop": "leave_loop(label)",
    "skip_loop": "skip_loop(label)",
    "set_count": "set_count(level, count), or with one or two labels after those",
    "barrier": "barrier()",
    "halt": "halt()",
}


class OperandTypes(NamedTuple):
    """The operands that are not read as `i32`."""

    floats: tuple[str, ...] = ()
    wide: tuple[str, ...] = ()  # pairs of registers that hold one `i64`


@lru_cache(maxsize=4096)
def parse_meaning(text: str, types: OperandTypes, guard: str) -> tuple[Effect, ...]:
    """Return the effects of a meaning under a guard, which may be empty. Errors point into the text."""
    if guard:
        return under_guard(parse_meaning(text, types, ""), guard, types)
    return tuple(MeaningParser(types).block(statements_of(text), None))


def statements_of(text: str) -> syntax.Block:
    """Return the syntax tree of a meaning."""
    return parse_statements(text, _start_of(text))


def under_guard(effects: tuple[Effect, ...], guard: str, types: OperandTypes) -> tuple[Effect, ...]:
    """Return the effects as they are when all depend on a guard, which may be empty."""
    condition = _parse_guard(guard, types) if guard else None
    return tuple(evolve(effect, guard=_conjoin(condition, effect.guard)) for effect in effects)


@lru_cache(maxsize=64)
def _parse_guard(text: str, types: OperandTypes) -> Expr:
    return MeaningParser(types).integer(parse_expression(text, _start_of(text)))


def _start_of(text: str) -> Span:
    if len(text) > MAX_LENGTH:
        raise Diagnostic(f"a meaning is limited to {MAX_LENGTH} characters")
    return Span(Source("does", text), 1)


def _conjoin(outer: Expr | None, inner: Expr | None) -> Expr | None:
    if outer is None or inner is None:
        return outer or inner
    return Apply("and", (Apply("ne", (outer, Literal(0))), Apply("ne", (inner, Literal(0)))))


class MeaningParser:
    """Translates the kernel language's syntax tree. Each method is named for the construct that it takes."""

    def __init__(self, types: OperandTypes) -> None:
        self.floats, self.wide = types
        self.stored_to: tuple[int, Expr] | None = (
            None  # the size and address of the store whose value is being read
        )

    def block(self, block: syntax.Block, guard: Expr | None) -> Iterator[Effect]:
        for statement in block:
            match statement:
                case syntax.If():
                    condition = self.integer(statement.condition)
                    yield from self.block(statement.then, _conjoin(guard, condition))
                    opposite = Apply("eq", (condition, Literal(0)))
                    yield from self.block(statement.otherwise, _conjoin(guard, opposite))
                case syntax.Assign(target=syntax.Name(name)) if name in self.wide:
                    value = self.widened(self.expression(statement.value), statement.span)
                    yield Assign(Ref(name, 0), Apply("low", (value,)), guard)
                    yield Assign(Ref(name, 1), Apply("high", (value,)), guard)
                case syntax.Assign():
                    yield self.assignment(statement, guard)
                case syntax.Call():
                    yield self.control(statement, guard)
                case _:
                    message = "a meaning holds only assignments, `if`, and calls such as `goto`"
                    raise Diagnostic(message, statement.span)

    def assignment(self, statement: syntax.Assign, guard: Expr | None) -> Effect:
        if place := self.memory(statement.target):
            element, address = place
            self.stored_to = element.size, address
            value = self.word(statement.value)
            self.stored_to = None
            return Store(value, _STORED[element.size], address, guard)
        target = self.ref(statement.target)
        if place := self.memory(statement.value):
            return Load(target, *place, guard)
        match statement.value:
            case syntax.Operator("?:", (condition, loaded, syntax.Number(0))) if guard is None:
                if place := self.memory(loaded):
                    return Load(target, *place, self.integer(condition), zero_when_off=True)
        return Assign(target, self.word(statement.value), guard)

    def control(self, call: syntax.Call, guard: Expr | None) -> Effect:
        match call.name, call.args:
            case (("goto" | "leave_loop"), (syntax.Name(label),)):
                return Branch(label, guard, leaves_loop=call.name == "leave_loop")
            case "skip_loop", (syntax.Name(label),):
                return SkipLoop(label, guard)
            case "set_count", (syntax.Number(int(level)), count):
                return SetCount(level, self.integer(count), None, guard)
            case "set_count", (syntax.Number(int(level)), count, syntax.Name(label)):
                return SetCount(level, self.integer(count), label, guard)
            case "set_count", (syntax.Number(int(level)), count, syntax.Name(label), syntax.Name(end)):
                return SetCount(level, self.integer(count), label, guard, end)
            case "barrier", ():
                return Barrier(guard)
            case "halt", ():
                return Halt(guard)
            case name, _ if name in STORES:
                return parse_vector_op(call, self.floats, self.word, guard)
        if call.name in _CALL_FORMS:
            raise Diagnostic(f"this is written {_CALL_FORMS[call.name]}", call.span)
        raise Diagnostic(f"unknown statement `{call.name}`", call.span, suggestion(call.name, _CALL_FORMS))

    def memory(self, node: syntax.Expression) -> tuple[Element, Expr] | None:
        """Return the element and address of an access such as `i16[p]`, or None for anything else."""
        match node:
            case syntax.Index(syntax.Name(name), address) if name in _LOADED:
                return _LOADED[name], self.integer(address)
        return None

    def ref(self, node: syntax.Name | syntax.Index) -> Ref:
        match node:
            case syntax.Name(name):
                return Ref(name)
            case syntax.Index(syntax.Name(name), _) if name in _LOADED:
                raise Diagnostic("a load must be the whole right side of an assignment", node.span)
            case syntax.Index(syntax.Name(name), syntax.Number(int(lane))):
                return Ref(name, lane)
        raise Diagnostic("expected memory, as in `i16[p]`, or one of a pair, as in `d[1]`", node.span)

    def integer(self, node: syntax.Expression) -> Expr:
        expr = self.word(node)
        if self.is_float(expr):
            raise Diagnostic("an `i32` is needed here", node.span)
        return expr

    def word(self, node: syntax.Expression) -> Expr:
        expr = self.expression(node)
        if is_wide(expr):
            hint = "narrow it with `i32(x)`, or list the pair that takes it under `wide`"
            raise Diagnostic("this is an `i64`, and one word is needed here", node.span, hint)
        return expr

    def expression(self, node: syntax.Expression) -> Expr:
        match node:
            case syntax.Number(int(value)) if value > I32.mask:
                return Apply("pair", (Literal(wrap(value)), Literal(wrap(value >> I32.bits))))
            case syntax.Number(value):
                return Literal(wrap(value) if isinstance(value, int) else round_f32(value))
            case syntax.Name(name) if name in self.wide:
                return Apply("pair", (Ref(name, 0), Ref(name, 1)))
            case syntax.Index() if (place := self.memory(node)) and (
                place[0].size,
                place[1],
            ) == self.stored_to:
                return Overwritten(place[0])
            case syntax.Name() | syntax.Index():
                return self.ref(node)
            case syntax.Slice():
                raise Diagnostic("a meaning has no slices", node.span)
            case syntax.Call("core", ()):
                return CoreIndex()
            case syntax.Call("fma", (_, _, _) as args):
                return Apply("ffma", tuple(self.as_float(self.expression(arg), arg.span) for arg in args))
            case syntax.Operator("-", (syntax.Number(int(value)),)) if value <= I32.mask:
                return Literal(wrap(-value))
        return self.operation(node)

    def operation(self, node: syntax.Call | syntax.Operator) -> Expr:
        args = [self.expression(arg) for arg in node.args]
        has_condition = node.name == "?:"
        first = 1 if has_condition else 0  # a condition is an integer, whatever the other arguments are
        last = 1 if node.name in SHIFTS else len(args)  # and so is a shift count
        own = I32
        if any(map(self.is_float, args[first:])):
            own = F32
            args[first:] = [self.as_float(arg, node.span) for arg in args[first:]]
        elif any(map(is_wide, args[first:last])) or node.name == "sat32":
            own = I64
            args[first:last] = [self.widened(arg, node.span) for arg in args[first:last]]
        if has_condition:
            args[0] = self.integer(node.args[0])
        args[last:] = map(self.integer, node.args[last:])

        def constant(number: Number) -> Expr:
            return self.widened(Literal(number), node.span) if own is I64 else Literal(number)

        built = decompose(node.name, args, own, lambda opcode, *on: Apply(opcode, on), constant)
        if built is None or (own is I64 and meaning(node.name, len(args), I64) is None):
            spellings = {opcode.spelling for opcode in OPCODES.values()} - {node.name}
            message = f"the language has no `{node.name}` of {len(args)} {own} values"
            raise Diagnostic(message, node.span, suggestion(node.name, sorted(spellings)))
        return built

    def widened(self, expr: Expr, span: Span) -> Expr:
        if self.is_float(expr):
            raise Diagnostic("`i64` and `f32` do not mix", span)
        return expr if is_wide(expr) else Apply("sext", (expr,))

    def as_float(self, expr: Expr, span: Span) -> Expr:
        if isinstance(expr, Literal):
            return Literal(round_f32(expr.value))
        if not self.is_float(expr):
            raise Diagnostic("`i32` and `f32` do not mix", span, "list the `f32` operands under `floats`")
        return expr

    def is_float(self, expr: Expr) -> bool:
        if isinstance(expr, Apply):
            gives = OPCODES[expr.opcode].gives
            return self.is_float(expr.args[-1]) if gives == "*" else gives == "f"
        if isinstance(expr, Literal):
            return isinstance(expr.value, float)
        return isinstance(expr, Ref) and expr.name in self.floats
