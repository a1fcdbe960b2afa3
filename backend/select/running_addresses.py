"""Carries addresses from one loop to the next, and round the loops of a nest, instead of computing them anew.

`pointers.py` gives each innermost loop its pointers. This is the same strength reduction (Allen, Cocke and
Kennedy 1981) for the loops around those, with one addition: where a loop leaves a pointer is known too. So
the next run of that loop, or the loop that follows it, starts from there with one addition, which can share a
cycle with the epilog.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from attrs import define, field, frozen

from backend.select.pointers import Pointer
from lang.middle.algebra import ZERO
from lang.middle.analysis.affine import AffineAnalysis, Polynomial
from lang.middle.builder import IRBuilder, Substitution
from lang.middle.ir import Carried, Const, Loop, Operand, Value

MAX_SHARED_VARIABLES = 8  # of one loop; more would take the registers that its inner loops need


@frozen
class _Known:
    """An address that is in a value of the new kernel. `address` is in terms of the old kernel's values."""

    address: Polynomial
    value: Operand


@define(eq=False)
class _Variable:
    """An address that a loop carries. It gains `stride` in each iteration."""

    address: Polynomial
    stride: Polynomial
    carried: Carried  # its `next` is filled in when the loop closes
    left_at: _Known | None = None  # where the inner loop that walks on from it stops


@define
class _Scope:
    """One open body: the kernel's, or that of a loop around others."""

    loop: Loop | None
    depth: int  # as the builder counts it
    variables: list[_Variable] = field(factory=list)
    known: list[_Known] = field(factory=list)  # the latest last


class RunningAddresses:
    """Finds addresses for a builder that is copying a kernel. `values` lists the variables that it makes."""

    def __init__(self, builder: IRBuilder, affine: AffineAnalysis) -> None:
        self.values: list[Value] = []
        self._builder, self._affine = builder, affine
        self._scopes = [_Scope(None, builder.level)]
        self._own_variables: dict[Pointer, _Variable] = {}

    def enter(self, loop: Loop, starts: Mapping[Pointer, Polynomial], new: Substitution) -> None:
        """Begin a loop around others, in which each pointer of `starts` gets a variable of its own."""
        self._scopes.append(_Scope(loop, self._builder.level))
        for pointer, address in starts.items():
            if variable := self._new_variable(address, f"&{pointer.accesses[-1].array.name}", new):
                self._own_variables[pointer] = variable

    def leave(self, new: Substitution) -> list[Carried]:
        """End the loop that was entered last, and return its variables."""
        scope = self._scopes[-1]
        assert scope.loop
        carried = []
        for variable in scope.variables:
            own = variable.carried
            carried.append(Carried(own.value, own.init, self._next_value(variable, new), own.result))
        self._scopes.pop()
        for variable in scope.variables:
            start, _ = variable.address.split(scope.loop.index)
            self._record_end(scope.loop, start, variable.stride, variable.carried.result, new)
        return carried

    @contextmanager
    def conditional(self) -> Iterator[None]:
        """Forget afterwards where the loops that are copied meanwhile stop, since they may not run."""
        scope = self._scopes[-1]
        yield
        level = self._builder.level
        scope.known = [known for known in scope.known if self._builder.depth(known.value) <= level]

    def find(self, address: Polynomial, name: str, new: Substitution) -> Operand | None:
        """Return an address as a running one plus a constant, or None if it must be computed in full."""
        scope = self._scopes[-1]
        moves = scope.loop is not None and not self._affine.invariant(address, scope.loop)
        # A plain array's address is always at hand, and taking it from a loop would only tie the two.
        if (moves or len(address.symbolic.terms) > 1) and (near := self._nearest(address, scope.known)):
            return near
        if scope.loop is None:
            return None
        if not moves:
            with self._outside():
                return self.find(address, name, new)
        shared = [variable for variable in scope.variables if variable not in self._own_variables.values()]
        variable = self._new_variable(address, name, new) if len(shared) < MAX_SHARED_VARIABLES else None
        return variable.carried.value if variable else None

    def start_of(self, pointer: Pointer, address: Polynomial, new: Substitution) -> Operand:
        """Return the first value of an innermost loop's pointer."""
        if pointer in self._own_variables:
            return self._own_variables[pointer].carried.value
        return self._find_or_build(address, f"&{pointer.accesses[-1].array.name}", new)

    def record_end(
        self, loop: Loop, pointer: Pointer, start: Polynomial, result: Value, new: Substitution
    ) -> None:
        """Note that an innermost loop, which has just been copied, leaves one of its pointers in `result`."""
        end = self._record_end(loop, start, pointer.stride, result, new)
        around = self._scopes[-1].loop
        if pointer in self._own_variables and around and not self._affine.varies(loop.bound, around):
            self._own_variables[pointer].left_at = end

    def _record_end(
        self, loop: Loop, start: Polynomial, stride: Polynomial, result: Value, new: Substitution
    ) -> _Known | None:
        if loop.count is None or loop.keep_going:
            return None
        trips = self._affine(loop.count)
        if self._affine.ranges(loop.count).low < 0:
            trips = Polynomial.of(self._builder.op("max", new(loop.count), ZERO))
        end = _Known(start + stride * trips, result)
        self._scopes[-1].known.append(end)
        return end

    def _new_variable(self, address: Polynomial, name: str, new: Substitution) -> _Variable | None:
        """Let the innermost open loop carry an address, if that gains the same in each of its iterations."""
        scope = self._scopes[-1]
        assert scope.loop
        linear = self._affine.linear(address, scope.loop)
        if linear is None:
            return None
        start, stride = linear
        with self._outside():
            init = self._find_or_build(start, name, new)
        value = Value(name=name)
        self._builder.declare(value, scope.depth)
        self.values.append(value)
        variable = _Variable(address, stride, Carried(value, init, value, Value(name=name)))
        scope.variables.append(variable)
        if stride.terms:
            scope.known.insert(0, _Known(address, value))
        return variable

    def _next_value(self, variable: _Variable, new: Substitution) -> Operand:
        """Step a variable on from where its inner loop stopped, so that one register can serve both."""
        following = variable.address + variable.stride
        if following.constant is not None:
            return Const(following.constant)
        source = variable.left_at or _Known(variable.address, variable.carried.value)
        return self._builder.op("add", source.value, (following - source.address).build(self._builder, new))

    def _nearest(self, address: Polynomial, known: Sequence[_Known]) -> Operand | None:
        """Return the address as a constant offset from the latest value that allows it."""
        for candidate in reversed(known):
            if candidate.address.symbolic == address.symbolic:
                distance = address - candidate.address
                return self._builder.op("add", candidate.value, Const(distance.offset))
        return None

    def _find_or_build(self, address: Polynomial, name: str, new: Substitution) -> Operand:
        return self.find(address, name, new) or address.build(self._builder, new)

    @contextmanager
    def _outside(self) -> Iterator[None]:
        """Work for a while just before the innermost open loop."""
        scope = self._scopes.pop()
        with self._builder.outside(scope.depth - 1):
            yield
        self._scopes.append(scope)
