"""Loads and stores through pointers, whatever the pointer's type and whichever region it points into."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from attrs import evolve, frozen

from lang.c import ctype
from lang.c.builder import Builder
from lang.c.ctype import Arithmetic, CType, Field, Record, refusal
from lang.c.polynomial import Polynomial
from lang.c.translate.arithmetic import resize
from lang.c.translate.regions import NULL, Home, Knowledge, Pointer, Region
from lang.c.translate.statics import Image, positions
from lang.c.translate.storage import Storage
from lang.c.tree import ZERO, Array, Const, Expr, If, Set, Var
from lang.diagnostics import Diagnostic
from lang.types import I32

Dimensions = Callable[[CType], tuple[Expr | None, ...]]


@frozen
class _Word:
    """The variable or the element that holds an access, which starts at `bit` if it takes only a part."""

    build: Builder
    type: Arithmetic
    bit: Expr | None
    home: Var | Array
    subscripts: tuple[Expr, ...]

    def read(self) -> Expr:
        if isinstance(self.home, Var):
            return self.build.let(self.home, self.home.name)
        return self.build.load(self.home, self.subscripts)

    def write(self, value: Expr) -> None:
        if isinstance(self.home, Array):
            self.build.store(self.home, self.subscripts, value)
        elif self.home.mutable:  # it is not, in an attempt that has only now learnt that it is written
            self.build.emit(Set(self.home, value, self.build.span))


class Memory:
    """Emits accesses, and records in `knowledge` what they show."""

    def __init__(
        self,
        build: Builder,
        knowledge: Knowledge,
        is_linked: bool,
        dimensions: Dimensions,
        image: Callable[[Region], Image],
    ) -> None:
        self.build, self.knowledge = build, knowledge
        self.storage = Storage(build, is_linked, image)
        self._dimensions, self._image = dimensions, image
        self.first_subscript: Callable[[Region], Expr] = lambda region: ZERO
        self.used: dict[Region, None] = {}  # the caller's regions whose numbers are read or written

    # Members

    def member(self, whole: Pointer, record: Record, field: Field) -> Pointer:
        """Return the place of a field of the struct or union at `whole`."""
        if not whole.regions:
            return whole
        found = {region: self._member_in(region, whole.offset, record, field) for region in whole.regions}
        (first, offset), *others = found.values()
        if any(other != offset for _, other in others):
            raise self._mixed_layouts(whole)
        targets = tuple(dict.fromkeys(target and found[target][0] for target in whole.targets))
        selector = self.choose(whole, lambda region: Const(found[region][0].number), null=ZERO)
        has_subscripts = not others and first.parent is not None and not first.parent.shape
        return Pointer(targets, selector, offset, () if has_subscripts else None)

    def _member_in(
        self, region: Region, offset: Polynomial, record: Record, field: Field
    ) -> tuple[Region, Polynomial]:
        if not isinstance(region.type, Record):
            return region, offset + field.offset
        if region.type is not record:
            return self._member_in(*self._enter(region, offset), record, field)
        index, rest = self._struct_index(region, offset)
        has_addresses = self.storage.has_addresses(region)
        if rest.constant or (rest.constant is None and not has_addresses):
            raise self._across_members(region)
        if offset.constant != 0 and region.dimensions == (None,):
            self.knowledge.learn(region, is_many=True)
        if field not in region.members:
            name = f"{region.name}.{field.name}" if field.name else region.name
            own, outer = ctype.innermost(field.type), self._dimensions(field.type)
            child = region.members[field] = self.knowledge.new_region(
                name, own, outer, region.home, region.span
            )
            child.parent, child.offset = region, region.offset + field.offset
        if has_addresses:  # the members stay where C puts them, so they step as their structs do
            return region.members[field], offset
        return region.members[field], index * (ctype.constant_size(field.type) or 0)

    def _struct_index(self, region: Region, offset: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Return which of a region's structs an offset lies in, and how far into it."""
        assert isinstance(region.type, Record)
        if region.parent and self.storage.has_addresses(region):  # the structs around it have another size
            offset = self._struct_index(region.parent, offset)[1]
        return offset.divide(max(1, region.type.size))

    def _enter(self, region: Region, offset: Polynomial) -> tuple[Region, Polynomial]:
        """Return a place in a struct as a place in the member that lies there."""
        record = region.type
        assert isinstance(record, Record)
        position = self._struct_index(region, offset)[1].constant
        for field in record.fields if position is not None else ():
            assert position is not None
            if 0 <= position - field.offset < (ctype.constant_size(field.type) or 0):
                child, start = self._member_in(region, offset - position, record, field)
                return child, start + (position - field.offset)
        raise self._across_members(region)

    def _among_members(self, place: Pointer, own: Arithmetic) -> Pointer:
        """Return the member that a place is, where structs are walked as numbers, as by `(short *)pairs`."""
        if len(place.regions) != 1:
            return place
        region, build = place.regions[0], self.build
        record = region.type
        if not isinstance(record, Record) or region.parent or not _is_row_of(record, own):
            return place
        numbers, rest = place.offset.divide(own.size)
        if rest.constant != 0 or place.offset.divide(record.size)[1].constant is not None:
            return place
        index, position = _floor_divide(build, build.let(build.expression(numbers)), len(record.fields))
        start = Polynomial.of(index) * record.size if region.dimensions else Polynomial()
        members = [self._member_in(region, start, record, field) for field in record.fields]
        selector: Expr = Const(members[0][0].number)
        for at, (member, _) in enumerate(members[1:], 1):
            selector = build.op("?:", build.op("==", position, Const(at)), Const(member.number), selector)
        return Pointer(tuple(member for member, _ in members), build.let(selector), members[0][1])

    def _across_members(self, region: Region) -> Diagnostic:
        construct = f"reaching the members of `{region.name}` through a pointer of another type"
        return refusal(construct, self.build.span, "name each member, or declare an array of numbers")

    def _mixed_layouts(self, pointer: Pointer) -> Diagnostic:
        names = " or ".join(f"`{region.name}`" for region in pointer.regions)
        construct = f"a pointer to a struct that may point into {names}, which are laid out differently,"
        return refusal(construct, self.build.span, "give each its own pointer")

    # Pointers that may point into several regions

    def choose(self, pointer: Pointer, value: Callable[[Region], Expr], null: Expr) -> Expr:
        """Return the value for the region that the pointer points into."""
        *others, last = pointer.targets or (None,)
        chosen = value(last) if last else null
        for target in others:
            is_this = self.build.op("==", pointer.selector, Const(target.number if target else 0))
            chosen = self.build.op("?:", is_this, value(target) if target else null, chosen)
        return chosen

    def for_each(self, pointer: Pointer, emit: Callable[[Pointer], None]) -> None:
        """Emit code for each region that a pointer may point into, to run if it does."""
        build = self.build
        if not pointer.regions:
            return
        first, *others = pointer.regions
        if not others:
            emit(evolve(pointer, targets=(first,), selector=Const(first.number)))
            return
        span = build.span
        with build.into([]) as then:
            self.for_each(evolve(pointer, targets=(first,)), emit)
        with build.into([]) as otherwise:
            self.for_each(evolve(pointer, targets=tuple(others)), emit)
        is_first = build.op("==", pointer.selector, Const(first.number))
        build.emit(If(is_first, tuple(then), tuple(otherwise), span, is_dispatch=True))

    # Numbers

    def load(self, place: Pointer, own: Arithmetic) -> Expr:
        build, place = self.build, self._among_members(place, own)
        if len(place.regions) == 1:
            return self._load(place.regions[0], place.offset, place.subscripts, own)
        value = Var("", own.held_as, build.span, mutable=True)
        build.emit(Set(value, Const(own.held_as.number(0), own.held_as), build.span))
        self.for_each(place, lambda one: build.emit(Set(value, self.load(one, own), build.span)))
        return build.let(value)

    def store(self, place: Pointer, own: Arithmetic, value: Expr) -> None:
        place = self._among_members(place, own)
        value = self.build.let(value) if len(place.regions) > 1 else value
        self.for_each(place, lambda one: self._store(one.regions[0], one.offset, one.subscripts, own, value))

    def _load(
        self, region: Region, offset: Polynomial, path: Sequence[Polynomial] | None, own: Arithmetic
    ) -> Expr:
        build = self.build
        found = self._leaf(region, offset, own)
        if found is None:
            half = ctype.integer(own.size // 2, signed=False)
            low, high = (
                resize(build, self._load(region, offset + at, None, half), half, own) for at in (0, half.size)
            )
            whole = build.op("|", low, build.op("<<", high, Const(8 * half.size)))
            return resize(build, whole, ctype.promoted(own), own)
        word = self._word(found[0], found[1], path if found[0] is region else None, own)
        value = word.read()
        if word.bit is not None:
            value = build.op(">>", value, word.bit)
        return value if own.is_float else resize(build, value, word.type, own)

    def _store(
        self,
        region: Region,
        offset: Polynomial,
        path: Sequence[Polynomial] | None,
        own: Arithmetic,
        value: Expr,
    ) -> None:
        build = self.build
        if region.home is Home.CONSTANT:
            raise Diagnostic(f"this writes to `{region.name}`, which is a constant", build.span)
        found = self._leaf(region, offset, own)
        if found is None:
            half, value = ctype.integer(own.size // 2, signed=False), build.let(value)
            for at in (0, half.size):
                part = build.op(">>", value, Const(8 * at))
                self._store(region, offset + at, None, half, resize(build, part, ctype.promoted(own), half))
            return
        self.knowledge.learn(found[0], is_written=True)
        word = self._word(found[0], found[1], path if found[0] is region else None, own)
        if word.bit is not None:
            held, unsigned = ctype.promoted(word.type), ctype.integer(own.size, signed=False)
            bits = resize(build, resize(build, value, own, unsigned), unsigned, held)
            hole = build.op("~", build.op("<<", Const(own.storage.mask, held.held_as), word.bit))
            value, own = build.op("|", build.op("&", word.read(), hole), build.op("<<", bits, word.bit)), held
        word.write(value if own.is_float else resize(build, value, own, word.type))

    def _leaf(self, region: Region, offset: Polynomial, own: Arithmetic) -> tuple[Region, Polynomial] | None:
        """Return the region of numbers that holds an access, or None if no one element holds all of it."""
        while isinstance(region.type, Record):
            region, offset = self._enter(region, offset)
        if isinstance(region.type, ctype.Unsupported):
            raise region.type.refusal(self.build.span)
        if isinstance(region.type, ctype.Pointer):
            raise refusal(f"taking the pointer `{region.name}` as a number", self.build.span, "keep an index")
        if region.scalar.is_float != own.is_float:
            hint = "convert the value with a cast; no target moves bits between the two kinds"
            raise refusal(
                f"taking the bits of `{region.name}` as both `float` and integer", self.build.span, hint
            )
        size = self._word_type(region).size
        misalignment = offset.divide(size)[1].constant or 0
        if misalignment + own.size > size and own.is_float:
            raise refusal("an unaligned `float`", self.build.span, "keep it in an array of `float`")
        return (region, offset) if misalignment + own.size <= size else None

    def _word_type(self, region: Region) -> Arithmetic:
        placement = self.storage.moved.get(region)
        return Arithmetic(placement.array.element.storage) if placement else region.scalar

    def _word(
        self, region: Region, offset: Polynomial, path: Sequence[Polynomial] | None, own: Arithmetic
    ) -> _Word:
        build, kind = self.build, self._word_type(region)
        if region.is_external:
            self.used[region] = None
        start = region.offset if self.storage.has_addresses(region) else 0
        index, rest = (offset + start).divide(kind.size)
        bit = None
        if own.size < kind.size:
            within = build.op("&", build.expression(rest), Const(kind.size - 1))
            bit = build.let(build.op("*", within, Const(8)))
        index += Polynomial.of(build.op(">>", build.expression(rest), Const(kind.size.bit_length() - 1)))
        if len(region.shape) > 1 and (bit is not None or len(path or ()) != len(region.shape)):
            self.knowledge.learn(region, is_flat=True)
        home = self.storage.of(region)
        if isinstance(home, Var):
            self._check_within_lone(region, offset)
            return _Word(build, kind, bit, home, ())
        subscripts = [index + Polynomial.of(home.origin)]
        if len(home.array.sizes) > 1:
            subscripts = list(path or ())
        return _Word(build, kind, bit, home.array, tuple(map(build.expression, subscripts)))

    def _check_within_lone(self, region: Region, offset: Polynomial) -> None:
        """Refuse an access that starts from a lone member and may walk on to its neighbours."""
        is_inside = offset.constant is not None and 0 <= offset.constant < region.scalar.size
        if region.parent and not is_inside:
            raise self._across_members(region.parent)

    # Pointers as values

    def load_pointer(self, place: Pointer) -> Pointer:
        if not place.regions:
            return Pointer((), ZERO)
        region, offset = self._pointer_cell(place)
        if region.home is not Home.LOCAL:
            return self._given_pointer(region, offset)
        selector_cell, index_cell = self._halves(region)
        selector = self._load(selector_cell, offset, None, ctype.INT)
        index = Polynomial.of(self._load(index_cell, offset, None, ctype.INT))
        return Pointer((None, *region.targets), selector, index * region.unit)

    def store_pointer(self, place: Pointer, value: Pointer) -> None:
        if not place.regions:
            return
        region, offset = self._pointer_cell(place)
        if region.home is not Home.LOCAL:
            hint = "keep an index in its place, or walk a local copy"
            raise refusal(f"changing the caller's pointer `{region.name}`", self.build.span, hint)
        targets = tuple(dict.fromkeys((*region.targets, *value.regions)))
        self.knowledge.learn(region, targets=targets, unit=math.gcd(region.unit, value.offset.divisor))
        index = self.build.expression(value.offset.divide(max(1, region.unit))[0])
        for cell, number in zip(self._halves(region), (value.selector, index), strict=True):
            self._store(cell, offset, None, ctype.INT, number)

    def _pointer_cell(self, place: Pointer) -> tuple[Region, Polynomial]:
        (region, *others), offset = place.regions, place.offset
        if others and any(each.root.holder for each in place.regions):
            hint = "keep the nodes in an array, and link them by index"
            raise refusal("following a chain of pointers, as in a linked list,", self.build.span, hint)
        if others:
            names = " or ".join(f"`{each.name}`" for each in place.regions)
            raise refusal(
                f"a pointer that is kept in either {names}", self.build.span, "give each its own code"
            )
        while isinstance(region.type, Record):
            region, offset = self._enter(region, offset)
        if not isinstance(region.type, ctype.Pointer):
            raise refusal(
                f"keeping a pointer in `{region.name}`, which holds numbers,",
                self.build.span,
                "keep an index",
            )
        return region, offset

    def _halves(self, region: Region) -> tuple[Region, Region]:
        """Return the regions that hold a local pointer's selector and its index."""
        for name in (f"{region.name}_array", f"{region.name}_index"):
            if name not in region.members:
                half = self.knowledge.new_region(name, ctype.INT, region.shape, Home.LOCAL, region.span)
                region.members[name] = half
        selector, index = region.members.values()
        return selector, index

    def _given_pointer(self, region: Region, offset: Polynomial) -> Pointer:
        """Return a pointer that the kernel finds in a constant, a global, or its caller's memory."""
        assert isinstance(region.type, ctype.Pointer)
        span, hint = self.build.span, "pass one flat array, and offsets into it"
        if region.home is Home.CONSTANT:
            places = positions(region)
            index = offset.divide(region.type.size)[0].constant
            if index is None or not 0 <= index < len(places):
                raise refusal(f"indexing `{region.name}`, a table of pointers, at run time", span, hint)
            return self._image(region.root).pointers.get(places[index], NULL)
        if region.shape or offset.constant != 0:
            raise refusal(f"`{region.name}`, an array of pointers from the caller,", span, hint)
        if region.home is Home.GLOBAL and not self.storage.is_linked and self._image(region.root).pointers:
            construct = f"`{region.root.name}`, a global that starts with a pointer and may change,"
            raise refusal(construct, span, "make the pointer `const`, or pass it as a parameter")
        if "target" not in region.members:
            region.members["target"] = self.pointee(region.name, region.type, region)
            region.members["target"].holder = region
        return self.start_of(region.members["target"])

    def start_of(self, region: Region) -> Pointer:
        """Return a pointer of the caller's. Its array may start before it, if `--extent` says so."""
        row = Polynomial.of(ctype.constant_size(region.type) or 1)
        for length in region.dimensions[1:]:
            row *= self.build.polynomial(length or ZERO)
        before = -self.build.polynomial(self.first_subscript(region))
        return evolve(Pointer.to(region, (before,)), offset=before * row)

    def pointee(self, name: str, own: ctype.Pointer, like: Region | None = None) -> Region:
        """Return a new region for what a pointer of the caller's points to."""
        span = like.span if like else self.build.span
        outer = (None, *self._dimensions(own.target))
        return self.knowledge.new_region(name, ctype.innermost(own.target), outer, Home.ARGUMENT, span)

    def note_cast(self, pointer: Pointer, target: CType) -> None:
        """Give what a `void *` of the caller's points to the first type that it is cast to."""
        is_union = isinstance(target, Record) and target.is_union
        for region in pointer.regions:
            if (
                isinstance(region.type, ctype.Void)
                and isinstance(target, Arithmetic | Record)
                and not is_union
            ):
                self.knowledge.learn(region, type=target)

    def is_null(self, pointer: Pointer) -> Expr:
        def is_null_into(region: Region) -> Expr:
            is_given = region.home is Home.ARGUMENT and region.parent is None
            return self.storage.is_null(region) if is_given else ZERO

        return self.choose(pointer, is_null_into, null=Const(1))

    def address(self, pointer: Pointer) -> Expr | None:
        """Return a pointer as a number, if all that it may point into has an address."""
        if not all(map(self.storage.has_addresses, pointer.regions)):
            return None

        def start_of(region: Region) -> Expr:
            return self.build.op("+", self.storage.base(region.root), Const(region.offset))

        base = self.choose(pointer, start_of, null=ZERO)
        return self.build.op("+", base, self.build.expression(pointer.offset, I32))


def _is_row_of(record: Record, own: Arithmetic) -> bool:
    """Return whether a struct is laid out as an array of numbers of this size."""
    if not record.fields or record.size != own.size * len(record.fields):
        return False
    return all(isinstance(field.type, Arithmetic) and field.type.size == own.size for field in record.fields)


def _floor_divide(build: Builder, value: Expr, divisor: int) -> tuple[Expr, Expr]:
    """Return a quotient and a remainder that is never negative, since a pointer may reach backwards."""
    if divisor.bit_count() == 1:
        return build.op(">>", value, Const(divisor.bit_length() - 1)), build.op(
            "&", value, Const(divisor - 1)
        )
    quotient = build.let(build.op("/", value, Const(divisor)))
    quotient = build.let(
        build.op("-", quotient, build.op("<", value, build.op("*", quotient, Const(divisor))))
    )
    return quotient, build.let(build.op("-", value, build.op("*", quotient, Const(divisor))))
