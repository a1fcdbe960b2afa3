"""What pointers point into, and what one attempt at translation learns about that for the next.

A region is an object, or one member of all the structs of an object, so an array of structs is taken apart
into an array for each member. Translation starts from the simplest guess about every region and pointer,
and is repeated until it learns nothing new. That is a flow-insensitive points-to analysis in the manner of
Andersen (1994), with each inlined call analysed apart.
"""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from enum import Enum
from typing import Any

from attrs import define, evolve, field, frozen

from lang.c import ctype, syntax
from lang.c.ctype import CType, Record
from lang.c.polynomial import Polynomial
from lang.c.tree import Const, Expr
from lang.diagnostics import Span


class Home(Enum):
    LOCAL = "local"
    CONSTANT = "constant"
    ARGUMENT = "argument"  # the caller's memory, which a parameter leads to
    GLOBAL = "global"


@define(eq=False)
class Region:
    name: str  # as input files call it, as in `S.pState`
    type: CType  # of one element, so never an array
    dimensions: tuple[Expr | None, ...]  # its own, where None is a length that only the caller knows
    home: Home
    span: Span
    number: int  # what stands for it in a pointer that may point to several
    parent: Region | None = None  # the struct that it is a member of
    offset: int = 0  # its place in the outermost struct, in bytes
    variable: syntax.Variable | None = None  # what declares it, or the parameter that points to it
    holder: Region | None = None  # the member or the global that points to it
    members: dict[Hashable, Region] = field(factory=dict, repr=False)
    # What is learnt:
    is_many: bool = False  # a pointer to a struct leads to more than one
    is_flat: bool = False  # some access does not give a subscript for each dimension
    is_written: bool = False
    targets: tuple[Region, ...] = field(default=(), repr=False)  # of the pointers that it holds
    unit: int = 0  # the bytes that every such pointer's offset is a multiple of

    @property
    def root(self) -> Region:
        return self.parent.root if self.parent else self

    @property
    def is_external(self) -> bool:
        return self.home in (Home.ARGUMENT, Home.GLOBAL)

    @property
    def own_shape(self) -> tuple[Expr | None, ...]:
        """Return its dimensions. A pointer to a struct or a pointer is taken to lead to only one."""
        is_lone = self.dimensions == (None,) and isinstance(self.type, Record | ctype.Pointer)
        return () if is_lone and not self.is_many else self.dimensions

    @property
    def shape(self) -> tuple[Expr | None, ...]:
        return (*self.parent.shape, *self.own_shape) if self.parent else self.own_shape

    @property
    def scalar(self) -> ctype.Arithmetic:
        """Return the type of its numbers. What only a `void *` leads to is bytes."""
        return self.type if isinstance(self.type, ctype.Arithmetic) else ctype.BYTE

    @property
    def path(self) -> str:
        """Return its name with `[]` after each array of structs on the way, as in `nodes[].weight`."""
        above = self.parent or self.holder
        if above is None:
            return self.name
        return above.path + "[]" * len(above.own_shape) + self.name.removeprefix(above.name)


@frozen
class Pointer:
    """Some bytes into one of a few regions. It also stands for the place that it points to."""

    targets: tuple[Region | None, ...]  # None is the null pointer
    selector: Expr  # the number of the one in hand, which is 0 for null
    offset: Polynomial = field(factory=Polynomial)
    subscripts: tuple[Polynomial, ...] | None = (
        None  # the same offset by dimension, where the source shows it
    )

    @staticmethod
    def to(region: Region, subscripts: tuple[Polynomial, ...] | None = None) -> Pointer:
        return Pointer((region,), Const(region.number), Polynomial(), subscripts)

    @property
    def regions(self) -> list[Region]:
        return [target for target in self.targets if target]

    def plus(self, count: Polynomial | int) -> Pointer:
        """Return the pointer this many bytes on."""
        return evolve(self, offset=self.offset + count, subscripts=None)

    def loose(self) -> Pointer:
        """Return the pointer as one that is free to walk from a row into the next."""
        return self if self.subscripts and len(self.subscripts) == 1 else evolve(self, subscripts=None)


NULL = Pointer((None,), Const(0))


class Knowledge:
    """The regions of a kernel, which last from one attempt at translation to the next."""

    def __init__(self) -> None:
        self.roots: dict[Hashable, Region] = {}
        self.names: set[str] = set()  # of the kernel's parameters, and of the globals that it reaches
        self.has_grown = False
        self._numbers = itertools.count(1)

    def new_region(
        self, name: str, own: CType, outer: tuple[Expr | None, ...], home: Home, span: Span
    ) -> Region:
        """Return a region of elements of a type that is no array. A union is as many words as fill it."""
        region = Region(name, own, outer, home, span, next(self._numbers))
        if isinstance(own, Record) and own.is_union:
            region.type = word = _union_word(own)
            region.dimensions += (Const(own.size // word.size),) if own.size > word.size else ()
        return region

    def learn(self, region: Region, **facts: Any) -> None:
        for name, value in facts.items():
            if getattr(region, name) != value:
                setattr(region, name, value)
                self.has_grown = True


def scalars_in(own: CType) -> list[CType]:
    """Return the types of the numbers and pointers in an object, each member's once."""
    own = ctype.innermost(own)
    if isinstance(own, Record):
        return [scalar for member in own.fields for scalar in scalars_in(member.type)]
    return [own]


def _union_word(union: Record) -> ctype.Arithmetic:
    numbers = [each for each in scalars_in(union) if isinstance(each, ctype.Arithmetic)]
    fitting = [each for each in numbers if union.size % each.size == 0]
    return max(fitting, key=lambda each: (not each.is_float, each.size), default=ctype.BYTE)
