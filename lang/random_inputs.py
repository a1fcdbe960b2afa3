"""Makes up inputs for a kernel, the same ones for the same seed."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from attrs import evolve

from lang.arithmetic import single
from lang.c_inputs import filled
from lang.diagnostics import Diagnostic, LimitExceeded, suggestion
from lang.inputs import Case, checked_inputs
from lang.promises import keep_promises
from lang.signature import Element, Parameter, Role, Signature, Values
from lang.sizes import shape_of, sizing_scalars
from lang.types import Number

_SIZES = (32, 16, 8, 4, 64, 256, 1024, 4096, 1)  # tried in turn for the parameters that size arrays
_SMALL = (1, 7)  # the range of a scalar that sizes nothing, and so may be a count or a shift
_MODEST_ELEMENTS = 20_000  # a size is passed over if it makes the arrays this much larger than they need be
# Integers that serve as indices, divisors or shift counts may fault. These ranges are ever less likely to.
_RANGES = ((-100_000, 100_000), (1, 15), (0, 1), (1, 1), (0, 0))


def seeded_case(
    signature: Signature,
    settings: Mapping[str, str],
    seed: int,
    attempt: Callable[[Values], object] = lambda inputs: None,
    size: int | None = None,
) -> Case:
    """Return made-up inputs, with the scalars in `settings` fixed, and those that size arrays near `size`.

    For as long as `attempt` refuses them with a `Diagnostic`, they are made again from a narrower range.
    """
    scalars = seeded_scalars(signature, settings, seed, size)
    refusals = []
    for limits in _RANGES:
        rng = random.Random(seed)
        inputs: Values = {p.name: _random_value(p, scalars, limits, rng) for p in signature.parameters}
        try:
            attempt(inputs)
        except LimitExceeded:
            raise  # tamer data would not make the run any smaller
        except Diagnostic as refusal:
            refusals.append(refusal)
        else:
            return Case(inputs)
    hint = "the data was made up: give real data with --input, or scalars with --set"
    if any(parameter.is_open for parameter in signature.parameters):
        hint = refusals[0].hint or f"{hint}, or a pointer's length with --extent"
    raise Diagnostic(refusals[0].message, refusals[0].span, hint) if signature.parameters else refusals[0]


def seeded_scalars(
    signature: Signature, settings: Mapping[str, str], seed: int, size: int | None = None
) -> dict[str, Number]:
    """Return a value for each scalar: as set, or a modest size if it sizes an array, or a small number.

    One that is not set moves as far as it must to keep the kernel's promises.
    """
    rng = random.Random(seed)
    parameters = {p.name: p for p in signature.parameters if not p.sizes}
    for name in settings:
        if name not in parameters:
            message = f"--set {name}: `{signature.name}` has no such scalar parameter"
            raise Diagnostic(message, hint=suggestion(name, parameters))
    sizing = {p.name for p in sizing_scalars(signature) if p.name not in settings and not p.default}
    given = {name: min(rng.randint(*_SMALL), p.written_as.max) for name, p in parameters.items()}
    given |= {name: _default_of(p) for name, p in parameters.items() if p.default}
    given |= {name: _parse_setting(text) for name, text in settings.items()}

    def scalars_for(size: int) -> dict[str, Number]:
        values = given | {name: min(size, parameters[name].written_as.max) for name in sizing}
        checked = checked_inputs(evolve(signature, parameters=tuple(parameters.values())), values)
        return {name: value for name, value in checked.items() if not isinstance(value, list)}

    wanted = scalars_for(size or _modest_size(signature, scalars_for))
    return keep_promises(signature, wanted, fixed=settings)


def _default_of(parameter: Parameter) -> Any:
    """Return a scalar's initial value as a file would give it."""
    (value,) = parameter.default or ()
    return parameter.declared.wrap(int(value)) if parameter.declared else value


def _modest_size(signature: Signature, scalars_for: Callable[[int], dict[str, Number]]) -> int:
    totals = {}
    for size in _SIZES:
        with suppress(Diagnostic):
            totals[size] = sum(math.prod(shape_of(p, scalars_for(size))) for p in signature.parameters)
    enough = _MODEST_ELEMENTS + 2 * min(totals.values(), default=0)
    return next((size for size, total in totals.items() if total <= enough), _SIZES[0])


def _parse_setting(text: str) -> Any:
    """Return the text as a number if it is one. If not, the inputs' check says what is wrong."""
    for reader in (lambda digits: int(digits, 0), float):
        with suppress(ValueError):
            return reader(text)
    return text


def _random_value(
    parameter: Parameter, scalars: dict[str, Number], limits: tuple[int, int], rng: random.Random
) -> Number | list[Number]:
    if not parameter.sizes:
        return scalars[parameter.name]
    count = math.prod(shape_of(parameter, scalars))
    element = parameter.element
    if parameter.role in (Role.OUT, Role.SCRATCH) or parameter.default:
        return filled(parameter, count)
    if element.storage.is_float:
        return [single(rng.uniform(-1, 1)) for _ in range(count)]
    if limits == _RANGES[0] and element in (Element.U32, Element.I64):
        return [rng.randint(*element.limits) for _ in range(count)]  # so that sign bits and carries matter
    least = max(limits[0], parameter.written_as.min)
    greatest = min(limits[1], parameter.written_as.max)
    return list(rng.choices(range(least, greatest + 1), k=count))
