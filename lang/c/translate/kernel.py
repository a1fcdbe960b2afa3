"""Translates the function that is the kernel, whose parameters come from outside."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from attrs import define, field

from lang.c import ctype, syntax
from lang.c.ctype import Arithmetic, Record, refusal
from lang.c.polynomial import Polynomial
from lang.c.translate.arithmetic import resize
from lang.c.translate.calls import Translator
from lang.c.translate.objects import Frame
from lang.c.translate.regions import Home, Knowledge, Pointer, Region
from lang.c.translate.storage import Placement
from lang.c.tree import ONE, Block, Const, Expr, Set, Var
from lang.diagnostics import Diagnostic
from lang.types import I32

_MOST_ATTEMPTS = 200  # each learns something, of which there is only so much; real code takes about four


@define
class Translation:
    """A kernel's code, with the translator that made it, which knows its variables and arrays."""

    function: syntax.Function
    find_runtime: Callable[[str], syntax.Function | None]
    is_linked: bool
    starts: Callable[[Translation, Region], Expr]  # gives the subscript at which a caller's array starts
    rooms: Callable[[Translation, str], Expr | None]  # gives the most elements of a variable-length array
    knowledge: Knowledge = field(factory=Knowledge)
    parameters: dict[syntax.Variable, Var | Region] = field(factory=dict)
    result: Var | None = None
    returned_into: Region | None = None  # if the result is a pointer
    translator: Translator = field(init=False)

    def run(self) -> Block:
        """Return the body, once an attempt has learnt nothing new."""
        function = self.function
        self._declare_result()
        self.knowledge.names.update(parameter.name for parameter in function.parameters)
        for _ in range(_MOST_ATTEMPTS):
            self.knowledge.has_grown = False
            self.translator = Translator(function, self.knowledge, self.is_linked, self.find_runtime)
            self.translator.memory.first_subscript = partial(self.starts, self)
            self.translator.room = partial(self.rooms, self)
            body = self._attempt()
            if not self.knowledge.has_grown:
                return self.translator.memory.storage.with_copies(body)
        hint = "pass pointers along fewer copies"
        raise refusal("following this function's pointers", function.span, hint)

    def again(self, moved: dict[Region, Placement]) -> Block:
        """Return another version of the body, in which these regions are reached by their addresses."""
        storage = self.translator.memory.storage
        storage.moved = moved
        return storage.with_copies(self._attempt())

    def declared_length(self, parameter: syntax.Variable) -> Expr | None:
        """Return the length in the brackets of a parameter that is written as an array, if it is fixed."""
        try:
            return self.translator.dimensions(ctype.Array(ctype.BYTE, parameter.declared_length))[0]
        except Diagnostic:  # C makes no use of it, so it need not be one that we can translate
            return None

    def _declare_result(self) -> None:
        function, own = self.function, self.function.returns
        if isinstance(own, ctype.Unsupported):
            raise own.refusal(function.span)
        if isinstance(own, Arithmetic):
            self.result = Var("result", own.held_as, function.span, mutable=True)
        elif isinstance(own, ctype.Pointer):
            self.result = Var("result", I32, function.span, mutable=True)
        elif not isinstance(own, ctype.Void):
            hint = "write the result through a pointer parameter"
            raise refusal("a kernel that returns a struct", function.span, hint)

    def _returned_pointer(self, pointer: Pointer) -> Expr:
        """Return a pointer as a result: an address, or for the host an index, with -1 for null."""
        memory, build = self.translator.memory, self.translator.build
        if self.is_linked and (address := memory.address(pointer)):
            return address
        if (
            self.is_linked
            or len(pointer.regions) > 1
            or any(not each.is_external for each in pointer.regions)
        ):
            construct = "a kernel that returns a pointer into its own data, or into one of several arrays,"
            raise refusal(construct, self.function.span, "return an index")
        self.returned_into = region = next(iter(pointer.regions), None)
        size = Const(ctype.constant_size(region.type) or 1) if region else ONE
        index = self.translator.exact_quotient(pointer.offset, Polynomial.of(size))
        return build.op("?:", memory.is_null(pointer), Const(-1), index)

    def _attempt(self) -> Block:
        translator = self.translator
        build = translator.build
        translator.frame = Frame(self.function, ())
        with build.into([]) as block:
            # The numbers come first, since the extents of the arrays may name them.
            numbered = enumerate(self.function.parameters, 1)
            for number, parameter in sorted(
                numbered, key=lambda pair: not isinstance(pair[1].type, Arithmetic)
            ):
                build.span = parameter.span
                self._receive(parameter, parameter.name or f"parameter{number}")
            value = translator.body()
            if self.result and value is not None:
                value = self._returned_pointer(value) if isinstance(value, Pointer) else value
                build.emit(Set(self.result, value, self.function.span))
        return tuple(block)

    def _receive(self, parameter: syntax.Variable, name: str) -> None:
        translator, own = self.translator, parameter.type
        if parameter not in self.parameters:
            self.parameters[parameter] = self._declare(parameter, name)
        given = self.parameters[parameter]
        if isinstance(given, Var):
            assert isinstance(own, Arithmetic)
            value = resize(translator.build, given, own, own) if not own.is_float else given
            if parameter.may_change:
                translator.bind(parameter, value)
            else:  # it is left unnamed, since it may be the length of a later parameter's rows
                translator.frame.values[parameter] = value
        elif isinstance(own, Record):
            translator.bind(parameter, Pointer.to(given))
        else:
            translator.bind(parameter, translator.memory.start_of(given))

    def _declare(self, parameter: syntax.Variable, name: str) -> Var | Region:
        own = parameter.type
        if isinstance(own, ctype.Unsupported):
            raise own.refusal(parameter.span)
        if isinstance(own, Arithmetic):
            return Var(name, own.held_as, parameter.span)
        if isinstance(own, ctype.Pointer):
            region = self.translator.memory.pointee(name, own)
        elif self.is_linked:
            hint = "pass a pointer to it"
            raise refusal("exporting a function that takes a struct by value", parameter.span, hint)
        else:
            region = self.knowledge.new_region(name, own, (), Home.ARGUMENT, parameter.span)
        region.variable = parameter
        return region
