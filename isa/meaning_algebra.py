"""Rewrites and evaluates meanings, for the loader and for instruction selection."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping

from attrs import evolve

from isa.meaning import Apply, Assign, Effect, Expr, Literal, Load, Ref, SetCount, Store, is_wide, refs
from lang.middle.opcodes import OPCODES, evaluate
from lang.types import I32, I64

Rule = Callable[[Expr], Expr | None]  # gives what replaces an expression, or None to look inside it

# The low word of what these give depends only on the low words of their operands.
RING_OPCODES = ("copy", "select", "and", "or", "xor", "not", "add", "sub", "mul", "neg")


def rewrite(expr: Expr, rule: Rule) -> Expr:
    """Return the expression with the rule applied to its outermost parts that it fits."""
    if replaced := rule(expr):
        return replaced
    if isinstance(expr, Apply):
        return Apply(expr.opcode, tuple(rewrite(arg, rule) for arg in expr.args))
    return expr


def rewrite_effect(effect: Effect, rule: Rule) -> Effect:
    """Return the effect with the rule applied to all that it evaluates."""
    if effect.guard:
        effect = evolve(effect, guard=rewrite(effect.guard, rule))
    match effect:
        case Assign():
            return evolve(effect, value=rewrite(effect.value, rule))
        case Load():
            return evolve(effect, address=rewrite(effect.address, rule))
        case Store():
            return evolve(effect, value=rewrite(effect.value, rule), address=rewrite(effect.address, rule))
        case SetCount():
            return evolve(effect, count=rewrite(effect.count, rule))
    return effect


def join_accumulators(effects: tuple[Effect, ...], names: Collection[str]) -> tuple[Effect, ...]:
    """Return the effects with each of these `wide` operands as one register, where the parser made a pair."""

    def join(expr: Expr) -> Expr | None:
        match expr:
            case Apply("low", (Apply("pair", (Ref(name), Ref())),)) if name in names:
                return Ref(name)
            case Apply("pair", (Ref(name), Ref())) if name in names:
                return Ref(name, wide=True)
        return None

    joined: list[Effect] = []
    for effect in effects:
        match effect:
            case Assign(Ref(name), Apply("high")) if name in names:
                continue
            case Assign(Ref(name), Apply("low", (value,)), guard) if name in names:
                effect = Assign(Ref(name, wide=True), value, guard)
        joined.append(rewrite_effect(effect, join))
    return tuple(joined)


def low_word(expr: Expr) -> Expr | None:
    """Return an expression on words for the low word of one on double words, if there is such."""
    match expr:
        case Ref():
            return evolve(expr, wide=False)
        case Apply("sext" | "zext" | "pair" | "low", (first, *_)):
            return low_word(first)
        case Apply(opcode, args) if opcode in RING_OPCODES:
            lows = [low for arg in args if (low := low_word(arg))]
            return Apply(opcode, tuple(lows)) if len(lows) == len(args) else None
    return None if is_wide(expr) or any(ref.wide for ref in refs(expr)) else expr


def is_integer(expr: Expr) -> bool:
    """Return whether an expression is integer arithmetic on operands alone, which `value_of` can do."""
    if isinstance(expr, Apply):
        opcode = OPCODES[expr.opcode]
        return "f" not in opcode.takes + opcode.gives and all(map(is_integer, expr.args))
    return isinstance(expr, Ref) or (isinstance(expr, Literal) and isinstance(expr.value, int))


def value_of(expr: Expr, operands: Mapping[str, int]) -> int:
    """Return what an integer expression gives for these values of its operands."""
    if isinstance(expr, Apply):
        args = [value_of(arg, operands) for arg in expr.args]
        return int(evaluate(expr.opcode, *args, integer=I64 if is_wide(expr.args[0]) else I32))
    if isinstance(expr, Ref):
        return operands[expr.name]
    assert isinstance(expr, Literal)
    return int(expr.value)
