"""Turns a function's expressions into C, writing any statements that they need first.

Element-wise vector work is fused into the loop that consumes it. The language evaluates from left to right
and C does not, so an expression that needs statements has each of its operands kept in a variable.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import count

from attrs import evolve

from kc.export.c_names import escape_name, is_reserved
from kc.export.c_ranges import IN_ARRAY, Interval, Intervals
from kc.export.c_terms import ATOM, TYPES, Term, element_term, infix, literal, loaded, operation
from kc.export.c_wide import typed_operation, wide_literal
from lang import typed
from lang.signature import Element, Role
from lang.types import I64

Elements = Callable[[Sequence[Term]], Term]  # a vector or matrix, as its element at given subscripts
Entity = typed.Variable | typed.Array | typed.Function


def c_type(value_type: typed.ValueType) -> str:
    """Return the C type of a scalar, or of each element of a vector or matrix."""
    return TYPES[Element.of(value_type.scalar)]


class ExpressionWriter:
    """Collects the lines of one C function, and gives each of its variables a name."""

    def __init__(self, outer: dict[Entity, str]) -> None:
        """Start an empty body. `outer` holds the C names of the helpers and the tables."""
        self.lines: list[str] = []
        self.names = dict(outer)
        self.scopes = [set(outer.values())]
        self.intervals = Intervals()

    def write(self, line: str) -> None:
        self.lines.append("    " * len(self.scopes) + line)

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """Write `head {`, whatever is written within, and `}`."""
        if head.startswith("else"):
            self.lines[-1] += f" {head} {{"
        else:
            self.write(f"{head} {{")
        self.scopes.append(set())
        yield
        self.scopes.pop()
        self.write("}")

    def declare(self, wanted: str, entity: Entity | None = None) -> str:
        """Return a name that hides no other, since sizes and initialisers may still mean the outer one."""
        wanted = escape_name(wanted) if is_reserved(wanted) else wanted or "at"
        candidates = (f"{wanted}{k}" if k > 1 else wanted for k in count(1))
        name = next(name for name in candidates if all(name not in scope for scope in self.scopes))
        self.scopes[-1].add(name)
        if entity:
            self.names[entity] = name
        return name

    def keep_in_variable(self, term: Term, value_type: typed.ValueType, name: str = "t") -> Term:
        """Evaluate the term now, and return the constant variable that holds it."""
        if term.constant is not None:
            return term
        name = self.declare(name)
        self.write(f"const {c_type(value_type)} {name} = {term};")
        return evolve(term, text=name, level=ATOM)

    def operands(self, nodes: Sequence[typed.Expression], keep: bool = False) -> list[Term]:
        """Return the scalars, each kept in a variable if `keep` or if the order of evaluation matters."""
        if keep or (len(nodes) > 1 and _needs_statements(*nodes)):
            return [self.keep_in_variable(self.scalar(node), node.type) for node in nodes]
        return [self.scalar(node) for node in nodes]

    def scalar(self, node: typed.Expression) -> Term:
        """Return a scalar expression, after writing any statements that it needs."""
        match node:
            case typed.Constant(value):
                return wide_literal(int(value)) if node.type.scalar is I64 else literal(value)
            case typed.Read(variable):
                return Term(self.names[variable])
            case typed.View(array):
                place = element_term(f"{self.names[array]}[{self.offset(node)}]", array.element)
                return loaded(place, array.element)
            case typed.Apply("?:" | "&&" | "||") if _needs_statements(*node.args):
                return self.conditional(node)(())
            case typed.Apply(name, args):
                return typed_operation(name, self.operands(args), node.operand_type)
            case typed.ExtractElement(whole, subscripts):
                # A subscript that writes runs after the whole is loaded, and exactly once.
                writes = bool(typed.written(*subscripts))
                elements = self.snapshot(whole) if writes else self.elements(whole)
                return elements(self.operands(subscripts, keep=writes))
            case typed.Invoke():
                return self.helper_call(node.helper, self.arguments(node))
        assert isinstance(node, typed.VectorCall)
        return self.vector_call(node)(())

    def position(self, node: typed.Expression, within: Interval) -> Term:
        """Return a fixed subscript, size or bound, whose value is known to be `within`."""
        if not (isinstance(node, typed.Apply) and node.name in ("+", "-", "*") and len(node.args) == 2):
            return self.scalar(node)
        left, right = map(self.position, node.args, self.intervals.of_operands(node, within))
        if self.intervals.cannot_overflow(node, within):
            return infix(node.name, left, right)
        return operation(node.name, [left, right], floating=False)

    def positions(
        self, nodes: Sequence[typed.Expression], keep: bool = False, within: Interval = IN_ARRAY
    ) -> list[Term]:
        """Return subscripts, sizes or bounds, with C's own operators wherever they are safe."""
        keep = keep or _needs_statements(*nodes)
        terms = []
        for node in nodes:
            terms += [self.position(node, within)] if is_fixed(node) else self.operands([node], keep)
        return terms

    def offset(self, view: typed.View, keep: bool = False) -> Term:
        """Return the position in its array at which the view starts."""
        return _row_major_offset(self.corner(view, keep), self.positions(view.array.sizes))

    def corner(self, view: typed.View, keep: bool) -> list[Term]:
        """Return all the subscripts of the view's first element."""
        subscripts = self.positions([*view.subscripts, *([view.cut.start] if view.cut else [])], keep)
        if view.cut and typed.written(view.cut.end):  # nothing needs its value
            self.write(f"(void){self.scalar(view.cut.end).within(ATOM)};")
        return subscripts + [literal(0)] * (len(view.array.sizes) - len(subscripts))

    def arguments(self, node: typed.Invoke) -> list[Term | Elements]:
        """Return a call's arguments. One that the helper takes an element at a time is left as elements."""
        args: list[Term | Elements] = []
        keep = _needs_statements(*node.args) or bool(node.each) or any(arg.type.shape for arg in node.args)
        for parameter, arg in zip(node.helper.parameters, node.args, strict=True):
            if isinstance(parameter, typed.Variable) and arg.type.shape:
                args.append(self.snapshot(arg) if typed.written(node) else self.elements(arg))
            elif arg.type.shape:
                value = self.elements(arg)
                name = self.storage(arg.type)
                self.fill(variable_elements(name, arg.type), value, arg.type.shape)
                args.append(Term(name))
            elif isinstance(parameter, typed.Array) and isinstance(arg, typed.View):
                args.append(_plus(Term(self.names[arg.array]), self.offset(arg, keep)))
            else:
                args += self.operands([arg], keep)
        return args

    def helper_call(
        self, helper: typed.Function, args: Sequence[Term | Elements], at: Sequence[Term] = ()
    ) -> Term:
        terms = [arg if isinstance(arg, Term) else arg(at) for arg in args]
        return Term(f"{self.names[helper]}({', '.join(map(str, terms))})")

    def vector_from_helper(self, node: typed.Invoke) -> Elements:
        """Write a call for each element, or one whose last argument is the array for the helper's result."""
        args = self.arguments(node)
        name = self.storage(node.type)
        result = variable_elements(name, node.type)
        if node.each:
            self.fill(result, lambda at: self.helper_call(node.helper, args, at), node.each)
        else:
            self.write(f"{self.helper_call(node.helper, [*args, Term(name)])};")
        return result

    def elements(self, node: typed.Expression) -> Elements:
        """Return a vector or matrix. A scalar is worked out now, and is the same at every subscript."""
        if not node.type.shape:
            (term,) = self.operands([node], keep=True)
            return lambda _: term
        match node:
            case typed.Read(variable):
                return variable_elements(self.names[variable], node.type)
            case typed.Slice():
                window = self.window(node)
                return lambda at: loaded(window(at), node.view.array.element)
            case typed.Apply("?:", (condition, *_)) if not condition.type.shape:
                return self.conditional(node)
            case typed.Invoke():
                return self.vector_from_helper(node)
            case typed.Apply(name, args):
                parts = self.all_elements(args)
                return lambda at: typed_operation(name, [part(at) for part in parts], node.operand_type)
        assert isinstance(node, typed.VectorCall)
        return self.vector_call(node)

    def all_elements(self, nodes: Sequence[typed.Expression]) -> list[Elements]:
        """Return several operands, each copied first if any of them stores to something."""
        return [self.snapshot(node) if typed.written(*nodes) else self.elements(node) for node in nodes]

    def window(self, node: typed.Slice) -> Elements:
        """Return the slice's elements, which may be read or assigned."""
        array = node.view.array
        corner = self.corner(node.view, keep=True)
        rows, origin = corner[: len(node.view.subscripts)], corner[len(node.view.subscripts) :]
        starts = self.positions(node.starts, keep=True) or [literal(0)] * len(node.type.shape)
        starts = list(map(_plus, origin, starts))
        sizes = self.positions(array.sizes)
        name = self.names[array]
        return lambda at: element_term(
            f"{name}[{_row_major_offset([*rows, *map(_plus, starts, at)], sizes)}]", array.element
        )

    def variable(
        self, value_type: typed.ValueType, name: str = "t", entity: Entity | None = None
    ) -> Elements:
        """Declare an uninitialised variable, and return its elements."""
        return variable_elements(self.storage(value_type, name, entity), value_type)

    def storage(self, value_type: typed.ValueType, name: str = "t", entity: Entity | None = None) -> str:
        """Declare an uninitialised variable, and return its name."""
        name = self.declare(name, entity)
        length = f"[{max(1, math.prod(value_type.shape))}]" if value_type.shape else ""
        self.write(f"{c_type(value_type)} {name}{length};")
        return name

    def snapshot(self, node: typed.Expression) -> Elements:
        """Compute the value now, into a variable of its own."""
        value = self.elements(node)
        copy = self.variable(node.type)
        self.fill(copy, value, node.type.shape)
        return copy

    def fill(self, target: Elements, value: Elements, shape: typed.Shape) -> None:
        with self.loops(shape) as at:
            self.write(f"{target(at)} = {value(at)};")

    @contextmanager
    def loops(self, shape: typed.Shape, start: int = 0) -> Iterator[list[Term]]:
        """Write a loop for each size, and give their indices to what is written within."""
        with ExitStack() as nest:
            indices = []
            for size in shape:
                name = self.declare("k")
                nest.callback(self.scopes[-1].remove, name)
                nest.enter_context(self.block(f"for (int32_t {name} = {start}; {name} < {size}; {name}++)"))
                indices.append(Term(name))
            yield indices

    def conditional(self, node: typed.Apply) -> Elements:
        """Write `?:`, `&&` or `||` as an `if`, so that what is not needed is not evaluated."""
        condition = self.scalar(node.args[0])
        result = self.variable(node.type)
        if node.name == "?:":
            for head, arm in zip((f"if ({condition})", "else"), node.args[1:], strict=True):
                with self.block(head):
                    self.fill(result, self.elements(arm), node.type.shape)
        else:
            self.write(f"{result(())} = {infix('!=', condition, literal(0))};")
            undecided = f"!{result(())}" if node.name == "||" else result(())
            with self.block(f"if ({undecided})"):
                self.write(f"{result(())} = {infix('!=', self.scalar(node.args[1]), literal(0))};")
        return result

    def vector_call(self, node: typed.VectorCall) -> Elements:
        """Return a splat or an outer product as it stands, and write the loops for any other."""
        name = node.name
        scalar = node.type.scalar
        parts = self.all_elements(node.args)
        if name == "VSPLAT":
            return parts[0]
        if name == "OP":
            return lambda at: typed_operation("*", [parts[0](at[:1]), parts[1](at[1:])], scalar)
        result = self.variable(node.type, "best" if name == "VMAX" else "sum")
        length = node.args[1 if name == "MMV" else 0].type.shape  # of the vector that is run along
        with self.loops(node.type.shape) as at:
            first = parts[0]([literal(0)]) if name == "VMAX" else literal(scalar.number(0))
            self.write(f"{result(at)} = {first};")
            with self.loops(length, start=1 if name == "VMAX" else 0) as k:
                places = {"MMV": (at + k, k), "VMM": (k, k + at)}.get(name, (k, k))
                factors = [part(place) for part, place in zip(parts, places, strict=False)]
                step = {"VMAX": "max", "VSUM": "+"}.get(name, "mac")
                self.write(f"{result(at)} = {typed_operation(step, [result(at), *factors], scalar)};")
        return result


def is_fixed(node: typed.Expression) -> bool:
    """Return whether the expression has the same value wherever it is in scope."""
    return all(
        isinstance(part, typed.Constant | typed.Apply)
        or (isinstance(part, typed.Read) and not part.variable.mutable)
        for part in typed.walk(node)
    )


def tables_used(function: typed.Function) -> list[typed.Array]:
    """Return the constant tables that the function itself reads."""
    views = (node for node in typed.walk(*function.nodes) if isinstance(node, typed.View))
    return [view.array for view in views if view.array.role is Role.TABLE]


def _needs_statements(*nodes: typed.Expression) -> bool:
    """Return whether any of the nodes needs a loop, or has an effect whose order matters."""
    for node in typed.walk(*nodes):
        if isinstance(node, typed.VectorCall | typed.ExtractElement):
            return True
        if isinstance(node, typed.Invoke) and any(part.type.shape for part in (node, *node.args)):
            return True
    return bool(typed.written(*nodes))


def variable_elements(name: str, value_type: typed.ValueType) -> Elements:
    """Return the elements of the C variable that has this name."""
    sizes = [literal(size) for size in value_type.shape]
    return lambda at: Term(f"{name}[{_row_major_offset(at, sizes)}]" if sizes else name)


def _plus(left: Term, right: Term) -> Term:
    if left.constant == 0:
        return right
    return left if right.constant == 0 else infix("+", left, right)


def _row_major_offset(subscripts: Sequence[Term], sizes: Sequence[Term]) -> Term:
    offset = subscripts[0]
    for subscript, size in zip(subscripts[1:], sizes[1:], strict=True):
        offset = _plus(offset if offset.constant == 0 else infix("*", offset, size), subscript)
    return offset
