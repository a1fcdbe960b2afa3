"""Finds the region that a variable stands for, and gives it its first contents."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable

from attrs import define, field

from lang.c import ctype, syntax
from lang.c.builder import Builder
from lang.c.ctype import Arithmetic, CType, Record, refusal
from lang.c.polynomial import Polynomial
from lang.c.syntax import Storage
from lang.c.translate.copies import Copier
from lang.c.translate.memory import Memory
from lang.c.translate.regions import NULL, Home, Knowledge, Pointer, Region, scalars_in
from lang.c.translate.statics import Image, image_of
from lang.c.tree import ZERO, Const, Expr
from lang.diagnostics import Span

Value = Expr | Pointer | None  # that of a struct is its place, and that of `void` is None


@define
class Frame:
    """One inlined call."""

    function: syntax.Function
    path: tuple[Hashable, ...]  # the calls that lead to it
    values: dict[syntax.Variable, Value] = field(factory=dict)  # of the variables that never change
    tables: dict[syntax.Variable, Region] = field(factory=dict)  # its `const` arrays of constants
    passed: set[str] = field(factory=set)  # the labels so far


class Objects(ABC):
    """The part of the translator that knows about variables."""

    frame: Frame

    def __init__(self, span: Span, knowledge: Knowledge, is_linked: bool) -> None:
        self.build, self.knowledge = Builder(span), knowledge
        self.memory = Memory(self.build, knowledge, is_linked, self.dimensions, self.image)
        self.copier = Copier(self.memory)
        self.room: Callable[[str], Expr | None] = lambda name: None  # for a variable-length array
        self._images: dict[Region, Image] = {}

    @abstractmethod
    def value_as(self, node: syntax.Expression, own: CType) -> Value:
        """Emit an expression, and return its value converted to a type."""

    # Sizes

    def dimensions(self, own: CType) -> tuple[Expr | None, ...]:
        return tuple(map(self._length, ctype.lengths(own)))

    def _length(self, length: int | syntax.Expression | None) -> Expr | None:
        if length is None or isinstance(length, int):
            return None if length is None else Const(length)
        with self.build.into([]) as effects:
            value = self.value_as(length, ctype.INT)
        if effects or value is None or isinstance(value, Pointer):
            hint = "size it by variables that are never assigned, or index a flat array"
            raise refusal("a variable-length array whose length may change", length.span, hint)
        return value

    def size_of(self, own: CType) -> Polynomial:
        """Return the bytes by which a pointer to this type steps."""
        element = ctype.innermost(own)
        if isinstance(element, ctype.Unsupported):
            raise element.refusal(self.build.span)
        size = Polynomial.of(ctype.constant_size(element) or 0)
        for length in self.dimensions(own):
            size *= self.build.polynomial(length or ZERO)
        return size

    # Places

    def place_of(self, variable: syntax.Variable) -> Pointer:
        if variable.storage is Storage.AUTOMATIC:
            region = self.frame.tables.get(variable) or self.local(variable, variable.name, variable.type)
        else:
            region = self._static(variable)
        return Pointer.to(region, ())

    def local(self, key: Hashable, name: str, own: CType) -> Region:
        """Return the region of a local variable or a temporary, of which each inlined call has its own."""
        dimensions = self._local_dimensions(name, own)
        key = (self.frame.path, key, dimensions)
        if key not in self.knowledge.roots:
            element, span = ctype.innermost(own), self.build.span
            self.knowledge.roots[key] = self.knowledge.new_region(name, element, dimensions, Home.LOCAL, span)
        return self.knowledge.roots[key]

    def _local_dimensions(self, name: str, own: CType) -> tuple[Expr | None, ...]:
        """Return a local's lengths. They must be constants, so a variable one is the most that it can be."""
        if not isinstance(own, ctype.Array):
            return ()
        span, rows = self.build.span, self.dimensions(own.element)
        if not all(isinstance(length, Const) for length in rows):
            hint = "give its rows a constant length, or index a flat array"
            raise refusal(f"the array `{name}`, whose rows have a variable length,", span, hint)
        length: Value = Const(own.length) if isinstance(own.length, int) else None
        if isinstance(own.length, syntax.Expression):
            with self.build.into([]):  # its declaration is what evaluates it
                length = self.value_as(own.length, ctype.INT)
            self.build.span = span
        if not isinstance(length, Const):
            length = self.room(name)
        if length is None:
            hint = f"give the most elements that it needs, as in --extent {name}=256"
            raise refusal(f"the variable-length array `{name}`, with no bound on its length,", span, hint)
        return (length, *rows)

    def _static(self, variable: syntax.Variable) -> Region:
        roots = self.knowledge.roots
        if variable not in roots:
            home = Home.CONSTANT if variable.is_const and variable.is_defined else Home.GLOBAL
            name = variable.name
            while home is Home.GLOBAL and name in self.knowledge.names:  # a parameter hides it, or a namesake
                name += "_"
            self.knowledge.names.add(name)
            element, dimensions = ctype.innermost(variable.type), self.dimensions(variable.type)
            roots[variable] = self.knowledge.new_region(name, element, dimensions, home, variable.span)
            roots[variable].variable = variable
        return roots[variable]

    def image(self, root: Region) -> Image:
        """Return the first contents of a global or a constant."""
        if root not in self._images:
            assert root.variable
            image = self._constant_image(root.variable)
            if image is None:
                construct = f"the initialiser of `{root.name}`, which is not made of plain constants,"
                raise refusal(construct, root.span, "write out its numbers")
            self._images[root] = image
        return self._images[root]

    def _constant_image(self, variable: syntax.Variable) -> Image | None:
        span = self.build.span
        with self.build.into([]) as effects:
            image = image_of(variable, lambda part: self.value_as(part.value, part.type))
        self.build.span = span
        return None if effects else image

    # Reading and writing

    def read(self, place: Pointer, own: CType) -> Value:
        match own:
            case Arithmetic():
                return self.memory.load(place, own)
            case ctype.Pointer():
                return self.memory.load_pointer(place)
            case ctype.Unsupported():
                raise own.refusal(self.build.span)
        return None if isinstance(own, ctype.Void) else place

    def write(self, place: Pointer, own: CType, value: Value) -> None:
        if isinstance(own, ctype.Unsupported):
            raise own.refusal(self.build.span)
        if isinstance(value, Pointer) and isinstance(own, ctype.Pointer):
            self.memory.store_pointer(place, value)
        elif isinstance(value, Pointer):
            self.copier.copy_object(place, value, own)
        elif value is not None:
            assert isinstance(own, Arithmetic)
            self.memory.store(place, own, value)

    def bind(self, variable: syntax.Variable, value: Value, is_named: bool = True) -> None:
        """Give a scalar or a parameter its first value. One that never changes needs no place."""
        if variable.may_change or isinstance(variable.type, Record):
            self.write(self.place_of(variable), variable.type, value)
        elif isinstance(value, Pointer):
            self.frame.values[variable] = value.loose()
        else:
            self.frame.values[variable] = value and self.build.let(value, variable.name if is_named else "")

    def declare(self, variable: syntax.Variable) -> None:
        own, parts = variable.type, variable.initialiser
        if variable.storage is not Storage.AUTOMATIC or (isinstance(own, ctype.Unsupported) and not parts):
            return
        self.build.span = variable.span
        if not isinstance(own, ctype.Array | Record):
            self.bind(variable, self.value_as(parts[0].value, own) if parts else self._nothing(own))
        elif not self._declare_table(variable):
            self._declare_aggregate(variable)

    def _nothing(self, own: CType) -> Value:
        """Return the value of a variable that has not been given one."""
        return Const(own.held_as.number(0), own.held_as) if isinstance(own, Arithmetic) else NULL

    def _declare_table(self, variable: syntax.Variable) -> bool:
        """Make a table of a local `const` array, if all its entries are constants."""
        if not variable.is_const or not isinstance(ctype.innermost(variable.type), Arithmetic):
            return False
        image = self._constant_image(variable)
        if image:
            table = self.frame.tables[variable] = self.local(
                (variable, image.data), variable.name, variable.type
            )
            table.home, self._images[table] = Home.CONSTANT, image
        return bool(image)

    def _declare_aggregate(self, variable: syntax.Variable) -> None:
        own, parts, place = variable.type, variable.initialiser, self.place_of(variable)
        if isinstance(own, ctype.Array) and isinstance(own.length, syntax.Expression):
            self.value_as(own.length, ctype.Void())
        if parts is None:
            # Zeroing lone numbers costs nothing, and shows that they carry nothing from an earlier iteration.
            if not _has_array(own) and not any(
                isinstance(each, ctype.Unsupported) for each in scalars_in(own)
            ):
                self.copier.copy_object(place, ZERO, own)
            return
        given = {part.offset: ctype.constant_size(part.type) or 0 for part in parts}
        if sum(given.values()) != ctype.constant_size(own):
            self.copier.copy_object(place, ZERO, own)
        for part in parts:
            value = self.value_as(part.value, part.type)
            self.write(place.plus(part.offset), part.type, value)


def _has_array(own: CType) -> bool:
    if isinstance(own, Record):
        return not own.is_union and any(_has_array(member.type) for member in own.fields)
    return isinstance(own, ctype.Array)
