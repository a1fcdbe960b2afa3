"""Decides where each region's numbers are kept: in a variable, a parameter, or an array.

Where the host places the data, each region of the caller's is an array or a scalar of its own. A linked
function finds them at their addresses: a region that is not simply what a parameter points to is an array
that starts at address zero, so that an address serves as a subscript.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

from lang.c import ctype
from lang.c.builder import Builder
from lang.c.ctype import refusal
from lang.c.translate.regions import Home, Region
from lang.c.translate.statics import Image
from lang.c.tree import ZERO, Array, Block, Const, Expr, If, Set, Statement, Var
from lang.diagnostics import LimitExceeded
from lang.limits import MAX_ELEMENTS, MAX_RANK
from lang.signature import Element, Role
from lang.types import I32


class Cells(NamedTuple):
    """An array, and the subscript at which a region's object starts in it."""

    array: Array
    origin: Expr = ZERO


class Placement(NamedTuple):
    """An array at address zero in which a region is reached, and the bytes that its address is aligned to."""

    array: Array
    alignment: int = 1


class Storage:
    """The variables and arrays of one attempt at translation."""

    def __init__(self, build: Builder, is_linked: bool, image: Callable[[Region], Image]) -> None:
        self._build, self.is_linked, self._image = build, is_linked, image
        self.entry: list[Statement] = []  # loads what the caller's structs hold
        self.arrays: dict[Region, Array] = {}
        self.origins: dict[Array, Expr] = {}
        self.inputs: dict[Region, Var] = {}  # the first value of each lone number of the caller's
        self.nulls: dict[Region, Var] = {}  # whether the host gave a null pointer
        self.addresses: dict[Array, Var] = {}
        self.moved: dict[Region, Placement] = {}  # in the version that is being translated
        self._variables: dict[Region, Var] = {}
        self._copies: dict[Region, tuple[Statement, list[Statement]]] = {}  # into a variable, and back
        self._bases: dict[Region, Expr] = {}

    def has_addresses(self, region: Region) -> bool:
        """Return whether the region lies in memory as C lays it out, at an address that the code knows."""
        return self.is_linked and region.is_external

    def of(self, region: Region) -> Var | Cells:
        """Return where a region of numbers is kept."""
        if placement := self.moved.get(region):
            return Cells(placement.array, self._origin(region, *placement))
        if region.shape or region.home is Home.CONSTANT:
            return self._cells(region)
        if region.is_external and not region.is_written:
            return self.input_of(region)
        if region not in self._variables:
            variable = self._variables[region] = _variable(region, mutable=True)
            if region.is_external:
                self._copy_in_and_out(region, variable)
        return self._variables[region]

    def input_of(self, region: Region) -> Var:
        if region not in self.inputs:
            self.inputs[region] = variable = _variable(region, mutable=False)
            if self.is_linked or region.is_written:
                self._load_on_entry(region, variable)
        return self.inputs[region]

    def _load_on_entry(self, region: Region, variable: Var) -> None:
        build = self._build
        array, subscript = self._lone_element(region)
        loaded = Var(variable.name, variable.type, variable.span, mutable=True, limits=variable.limits)
        with build.into([]) as load:
            build.emit(Set(loaded, build.load(array, (subscript,)), region.span))
        zero = Const(variable.type.number(0), variable.type)
        self.entry += (Set(loaded, zero, region.span), *self._unless_null(region, load))
        self.entry.append(Set(variable, loaded, region.span))

    def _copy_in_and_out(self, region: Region, variable: Var) -> None:
        copy_in = Set(variable, self.input_of(region), region.span)
        array, subscript = self._lone_element(region)
        with self._build.into([]) as store:
            self._build.store(array, (subscript,), self._build.let(variable))
        self._copies[region] = copy_in, self._unless_null(region, store)

    def with_copies(self, body: Block) -> Block:
        """Return a body between the code that copies the caller's lone numbers into variables, and back."""
        copies = [pair for region, pair in self._copies.items() if region not in self.moved]
        return (*(into for into, _ in copies), *body, *(each for _, back in copies for each in back))

    def _lone_element(self, region: Region) -> tuple[Array, Expr]:
        array, origin = self._cells(region)
        position = region.offset // array.element.size if self.is_linked else 0
        return array, self._build.op("+", origin, Const(position))

    def _unless_null(self, region: Region, block: list[Statement]) -> list[Statement]:
        """Guard an access that is moved out of whatever test the source made first."""
        if not self.is_linked or region.root.dimensions[:1] != (None,):
            return block
        return [If(self._build.truth(self.base(region.root)), tuple(block), (), region.span)]

    def _cells(self, region: Region) -> Cells:
        array = self.array_of(region)
        if self.has_addresses(region) and array not in self.origins:
            is_own = region.parent is None and region.holder is None
            self.origins[array] = ZERO if is_own else self._origin(region, array)
        return Cells(array, self.origins.get(array, ZERO))

    def _origin(self, region: Region, array: Array, alignment: int = 1) -> Expr:
        size = array.element.size
        if region.offset % size or _alignment(region) < size:
            hint = "copy the member out with `memcpy`, or drop the `packed` attribute"
            raise refusal(f"exporting with `{region.name}` unaligned in its struct", region.span, hint)
        block = max(size, alignment)  # counting in whole blocks lets the back end see the alignment
        blocks = self._build.op(">>", self.base(region.root), Const(block.bit_length() - 1))
        return self._build.op("*", blocks, Const(block // size))

    def array_of(self, region: Region) -> Array:
        """Return the array of a region. That of a struct has no use but its address."""
        if region not in self.arrays:
            element = Element.I32 if isinstance(region.type, ctype.Pointer) else region.scalar.element
            role = {Home.LOCAL: Role.LOCAL, Home.CONSTANT: Role.TABLE}.get(region.home, Role.IN)
            array = self.arrays[region] = Array(region.path, element, role, self._sizes(region), region.span)
            if role is Role.TABLE:
                array.data = self._image(region.root).entries(region)
        return self.arrays[region]

    def _sizes(self, region: Region) -> tuple[Expr | None, ...]:
        shape = region.shape
        known = [size for size in shape if size is not None]
        if math.prod(int(size.value) for size in known if isinstance(size, Const)) > MAX_ELEMENTS:
            raise LimitExceeded(
                f"`{region.name}` has more than the limit of {MAX_ELEMENTS:,} elements", region.span
            )
        if self.has_addresses(region) and (region.parent or region.holder):
            return (None,)
        if shape and len(shape) <= MAX_RANK and not region.is_flat:
            return shape
        if len(known) < len(shape):
            return (None,)
        return (self._build.product(Const(1), *known),)

    def base(self, root: Region) -> Expr:
        """Return the address of an object of a linked function's caller."""
        if root not in self._bases:
            address = Var(f"&{root.name}", I32, root.span)
            if root.holder:
                self._load_on_entry(root.holder, address)
            else:
                self.addresses[self.array_of(root)] = address
            self._bases[root] = address
        return self._bases[root]

    def is_null(self, root: Region) -> Expr:
        """Return whether the pointer that leads to an object of the caller's is null."""
        if self.is_linked:
            return self._build.op("==", self.base(root), ZERO)
        if root not in self.nulls:
            self.nulls[root] = Var(f"{root.name}?", I32, root.span, limits=(0, 1))
        return self.nulls[root]


def _variable(region: Region, mutable: bool) -> Var:
    own = region.scalar
    limits = None
    if own.size < ctype.INT.size:
        limits = (0, 1) if own.is_bool else (own.storage.min, own.storage.max)
    return Var(region.name, own.held_as, region.span, mutable, limits)


def _alignment(region: Region) -> int:
    """Return the least alignment of the structs that a region lies in."""
    if region.parent is None:
        return Element.I64.size
    assert isinstance(region.parent.type, ctype.Record)
    return min(region.parent.type.alignment, _alignment(region.parent))
