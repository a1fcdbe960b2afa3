"""Makes up inputs for a kernel, the same ones for the same seed."""

from __future__ import annotations

import math
import random
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from lang.arithmetic import Number, single
from lang.diagnostics import Diagnostic, suggestion
from lang.inputs import Case, checked_inputs
from lang.signature import Element, Parameter, Role, Signature, Values
from lang.sizes import shape_of

_SIZES = (32, 16, 8, 4, 64, 256, 1024, 4096, 1)  # tried in turn for the parameters that size arrays
_MODEST = 20_000  # elements
# Integers that serve as indices, divisors or shift counts may fault. These ranges are ever less likely to.
_RANGES = ((-100_000, 100_000), (1, 15), (0, 1), (1, 1), (0, 0))


def seeded_case(
    signature: Signature,
    settings: Mapping[str, str],
    seed: int,
    attempt: Callable[[Values], object] = lambda inputs: None,
) -> Case:
    """`settings` fix scalars. While `attempt` refuses the inputs with a `Diagnostic`, tamer ones are made."""
    scalars = seeded_scalars(signature, settings, seed)
    refusals = []
    for limits in _RANGES:
        chance = random.Random(seed)
        inputs: Values = {p.name: _made(p, scalars, limits, chance) for p in signature.parameters}
        try:
            attempt(inputs)
        except Diagnostic as refusal:
            if "limit" in refusal.message:
                raise
            refusals.append(refusal)
        else:
            return Case(inputs)
    hint = "the data was made up: give real data with --input, or scalars with --set"
    raise Diagnostic(refusals[0].message, refusals[0].span, hint) if signature.parameters else refusals[0]


def seeded_scalars(signature: Signature, settings: Mapping[str, str], seed: int) -> dict[str, Number]:
    chance = random.Random(seed)
    parameters = {p.name: p for p in signature.parameters if not p.sizes}
    for name in settings:
        if name not in parameters:
            message = f"--set {name}: `{signature.name}` has no such scalar parameter"
            raise Diagnostic(message, hint=suggestion(name, parameters))
    sizes = " ".join(size for parameter in signature.parameters for size in parameter.sizes)
    sizing = set(re.findall(r"\w+", sizes)) - set(settings)
    given = {name: chance.randint(1, 7) for name in parameters} | {k: _parsed(v) for k, v in settings.items()}

    def sized(size: int) -> dict[str, Number]:
        values = {name: size if name in sizing else value for name, value in given.items()}
        checked = checked_inputs(Signature(signature.name, tuple(parameters.values())), values)
        return {name: value for name, value in checked.items() if not isinstance(value, list)}

    totals = {}
    for size in _SIZES:
        with suppress(Diagnostic):
            totals[size] = sum(math.prod(shape_of(p, sized(size))) for p in signature.parameters)
    enough = _MODEST + 2 * min(totals.values(), default=0)
    return sized(next((size for size, total in totals.items() if total <= enough), _SIZES[0]))


def _parsed(text: str) -> Any:
    for reader in (lambda digits: int(digits, 0), float):
        with suppress(ValueError):
            return reader(text)
    return text


def _made(
    parameter: Parameter, scalars: dict[str, Number], limits: tuple[int, int], chance: random.Random
) -> Number | list[Number]:
    if not parameter.sizes:
        return scalars[parameter.name]
    count, element = math.prod(shape_of(parameter, scalars)), parameter.element
    if parameter.role in (Role.OUT, Role.SCRATCH):
        return [0.0 if element is Element.F32 else 0] * count
    if element is Element.F32:
        return [single(chance.uniform(-1, 1)) for _ in range(count)]
    least, greatest = max(limits[0], element.limits[0]), min(limits[1], element.limits[1])
    return list(chance.choices(range(least, greatest + 1), k=count))
