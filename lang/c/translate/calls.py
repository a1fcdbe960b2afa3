"""Inlines calls, and stands in for the few functions of C's library that a kernel may call."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence

from lang.c import ctype, syntax
from lang.c.ctype import refusal
from lang.c.translate.objects import Frame, Value
from lang.c.translate.regions import Knowledge, Pointer
from lang.c.translate.statements import StatementTranslator
from lang.c.tree import ZERO, Expr, Goto, walk
from lang.diagnostics import Diagnostic, Span

_LONG_LONG = ctype.integer(8, signed=True)
# The built-in of the kernel language for each, and the type that it takes and gives.
_BUILT_INS = {
    **dict.fromkeys(("abs", "labs"), ("abs", ctype.INT)),
    **{f"{name}f": (name.removeprefix("f"), ctype.FLOAT) for name in ("sqrt", "exp", "log", "fabs")},
    "llabs": ("abs", _LONG_LONG),
    "clz": ("clz", ctype.INT),
    "clzll": ("clz", _LONG_LONG),
    "popcount": ("popcount", ctype.INT),
    "bitreverse32": ("bitrev", ctype.INT),
    "rotateleft32": ("rotl", ctype.INT),
}
_ON_FLOATS = ("sqrt", "exp", "log", "fabs", "fmin", "fmax", "floor", "ceil", "trunc", "round")
_ON_LONGS = ("clzl", "ctzl", "ffsl", "clrsbl", "parityl", "popcountl")
_PLAIN_NAMES = (
    *("abs", "labs", "llabs", "memcpy", "memmove", "memset"),
    *(name + suffix for name in _ON_FLOATS for suffix in ("", "f")),
)
_OTHER_MATHS = (
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2", "tanh"),
    *("log2", "log10", "exp2", "pow", "fmod", "rint", "lrint", "lround"),
)
_REPORTS = ("printf", "fprintf", "puts", "abort", "exit")  # as a check of the arguments calls
_HINTS = ("assume", "prefetch", "unreachable")  # these say nothing about what the code computes
_ALLOCATORS = ("malloc", "calloc", "realloc", "free", "alloca")


class Translator(StatementTranslator):
    """Translates a function with all that it calls."""

    def __init__(
        self,
        kernel: syntax.Function,
        knowledge: Knowledge,
        is_linked: bool,
        find_runtime: Callable[[str], syntax.Function | None],
    ) -> None:
        super().__init__(kernel.span, knowledge, is_linked)
        self.frame = Frame(kernel, ())
        self.inlined: dict[syntax.Function, None] = {}
        self._open = [kernel]
        self._find_runtime = find_runtime

    def body(self) -> Value:
        """Translate the body of the current function, whose parameters are bound, and return its result."""
        function, build = self.frame.function, self.build
        assert isinstance(function.body, syntax.Block)
        *statements, last = function.body.statements or (syntax.Block(),)
        with build.into([]) as block:
            self.statement(syntax.Block(tuple(statements)))
            is_only_return = not any(isinstance(each, Goto) for each in walk(block))
            # A constant or a pointer stays known as such if it need not pass through a variable.
            if (
                is_only_return
                and isinstance(last, syntax.Jump)
                and last.value
                and _is_scalar(function.returns)
            ):
                result = self.value_as(last.value, function.returns)
            else:
                self.statement(last)
                self.land((self.frame.path, "return"), function.span)
                result = self.read(self.result_place(), function.returns)
        for each in walk(block):
            if isinstance(each, Goto):
                hint = "put the label in a block around the `goto`, or copy the code that it leads to"
                raise refusal("a `goto` into a loop, an `if` or a `case`", each.span, hint)
        build.emit(*block)
        return result

    def call(self, node: syntax.Call) -> Value:
        function = node.find_body()
        return self._call_of(function, node) if function else self._library_call(node)

    def _call_of(self, function: syntax.Function, node: syntax.Call) -> Value:
        if len(node.arguments) != len(function.parameters):
            message = f"`{node.name}` takes {len(function.parameters)} arguments, not {len(node.arguments)}"
            raise Diagnostic(message, node.span)
        pairs = zip(node.arguments, function.parameters, strict=True)
        arguments = [self.value_as(argument, parameter.type) for argument, parameter in pairs]
        return self.convert(self._inline(function, node, arguments, node.span), function.returns, node.type)

    def _inline(
        self, function: syntax.Function, site: Hashable, arguments: Sequence[Value], span: Span
    ) -> Value:
        if function in self._open:
            chain = " -> ".join(each.name for each in (*self._open[self._open.index(function) :], function))
            raise refusal(f"recursion ({chain})", span, "calls are inlined, so write it as a loop")
        self.count(self.at(span))
        self.inlined[function] = None
        outer, self.frame = self.frame, Frame(function, (*self.frame.path, site))
        self._open.append(function)
        for parameter, argument in zip(function.parameters, arguments, strict=True):
            self.bind(parameter, argument, is_named=False)
        result = self.body()
        self._open.pop()
        self.frame = outer
        self.at(span)
        return result

    def runtime(self, name: str, *arguments: Expr) -> Expr:
        function = self._find_runtime(name)
        assert function
        result = self._inline(function, function, arguments, self.build.span)
        assert result is not None and not isinstance(result, Pointer)
        return result

    def _library_call(self, node: syntax.Call) -> Value:
        name = node.name.removeprefix("__builtin_")
        if name in _ALLOCATORS:
            hint = "use an array of constant size, or let the caller pass the memory"
            raise refusal(f"`{name}`", node.span, hint)
        if name != node.name or name in _PLAIN_NAMES:
            if name in ("memcpy", "memmove", "memset") and len(node.arguments) == 3:
                return self._copy(name, node)
            if name in _HINTS:
                return None
            if name in ("expect", "assume_aligned"):
                return self.value_as(node.arguments[0], node.type)
            if found := self._arithmetic_call(name, node):
                return found
        raise refusal(
            f"a call of `{node.name}`, whose body is not in sight,", node.span, _way_round(node.name)
        )

    def _copy(self, name: str, node: syntax.Call) -> Pointer:
        first, second, third = node.arguments
        target = self.pointer(first)
        source = self.build.let(self.number(second, ctype.BYTE)) if name == "memset" else self.pointer(second)
        size = self.build.polynomial(self.number(third, ctype.INT))
        self.at(node.span)
        self.copier.copy_bytes(target, source, size, may_overlap=name == "memmove")
        return target

    def _arithmetic_call(self, name: str, node: syntax.Call) -> Value:
        if name == "constant_p":
            return ZERO
        if name in _ON_FLOATS:  # the version for doubles, whose argument is refused unless those are floats
            name += "f"
        elif name in _ON_LONGS:
            name = name.removesuffix("l")
        elif name == "abs" and node.type != ctype.INT:  # one of C++'s overloads
            name = "fabsf" if node.type == ctype.FLOAT else "llabs"
        if name in _BUILT_INS and len(node.arguments) == (2 if name == "rotateleft32" else 1):
            built_in, own = _BUILT_INS[name]
            arguments = [self.number(argument, own) for argument in node.arguments]
            self.at(node.span)
            return self.convert(self.build.op(built_in, *arguments), own, node.type)
        function = self._find_runtime(name)
        if function is None or len(function.parameters) != len(node.arguments):
            return None
        return self._call_of(function, node)


def _way_round(name: str) -> str:
    """Return what to do about a call that has no body."""
    if name in _REPORTS:
        return f"leave the call out, with -D '{name}(...)='"
    if name in _OTHER_MATHS or name.removesuffix("f") in _OTHER_MATHS:
        return "use a table, a polynomial, `expf`, `logf` or `roundf`; or name a file that defines it"
    if name.startswith("__builtin_"):
        return "write it in plain C"
    return "name the file that defines it too, or a header with its body; or leave the call out with -D"


def _is_scalar(own: ctype.CType) -> bool:
    return isinstance(own, ctype.Arithmetic | ctype.Pointer)
