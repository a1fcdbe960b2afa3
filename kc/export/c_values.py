"""Turns a function's expressions into C, writing any statements that they need first.

Element-wise vector work is fused into the loop that consumes it. The language evaluates from left to right
and C does not, so an expression that needs statements has each of its operands kept in a variable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count

from kc.export.c_names import escaped, is_reserved
from kc.export.c_ranges import IN_ARRAY, Interval, Intervals
from kc.export.c_terms import TYPES, Term, applied, infix, literal, loaded
from lang import typed
from lang.signature import Element, Role

Elements = Callable[[Sequence[Term]], Term]  # a vector or matrix, as its element at given subscripts


def c_type(kind: typed.ValueType) -> str:
    return TYPES[Element.of(kind.scalar)]


class Values:
    """`outer` holds the names of helpers and tables."""

    def __init__(self, outer: dict[object, str]) -> None:
        self.lines: list[str] = []
        self.names = dict(outer)
        self.scopes = [set(outer.values())]
        self.intervals = Intervals()

    def write(self, line: str) -> None:
        self.lines.append("    " * len(self.scopes) + line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        if head.startswith("else"):
            self.lines[-1] += f" {head} {{"
        else:
            self.write(f"{head} {{")
        self.scopes.append(set())
        yield
        self.scopes.pop()
        self.write("}")

    def declare(self, wanted: str, thing: object = None) -> str:
        """A name that hides no other, since sizes and initialisers may still mean the outer one."""
        wanted = escaped(wanted) if is_reserved(wanted) else wanted or "at"
        candidates = (f"{wanted}{k}" if k > 1 else wanted for k in count(1))
        self.names[thing] = next(
            name for name in candidates if all(name not in scope for scope in self.scopes)
        )
        self.scopes[-1].add(self.names[thing])
        return self.names[thing]

    def kept(self, term: Term, kind: typed.ValueType, name: str = "t") -> Term:
        if term.constant is not None:
            return term
        name = self.declare(name)
        self.write(f"const {c_type(kind)} {name} = {term};")
        return Term(name, term.magnitude)

    def operands(self, nodes: Sequence[typed.Expression], keep: bool = False) -> list[Term]:
        if keep or (len(nodes) > 1 and _needs_statements(*nodes)):
            return [self.kept(self.scalar(node), node.type) for node in nodes]
        return [self.scalar(node) for node in nodes]

    def scalar(self, node: typed.Expression) -> Term:
        match node:
            case typed.Constant(value):
                return literal(value)
            case typed.Read(variable):
                return Term(self.names[variable])
            case typed.View(array):
                return loaded(f"{self.names[array]}[{self.offset(node)}]", array.element)
            case typed.Apply("?:" | "&&" | "||") if _needs_statements(*node.args):
                return self.choice(node)(())
            case typed.Apply(name, args):
                return applied(name, self.operands(args), node.operand_type.is_float)
            case typed.ExtractElement(whole, subscripts):
                # A subscript that writes runs after the whole is loaded, and exactly once.
                writes = bool(typed.written(*subscripts))
                elements = self.snapshot(whole) if writes else self.elements(whole)
                return elements(self.operands(subscripts, keep=writes))
            case typed.Invoke():
                return self.invocation(node)
        assert isinstance(node, typed.VectorCall)
        return self.combination(node)(())

    def position(self, node: typed.Expression, within: Interval) -> Term:
        """Return a fixed subscript, size or bound, whose value is known to be `within`."""
        if not (isinstance(node, typed.Apply) and node.name in ("+", "-", "*") and len(node.args) == 2):
            return self.scalar(node)
        left, right = map(self.position, node.args, self.intervals.of_operands(node, within))
        if self.intervals.cannot_overflow(node, within):
            return infix(node.name, left, right)
        return applied(node.name, [left, right], floating=False)

    def positions(
        self, nodes: Sequence[typed.Expression], keep: bool = False, within: Interval = IN_ARRAY
    ) -> list[Term]:
        keep = keep or _needs_statements(*nodes)
        terms = []
        for node in nodes:
            terms += [self.position(node, within)] if is_fixed(node) else self.operands([node], keep)
        return terms

    def offset(self, view: typed.View, keep: bool = False) -> Term:
        subscripts = self.positions(view.subscripts, keep) + [literal(0)] * len(view.sizes)
        return _flattened(subscripts, self.positions(view.array.sizes))

    def invocation(self, node: typed.Invoke) -> Term:
        args, keep = [], _needs_statements(*node.args)
        for parameter, arg in zip(node.helper.parameters, node.args, strict=True):
            if isinstance(parameter, typed.Array) and isinstance(arg, typed.View):
                args.append(_plus(Term(self.names[arg.array]), self.offset(arg, keep)))
            else:
                args += self.operands([arg], keep)
        return Term(f"{self.names[node.helper]}({', '.join(map(str, args))})")

    def elements(self, node: typed.Expression) -> Elements:
        """A scalar is worked out now, and is then the same at every subscript."""
        if not node.type.shape:
            (term,) = self.operands([node], keep=True)
            return lambda _: term
        match node:
            case typed.Read(variable):
                return _stored(self.names[variable], node.type)
            case typed.Slice():
                return self.window(node)
            case typed.Apply("?:", (condition, *_)) if not condition.type.shape:
                return self.choice(node)
            case typed.Apply(name, args):
                parts, floating = self.all_elements(args), node.operand_type.is_float
                return lambda at: applied(name, [part(at) for part in parts], floating)
        assert isinstance(node, typed.VectorCall)
        return self.combination(node)

    def all_elements(self, nodes: Sequence[typed.Expression]) -> list[Elements]:
        return [self.snapshot(node) if typed.written(*nodes) else self.elements(node) for node in nodes]

    def window(self, node: typed.Slice) -> Elements:
        array = node.view.array
        rows = self.positions(node.view.subscripts, keep=True)
        starts = self.positions(node.starts, keep=True) or [literal(0)] * len(node.type.shape)
        sizes, name = self.positions(array.sizes), self.names[array]
        return lambda at: loaded(
            f"{name}[{_flattened([*rows, *map(_plus, starts, at)], sizes)}]", array.element
        )

    def variable(self, kind: typed.ValueType, name: str = "t", thing: object = None) -> Elements:
        name = self.declare(name, thing)
        length = f"[{max(1, math.prod(kind.shape))}]" if kind.shape else ""
        self.write(f"{c_type(kind)} {name}{length};")
        return _stored(name, kind)

    def snapshot(self, node: typed.Expression) -> Elements:
        value, copy = self.elements(node), self.variable(node.type)
        self.fill(copy, value, node.type.shape)
        return copy

    def fill(self, target: Elements, value: Elements, shape: typed.Shape) -> None:
        with self.loops(shape) as at:
            self.write(f"{target(at)} = {value(at)};")

    @contextmanager
    def loops(self, shape: typed.Shape, start: int = 0) -> Iterator[list[Term]]:
        with ExitStack() as nest:
            indices = []
            for size in shape:
                name = self.declare("k")
                nest.callback(self.scopes[-1].remove, name)
                nest.enter_context(self.block(f"for (int32_t {name} = {start}; {name} < {size}; {name}++)"))
                indices.append(Term(name))
            yield indices

    def choice(self, node: typed.Apply) -> Elements:
        """`?:`, `&&` or `||` as an `if`, so that what is not needed is not evaluated."""
        condition, result = self.scalar(node.args[0]), self.variable(node.type)
        if node.name == "?:":
            for head, arm in zip((f"if ({condition})", "else"), node.args[1:], strict=True):
                with self.block(head):
                    self.fill(result, self.elements(arm), node.type.shape)
        else:
            self.write(f"{result(())} = {infix('!=', condition, literal(0))};")
            with self.block(f"if ({'!' * (node.name == '||')}{result(())})"):
                self.write(f"{result(())} = {infix('!=', self.scalar(node.args[1]), literal(0))};")
        return result

    def combination(self, node: typed.VectorCall) -> Elements:
        name, floating = node.name, node.type.is_float
        parts = self.all_elements(node.args)
        if name == "VSPLAT":
            return parts[0]
        if name == "OP":
            return lambda at: applied("*", [parts[0](at[:1]), parts[1](at[1:])], floating)
        result = self.variable(node.type, "best" if name == "VMAX" else "sum")
        length = node.args[name == "MMV"].type.shape
        with self.loops(node.type.shape) as at:
            first = parts[0]([literal(0)]) if name == "VMAX" else literal(0.0 if floating else 0)
            self.write(f"{result(at)} = {first};")
            with self.loops(length, start=int(name == "VMAX")) as k:
                places = {"MMV": (at + k, k), "VMM": (k, k + at)}.get(name, (k, k))
                factors = [part(place) for part, place in zip(parts, places, strict=False)]
                step = {"VMAX": "max", "VSUM": "+"}.get(name, "mac")
                self.write(f"{result(at)} = {applied(step, [result(at), *factors], floating)};")
        return result


def is_fixed(node: typed.Expression) -> bool:
    """Whether it has the same value wherever it is in scope."""
    return all(
        isinstance(part, typed.Constant | typed.Apply)
        or (isinstance(part, typed.Read) and not part.variable.mutable)
        for part in typed.walk(node)
    )


def tables(function: typed.Function) -> list[typed.Array]:
    views = (node for node in everything(function) if isinstance(node, typed.View))
    return [view.array for view in views if view.array.role is Role.TABLE]


def everything(function: typed.Function) -> Iterator[typed.Node]:
    return typed.walk(*function.body, *([function.result] if function.result else []))


def _needs_statements(*nodes: typed.Expression) -> bool:
    vectors = any(isinstance(node, typed.VectorCall | typed.ExtractElement) for node in typed.walk(*nodes))
    return vectors or bool(typed.written(*nodes))


def _stored(name: str, kind: typed.ValueType) -> Elements:
    sizes = [literal(size) for size in kind.shape]
    return lambda at: Term(f"{name}[{_flattened(at, sizes)}]" if sizes else name)


def _plus(left: Term, right: Term) -> Term:
    return right if left.constant == 0 else left if right.constant == 0 else infix("+", left, right)


def _flattened(subscripts: Sequence[Term], sizes: Sequence[Term]) -> Term:
    offset = subscripts[0]
    for subscript, size in zip(subscripts[1:], sizes[1:], strict=True):
        offset = _plus(offset if offset.constant == 0 else infix("*", offset, size), subscript)
    return offset
