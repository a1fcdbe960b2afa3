"""Works out a translated function's parameters: what the host gives it, or what a linker and a caller do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from attrs import evolve

from lang.c import ctype, syntax
from lang.c.extents import Extents
from lang.c.footprints import UP, Footprints
from lang.c.polynomial import Polynomial
from lang.c.spelling import spell
from lang.c.translate.kernel import Translation
from lang.c.translate.regions import Home, Region
from lang.c.tree import Array, Block, Const, Expr, Op, Var, loaded, reads, stored, variables_in
from lang.signature import Element, Parameter, Role, Signature, Symbol
from lang.sizes import formula_name
from lang.types import I32, Kind, Number, Type

USUAL_LENGTH = 256  # of an array of made-up data whose subscripts give no bound


class Slot(NamedTuple):
    """A parameter, with the variable or the array that it is inside the kernel."""

    parameter: Parameter
    inside: Var | Array
    region: Region | None = None  # what it holds of the caller's memory
    is_guess: bool = False  # nothing shows its usual length


class Interface:
    """The parameters, in the order of the C function's own. Globals come last."""

    def __init__(self, translation: Translation, body: Block, extents: Extents) -> None:
        self._translation, self._extents = translation, extents
        self._storage = translation.translator.memory.storage
        self._loaded, self._stored = loaded(body), stored(body)
        self._footprints = Footprints(body, translation.function.span, assume_positive=True)
        self._read = set(reads(body))
        self._ignored: list[str] = []
        self._names: set[str] = set()  # of a linked function's arrays
        self.slots = list(self._linked_slots() if translation.is_linked else self._host_slots())

    def signature(self, other_globals: list[str]) -> Signature:
        function, own = self._translation.function, self._translation.function.returns
        signature = Signature(function.name, tuple(slot.parameter for slot in self.slots))
        if isinstance(own, ctype.Arithmetic):
            returns = Element.of(own.held_as)
            signature = evolve(signature, returns=returns, declared_result=_declared(own, returns))
        elif isinstance(own, ctype.Pointer):
            signature = evolve(signature, returns=Element.I32)
        unreached = [name for name in other_globals if name not in self._translation.knowledge.names]
        return evolve(signature, takes_c_data=True, ignored=(*self._ignored, *unreached))

    def _globals(self) -> list[Region]:
        return [root for root in self._translation.knowledge.roots.values() if root.home is Home.GLOBAL]

    # Where the host places the data

    def _host_slots(self) -> Iterator[Slot]:
        given = [*self._translation.parameters.values(), *self._globals()]
        given.sort(key=self._position)
        # An extent may name a scalar that the code itself never reads, so the extents come first.
        self._usual = {region: self._usual_length(region) for region in list(self._storage.arrays)}
        for length, _ in self._usual.values():
            self._read.update(variables_in(length))
        for each in given:
            yield from [self._scalar(each)] if isinstance(each, Var) else self._slots_of(each)

    def _position(self, given: Var | Region) -> int:
        order = [self._translation.parameters[each] for each in self._translation.function.parameters]
        return order.index(given) if given in order else len(order)

    def _scalar(self, variable: Var) -> Slot:
        own = next(c.type for c, given in self._translation.parameters.items() if given is variable)
        assert isinstance(own, ctype.Arithmetic)
        element = Element.of(variable.type)
        return Slot(Parameter(variable.name, element, declared=_declared(own, element)), variable)

    def _slots_of(self, region: Region) -> list[Slot]:
        """Return the parameters for what the function uses of a region, and note what it does not use."""
        storage, slots = self._storage, []
        if (flag := storage.nulls.get(region)) in self._read:
            assert flag
            slots.append(Slot(Parameter(flag.name, Element.I32, default=(0,)), flag))
        array, variable = storage.arrays.get(region), storage.inputs.get(region)
        if isinstance(region.type, ctype.Record):
            return slots + self._slots_of_members(region, region.type)
        if "target" in region.members:
            return self._slots_of(region.members["target"])
        if array in self._loaded or array in self._stored:
            assert array
            return [*slots, self._array(region, array)]
        if variable in self._read:
            assert variable
            element = Element.of(variable.type)
            default = self._default(region, element)
            parameter = Parameter(
                region.name, element, declared=_declared(region.scalar, element), default=default
            )
            return [Slot(parameter, variable, region)]
        self._ignored.append(region.name)
        return slots

    def _slots_of_members(self, region: Region, record: ctype.Record) -> list[Slot]:
        slots = []
        for field in record.fields:
            if field in region.members:
                slots += self._slots_of(region.members[field])
            elif field.name:
                self._ignored.append(f"{region.name}.{field.name}")
        if not slots:
            self._ignored.append(region.name)
        return slots

    def _role(self, array: Array) -> Role:
        if array not in self._stored:
            return Role.IN
        return Role.INOUT if array in self._loaded else Role.OUT

    def _array(self, region: Region, array: Array) -> Slot:
        length, is_guess = self._usual[region]
        sizes = [length if size is None else size for size in region.shape] or [Const(1)]
        parameter = Parameter(
            array.name,
            array.element,
            self._role(array),
            tuple(spell(size, lambda scalar: formula_name(scalar.name)) for size in sizes),
            is_open=region.shape[:1] == (None,),
            is_lone=not region.shape,
            declared=_declared(region.scalar, array.element),
            default=self._default(region, array.element),
        )
        return Slot(parameter, array, region, is_guess)

    def _default(self, region: Region, element: Element) -> tuple[Number, ...] | None:
        variable = region.root.variable
        if region.home is not Home.GLOBAL or not variable or not variable.is_defined:
            return None
        entries = (
            list(self._translation.translator.image(region.root).entries(region))
            if variable.initialiser
            else []
        )
        while entries and repr(entries[-1]) in ("0", "0.0"):
            entries.pop()
        if not entries and variable.storage is syntax.Storage.STATIC and not variable.is_global:
            entries = [element.promoted.number(0)]  # so that no data is made up for a function's own state
        return tuple(entries if element.storage.is_float else (element.storage.wrap(int(e)) for e in entries))

    def _usual_length(self, region: Region) -> tuple[Expr, bool]:
        """Return how many rows to make up for a pointer, and whether that is a mere guess."""
        build, root = self._footprints, region.root
        if region.shape[:1] != (None,):
            return Const(1), False
        if extent := self._extents.of(self._translation, root):
            return build.canonical(build.op("-", extent.end, extent.first)), False
        if root.variable and (declared := self._translation.declared_length(root.variable)):
            return build.usual(declared), False
        array = self._storage.arrays[region]
        footprint = build.of[array]
        lengths = [high + 1 for high in footprint.highs]
        if len(array.sizes) < len(region.shape):  # its subscripts count numbers, and not rows
            lengths = [self._in_rows(length, region) for length in lengths]
        if not footprint.is_complete or not lengths:
            lengths.append(build.polynomial(Const(USUAL_LENGTH)))
        return build.extreme(build.undominated(lengths, UP), UP), not footprint.is_complete

    def _in_rows(self, length: Polynomial, region: Region) -> Polynomial:
        build = self._footprints
        row = build.product(*(size for size in region.shape if size))
        if isinstance(row, Const) and row.value and not length.divide(int(row.value))[1].terms:
            return length.divide(int(row.value))[0]
        rounded_up = build.expression(length + build.polynomial(row) - 1)
        return build.polynomial(Op("/", (rounded_up, build.op("max", row, Const(1))), I32, region.span))

    # Where a linker and a caller do

    def _linked_slots(self) -> Iterator[Slot]:
        storage, passed = self._storage, set()
        for parameter in self._translation.function.parameters:
            given = self._translation.parameters[parameter]
            if isinstance(given, Var):
                yield self._scalar(given)
            else:
                passed.add(storage.array_of(given))
                yield self._linked_array(storage.array_of(given), None)
        symbols = {storage.array_of(root): self._symbol(root) for root in self._globals()}
        addressed = [array for array, address in storage.addresses.items() if address in self._read]
        for array in dict.fromkeys((*self._loaded, *self._stored, *addressed)):
            if array.role is Role.IN and array not in passed:
                yield self._linked_array(array, symbols.get(array, Symbol("")))

    def _linked_array(self, array: Array, symbol: Symbol | None) -> Slot:
        name = array.name
        while name in self._names:  # a member that is a pointer has the name of what it points to
            name = f"*{name}"
        self._names.add(name)
        return Slot(
            Parameter(name, array.element, self._role(array), ("1",), is_open=True, symbol=symbol), array
        )

    def _symbol(self, root: Region) -> Symbol:
        variable = root.variable
        assert variable
        is_local = variable.storage is syntax.Storage.STATIC
        image = self._translation.translator.image(root) if variable.is_defined else None
        if image and image.pointers and is_local:
            construct = f"exporting with `{root.name}`, a `static` that starts with a pointer and may change,"
            raise ctype.refusal(construct, root.span, "make it `const`, or drop the `static`")
        return Symbol(variable.name, image.data if image and not image.pointers else None, is_local)


def _declared(own: ctype.Arithmetic, element: Element) -> Type | None:
    """Return a C type as files must show it, unless that is how they show the element anyway."""
    shown = Type(Kind.UNSIGNED, 1) if own.is_bool else own.storage
    return None if shown is element.storage else shown
