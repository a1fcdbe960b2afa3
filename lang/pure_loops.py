"""Speeds up the reference interpreter, by writing a loop that only computes scalars as a Python function.

Such a loop, a sum of products for one, stores nothing and calls nothing. So the function need not explain a
fault: it gives up with nothing changed, and the interpreter runs the loop again in its ordinary way.
"""

from __future__ import annotations

from collections.abc import Callable, MutableMapping
from typing import Any, NoReturn

from lang import typed
from lang.arithmetic import ArithmeticFault, meaning
from lang.signature import Element
from lang.types import I32, Type

_DEEPEST = 30  # nodes within one another; Python's own parser has limits
_RING = ("+", "-", "*")  # wrapping their result once is the same as wrapping after each

# Takes the variables and arrays, and the steps that it may use. Returns those that it used, or None.
PureLoop = Callable[[MutableMapping[Any, Any], int], int | None]


def is_pure(node: typed.Node, depth: int = 0) -> bool:
    """Return whether a node does nothing but compute scalars, in loops that run to their ends."""
    match node:
        case typed.For():
            allowed = isinstance(node.step, int)
        case typed.Let() | typed.Assign() | typed.If():
            allowed = True
        case typed.Constant() | typed.Read() | typed.View() | typed.Apply():
            allowed = not node.type.shape
        case _:
            allowed = False
    return allowed and depth < _DEEPEST and all(is_pure(child, depth + 1) for child in typed.children(node))


def translate_loop(loop: typed.For) -> PureLoop:
    """Return the function that runs a pure loop."""
    return _Writer().function(loop)


def _give_up() -> NoReturn:
    raise ArithmeticFault


class _Writer:
    """Writes the function. No text of the user's goes into it: every name is made up here."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.scope: dict[str, Any] = {"give_up": _give_up, "ArithmeticFault": ArithmeticFault}
        self.names: dict[typed.Variable | typed.Array, str] = {}

    def function(self, loop: typed.For) -> PureLoop:
        self.block((loop,), "  ")
        nodes = list(typed.walk(loop))
        own = {node.variable for node in nodes if isinstance(node, typed.Let | typed.For)}
        before, after = [], []
        for entity, name in self.names.items():
            held = f"values[{self.bind(entity)}]"
            if isinstance(entity, typed.Array):
                sizes = "".join(f"{name}_{axis}, " for axis in range(len(entity.sizes)))
                before.append(f" {name}, {name}_start, ({sizes}) = {held}")
            elif entity not in own:
                before.append(f" {name} = {held}")
                after.append(f" {held} = {name}")
        body = [" steps = 0", " try:", *self.lines, " except ArithmeticFault:", "  return None"]
        exec("\n".join(["def run(values, room):", *before, *body, *after, " return steps"]), self.scope)
        run: PureLoop = self.scope["run"]
        return run

    def name(self, entity: typed.Variable | typed.Array) -> str:
        return self.names.setdefault(entity, f"v{len(self.names)}")

    def bind(self, value: object) -> str:
        """Return a global name for an object."""
        name = f"g{len(self.scope)}"
        self.scope[name] = value
        return name

    def block(self, block: typed.Block, indent: str) -> None:
        if not block:
            self.lines.append(f"{indent}pass")
        for node in block:
            match node:
                case typed.Let() | typed.Assign():
                    self.lines.append(f"{indent}{self.name(node.variable)} = {self.value(node.value)}")
                case typed.If():
                    self.lines.append(f"{indent}if {self.value(node.condition)}:")
                    self.block(node.then, indent + " ")
                    self.lines.append(f"{indent}else:")
                    self.block(node.otherwise, indent + " ")
                case typed.For():
                    low, high = self.value(node.low), self.value(node.high)
                    self.lines += (
                        f"{indent}indices = range({low}, {high}, {node.step})",
                        f"{indent}if (steps := steps + len(indices)) > room: give_up()",
                        f"{indent}for {self.name(node.variable)} in indices:",
                    )
                    self.block(node.body, indent + " ")

    def value(self, node: typed.Expression) -> str:
        match node:
            case typed.Constant():
                return self.bind(node.value)
            case typed.Read():
                return self.name(node.variable)
            case typed.View():
                return (
                    _wrapped(self.load(node), I32) if node.array.element is Element.U32 else self.load(node)
                )
        assert isinstance(node, typed.Apply)
        if _is_ring_operation(node):
            return _wrapped(self.unwrapped(node), node.type.scalar)
        args = [self.value(arg) for arg in node.args]
        if node.name == "?:":
            return f"({args[1]} if {args[0]} else {args[2]})"
        if node.name in ("&&", "||"):
            return f"(1 if {args[0]} {'and' if node.name == '&&' else 'or'} {args[1]} else 0)"
        return f"{self.bind(meaning(node.name, len(args), node.operand_type))}({', '.join(args)})"

    def unwrapped(self, node: typed.Expression) -> str:
        """Return code for a number that wraps to the node's value."""
        if isinstance(node, typed.Apply) and _is_ring_operation(node):
            return f"({self.unwrapped(node.args[0])} {node.name} {self.unwrapped(node.args[1])})"
        return self.value(node)

    def load(self, view: typed.View) -> str:
        """Return code for an element. A subscript that is in range only once it has wrapped gives up."""
        array, position = self.name(view.array), ""
        for axis, subscript in enumerate(view.subscripts):
            size = f"{array}_{axis}"
            index = f"(t if 0 <= (t := {self.unwrapped(subscript)}) < {size} else give_up())"
            position = f"({position} * {size} + {index})" if position else index
        return f"{array}[{array}_start + {position}]"


def _is_ring_operation(node: typed.Apply) -> bool:
    is_uniform = all(arg.type == node.type for arg in node.args)
    return node.name in _RING and len(node.args) == 2 and is_uniform and not node.type.is_float


def _wrapped(code: str, integer: Type) -> str:
    least, greatest = integer.min, integer.max
    return f"(t if {least} <= (t := {code}) <= {greatest} else (t - {least}) % {2**integer.bits} + {least})"
