"""Names the array element that an access reaches, once its loops have been unrolled.

Every copy of an unrolled access has the same source text, `x[i + k]`. Its subscript's polynomial says which
copy it is: the terms that are left take their coefficients from the source, and the constant is the compiled
one, which gives `x[i + 5]`. So `i` stands for its value in the first iteration that a pass does.

Where a loop was rebuilt so that its index is no longer a variable of the source, the subscript is written in
that index instead. It has a prime, `i'`, and counts the passes of the compiled loop from 0.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable

from attrs import evolve, frozen

from lang.middle import ir
from lang.middle.analysis.affine import AffineAnalysis, Monomial, Polynomial

UNNAMED = "…"
_Access = ir.Load | ir.Store


@frozen(eq=False)
class ElementRef:
    """An element, as the compiled code reaches it."""

    access: _Access
    subscripts: tuple[Polynomial, ...]


class ElementNamer:
    """Names the accesses of a compiled kernel, given the kernel as it was lowered from the source."""

    def __init__(self, source: ir.Kernel, compiled: ir.Kernel) -> None:
        self._source, self._compiled = AffineAnalysis(source), AffineAnalysis(compiled)
        self._loops = {loop.index: loop for loop in ir.loops(compiled.body)}
        self._loop_around = {node: loop for loop in self._loops.values() for node in loop.body}
        self._source_indices = {loop.index for loop in ir.loops(source.body)}
        self._as_written: dict[Hashable, list[ir.Place]] = defaultdict(list)
        self._firsts: dict[ir.Value, int] = {}  # of the source's variables that count up from another than 0
        for node in ir.walk(source.body):
            if isinstance(node, _Access):
                self._as_written[_origin(node)].append(node.place)
            elif isinstance(node, ir.Loop):
                self._note_first_value(node)

    def _note_first_value(self, loop: ir.Loop) -> None:
        for node in loop.body:
            if isinstance(node, ir.Op) and f"{node.result.name}'" == loop.index.name:
                first = (self._source(node.result) - Polynomial.of(loop.index)).constant
                if first:
                    self._firsts.setdefault(loop.index, first)

    def element(self, access: _Access) -> ElementRef:
        """Return the element that an access of the compiled kernel reaches."""
        return ElementRef(access, tuple(map(self._compiled, access.place.subscripts)))

    def a_pass_earlier(self, element: ElementRef) -> ElementRef | None:
        """Return what an access in a loop reached in the previous pass, if that can be said."""
        loop = self._loop_around[element.access]
        earlier = []
        for subscript in element.subscripts:
            linear = self._compiled.linear(subscript, loop)
            if linear is None:
                return None
            earlier.append(subscript - linear[1])
        return evolve(element, subscripts=tuple(earlier))

    def in_source_terms(self, element: ElementRef) -> str | None:
        """Return the element in the source's variables, unless the compiled loops no longer have those."""
        array, subscripts = _in_whole_array(element)
        if all(subscript.constant is not None for subscript in subscripts):
            return self.in_compiled_terms(element)
        names = set()
        for place in self._as_written[_origin(element.access)]:
            if len(place.subscripts) == len(subscripts):
                written = map(self._source, place.subscripts)
                parts = list(map(self._restate, subscripts, written))
                names.add(None if None in parts else _subscripted(array, map(str, parts)))
        return names.pop() if len(names) == 1 else None

    def in_compiled_terms(self, element: ElementRef) -> str:
        """Return the element in the compiled loops' own indices."""
        array, subscripts = _in_whole_array(element)
        parts = []
        for subscript in subscripts:
            terms = {}
            for monomial, coefficient in subscript.symbolic.terms:
                factors = [self._compiled_name(value, subscript.variables) for value in monomial]
                if UNNAMED in factors:
                    terms[UNNAMED] = 1
                else:
                    terms["*".join(factors)] = coefficient
            parts.append(_format_sum(terms, subscript.offset))
        return _subscripted(array, parts)

    def _compiled_name(self, value: ir.Value, used: Iterable[ir.Value]) -> str:
        if value in self._loops:
            stem = value.name.rstrip("'")  # where an index was split in two, the inner has a second prime
            outer = [each for each in used if each.name.rstrip("'") == stem and self._is_around(each, value)]
            return stem + "'" * (1 + len(outer))
        return _bracketed(value.name) if is_whole(value.name) else UNNAMED

    def _is_around(self, outer: ir.Value, index: ir.Value) -> bool:
        """Return whether a value is the index of a loop round that of another index."""
        return outer is not index and self._loops.get(outer) in self._compiled.nests[index]

    def _restate(self, compiled: Polynomial, written: Polynomial) -> str | None:
        """Return a compiled subscript with the source's coefficients, if it has only the source's terms."""
        terms_left = [monomial for monomial, _ in compiled.symbolic.terms]
        remaining = {_names(monomial) for monomial in terms_left if all(map(is_whole, _names(monomial)))}
        if not remaining <= {_names(monomial) for monomial, _ in written.symbolic.terms}:
            return None
        # A remainder's index counts from where its twin stopped. That must be a term, not a constant.
        starts = [monomial for monomial in terms_left if _names(monomial) not in remaining]
        loops = [self._loops[value] for value in compiled.variables if value in self._loops]
        if len(starts) != len([loop for loop in loops if loop.info.is_remainder]):
            return None
        terms, offset = {}, compiled.offset
        for monomial, coefficient in written.symbolic.terms:
            if _names(monomial) not in remaining:
                if not self._source_indices.issuperset(monomial):
                    return None  # only an index is known to vanish by being unrolled in full
            elif len(monomial) == 1 and monomial[0] in self._firsts:
                terms[monomial[0].name.rstrip("'")] = coefficient
                offset -= coefficient * self._firsts[monomial[0]]
            elif any(value.name.endswith("'") and value in self._source_indices for value in monomial):
                return None
            else:
                terms["*".join(_bracketed(value.name) for value in monomial)] = coefficient
        return _format_sum(terms, offset)


def is_whole(name: str) -> bool:
    """Return whether a value has a name, and one that was not cut short."""
    return bool(name) and not name.startswith("..")


def _origin(access: _Access) -> Hashable:
    """Return what all copies of one access of the source have in common."""
    array = access.place.array
    name = array.part.whole if array.part else array.name
    return name, access.span.inlined_at, access.result.name if isinstance(access, ir.Load) else access.span


def _in_whole_array(element: ElementRef) -> tuple[str, tuple[Polynomial, ...]]:
    """Return an element's array and subscripts, undoing the spreading of a one-dimensional parameter."""
    array = element.access.place.array
    if array.part:
        return array.part.whole, (element.subscripts[0] * array.part.ways + array.part.first,)
    return array.name, element.subscripts


def _names(monomial: Monomial) -> tuple[str, ...]:
    return tuple(sorted(value.name for value in monomial))


def _bracketed(name: str) -> str:
    return f"({name})" if " " in name and not name.endswith("]") else name


def _subscripted(array: str, subscripts: Iterable[str]) -> str:
    return array + "".join(f"[{subscript}]" for subscript in subscripts)


def _format_sum(terms: dict[str, int], offset: int) -> str:
    """Return a sum such as `2*i + j - 1`."""
    signed = [
        (factor, name if abs(factor) == 1 else f"{abs(factor)}*{name}") for name, factor in terms.items()
    ]
    if offset or not terms:
        signed.append((offset, str(abs(offset))))
    text = "".join(f" {'-' if sign < 0 else '+'} {words}" for sign, words in signed)
    return text.removeprefix(" + ") if signed[0][0] >= 0 else "-" + text.removeprefix(" - ")
