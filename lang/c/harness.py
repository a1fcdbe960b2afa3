"""Writes a C program that calls the user's function on one case, for another compiler to build.

It reaches each member by name, so it is right for any layout. Data goes in and out as raw numbers.
"""

from __future__ import annotations

import io
import math
import struct
from collections.abc import Iterator

from lang.c import ctype
from lang.c.interface import Slot
from lang.c.recovered import Recovered
from lang.c.spelling import spell
from lang.c.translate.regions import Home, Region
from lang.c.translate.statics import FORMATS
from lang.c.tree import Const, Var
from lang.c_inputs import NULL_MARK, filled
from lang.diagnostics import Diagnostic
from lang.signature import Element, Values
from lang.sizes import evaluate, formula_name
from lang.types import Number

# This is compiled apart, so that no header of the host's meets the user's names.
MAIN = """\
#include <stdio.h>
#include <stdlib.h>
void kc_call(void);
void kc_get(void *data, int size) { if (fread(data, 1, size, stdin) != (size_t)size) exit(3); }
void kc_put(const void *data, int size) { fwrite(data, 1, size, stdout); }
int kc_count(void) { int count; kc_get(&count, sizeof count); return count; }
/* The spare bytes are for a flexible array member, whose elements may be larger than their struct. */
void *kc_array(int size) { int count = kc_count(); return count < 0 ? NULL : calloc(count + 1, size + 8); }
int main(void) { kc_call(); return 0; }
"""
_DECLARATIONS = """\
#ifdef __cplusplus
struct kc_any { void *p; template <class T> operator T *() const { return (T *)p; } };
#define KC_ANY(p) (kc_any{(void *)(p)})
extern "C" {
#else
#define KC_ANY(p) ((void *)(p))
#endif
void kc_get(void *, int), kc_put(const void *, int), *kc_array(int), kc_call(void);
int kc_count(void);
#ifdef __cplusplus
}
#endif
"""
_NAMES = {"i8": "signed char", "i16": "short", "i32": "int", "i64": "long long", "f32": "float"}
_NAMES |= {"u8": "unsigned char", "u16": "unsigned short", "u32": "unsigned"}


class Harness:
    """The text that follows the user's file, and the bytes that go to and from the program."""

    def __init__(self, recovered: Recovered) -> None:
        self._recovered = recovered
        self._given = [recovered.translation.parameters[each] for each in recovered.function.parameters]
        self._slots = [slot for slot in recovered.slots if not slot.parameter.name.endswith(NULL_MARK)]
        self._hidden = [slot for slot in self._slots if slot.region and self._is_hidden(slot.region)]
        self._slots = [slot for slot in self._slots if slot not in self._hidden]
        self._arrays: dict[Region, None] = {}  # the objects that pointers lead to, each after its holder
        for given in self._given:
            if isinstance(given, Region) and given.dimensions:
                self._arrays[given] = None
        for region in (
            *(slot.region for slot in self._slots),
            *recovered.translation.translator.memory.storage.nulls,
        ):
            if region and not self._is_hidden(region):
                self._note_arrays(region.root)

    def _is_hidden(self, region: Region) -> bool:
        """Return whether it is a `static` that the end of the kernel's file cannot name."""
        root = region.root
        if root.holder:
            return self._is_hidden(root.holder)
        return root.home is Home.GLOBAL and not self._recovered.program.is_visible(root.variable)

    def _note_arrays(self, root: Region) -> None:
        if root.holder:
            self._note_arrays(root.holder.root)
            self._arrays[root] = None

    # The program

    def text(self) -> str:
        function = self._recovered.function
        lines = [line for given in self._given for line in self._declaration(given)]
        lines += (line for root in self._arrays for line in self._allocation(root))
        lines += (self._transfer("kc_get", slot) for slot in self._slots)
        call = f"{function.name}({', '.join(map(_argument, self._given))})"
        if isinstance(function.returns, ctype.Pointer):
            region = self._recovered.translation.returned_into
            first = self._element(region, "0") if region else "*kc_end"
            lines.append(f"const char *kc_end = (const char *){call};")
            call = f"kc_end ? (kc_end - (const char *)&{first}) / (int)sizeof({first}) : -1"
        if returns := self._recovered.signature.returns:
            lines.append(f"{_NAMES[returns.value]} kc_result = {call}; kc_put(&kc_result, sizeof kc_result);")
        else:
            lines.append(f"{call};")
        lines += (self._transfer("kc_put", slot) for slot in self._slots if slot.parameter.role.writable)
        return _DECLARATIONS + "void kc_call(void) {\n" + "".join(f"    {line}\n" for line in lines) + "}\n"

    def _declaration(self, given: Var | Region) -> Iterator[str]:
        if isinstance(given, Var):
            yield f"{_NAMES[str(given.type)]} {_argument(given)};"
        elif isinstance(given.type, ctype.Record) and not given.dimensions:
            yield f"static {given.type.name} {_argument(given)};"

    def _allocation(self, root: Region) -> Iterator[str]:
        element = "void *" if isinstance(root.type, ctype.Pointer) else _NAMES[root.scalar.element.value]
        if isinstance(root.type, ctype.Record):
            element = root.type.name
        yield f"{element} *kc_{root.number} = KC_ANY(kc_array(sizeof({element})));"
        yield f"int kc_first_{root.number} = kc_count();"
        if holder := root.holder:
            exists = f"kc_{holder.root.number}" if holder.root in self._arrays else "1"
            yield f"if ({exists}) *(void **)&{self._element(holder, '0')} = (void *)({_pointer(root)});"

    def _transfer(self, function: str, slot: Slot) -> str:
        region, size = slot.region, slot.parameter.element.size
        if region is None:
            assert isinstance(slot.inside, Var)
            return f"kc_count(); kc_get(&{_argument(slot.inside)}, {size});"
        element = self._element(region, "kc_i")
        loop = "for (int kc_i = 0, kc_n = kc_count(); kc_i < kc_n; kc_i++)"
        return f"{loop} {function}((void *)&{element}, {region.scalar.size});"

    def _element(self, region: Region, index: str) -> str:
        """Return the C that names one of a region's elements, counted in row-major order."""
        if region in self._arrays:
            return f"kc_{region.number}[{index}]"
        count = math.prod(int(size.value) for size in region.dimensions if isinstance(size, Const))
        is_flexible = region.parent is not None and None in region.dimensions  # as `v[]` is, in a lone struct
        outer_index, inner_index = (
            ("0", index) if is_flexible else (f"({index}) / {count}", f"({index}) % {count}")
        )
        if region.parent:
            field = next(key for key, member in region.parent.members.items() if member is region)
            assert isinstance(field, ctype.Field)
            outer = self._element(region.parent, outer_index)
            whole = f"{outer}.{field.name}" if field.name else outer
            if not field.name and not isinstance(region.type, ctype.Record):
                raise Diagnostic(
                    f"--check-with cannot reach the anonymous union in `{region.name}`", region.span
                )
        else:
            whole = (
                region.variable.name if region.home is Home.GLOBAL and region.variable else _argument(region)
            )
        if not region.dimensions and not isinstance(region.type, ctype.Arithmetic):
            return whole
        own = _NAMES[region.scalar.element.value]
        if not isinstance(region.type, ctype.Arithmetic):
            own = f"__typeof__({whole}{'[0]' * len(region.dimensions)})"
        return f"(({own} *)&{whole})[{inner_index}]"

    # The data

    def encode(self, inputs: Values) -> bytes:
        for parameter in (slot.parameter for slot in self._hidden):
            given = _as_list(inputs[parameter.name])
            if given != filled(parameter, len(given)):
                message = f"--check-with cannot set `{parameter.name}`, a `static` that is out of sight"
                raise Diagnostic(message, hint="leave it out of the input, so that it has its initial value")
        parts = [struct.pack("=2i", *self._bounds(root, inputs)) for root in self._arrays]
        for slot in self._slots:
            numbers = self._numbers(slot, inputs)
            parts += (struct.pack("=i", len(numbers)), _packed(slot, numbers))
        written = (slot for slot in self._slots if slot.parameter.role.writable)
        return b"".join(parts + [struct.pack("=i", len(self._numbers(slot, inputs))) for slot in written])

    def _numbers(self, slot: Slot, inputs: Values) -> list[Number]:
        region = slot.region
        while region:
            if inputs.get(region.root.name + NULL_MARK):
                return []
            region = region.root.holder
        return _as_list(inputs[slot.parameter.name])

    def _bounds(self, root: Region, inputs: Values) -> tuple[int, int]:
        """Return how many elements to allocate for a pointer, or -1 for null, and the first subscript."""
        if inputs.get(root.name + NULL_MARK):
            return -1, 0
        counts = [
            len(self._numbers(slot, inputs))
            for slot in self._slots
            if slot.region and slot.region.root is root
        ]
        memory, scalars = (
            self._recovered.translation.translator.memory,
            {formula_name(n): v for n, v in inputs.items() if not isinstance(v, list)},
        )
        before = memory.start_of(root).offset.divide(ctype.constant_size(root.type) or 1)[0]
        formula = spell(memory.build.expression(-before), lambda scalar: formula_name(scalar.name))
        return max(counts, default=1), int(evaluate(formula, scalars))

    def decode(self, inputs: Values, data: bytes) -> Values:
        stream, outputs = io.BytesIO(data), Values()

        def read(element: Element, count: int) -> list[Number]:
            return list(struct.unpack(f"={count}{FORMATS[element.value]}", stream.read(count * element.size)))

        if returns := self._recovered.signature.returns:
            outputs["return"] = read(returns, 1)[0]
        for slot in self._slots:
            if slot.parameter.role.writable and (numbers := self._numbers(slot, inputs)):
                outputs[slot.parameter.name] = read(slot.parameter.element, len(numbers))
        return outputs


def _packed(slot: Slot, numbers: list[Number]) -> bytes:
    """Return numbers as C holds them. A member that is a scalar to the kernel may be narrower there."""
    element = slot.region.scalar.element if slot.region else slot.parameter.element
    if element is not Element.F32:
        numbers = [element.storage.wrap(int(number)) for number in numbers]
    return struct.pack(f"={len(numbers)}{FORMATS[element.value]}", *numbers)


def _argument(given: Var | Region) -> str:
    if isinstance(given, Var):
        return f"kc_scalar_{given.serial}"
    return f"KC_ANY({_pointer(given)})" if given.dimensions else f"kc_{given.number}"


def _pointer(root: Region) -> str:
    return f"kc_{root.number} - kc_first_{root.number}"


def _as_list(value: Number | list[Number]) -> list[Number]:
    return value if isinstance(value, list) else [value]
