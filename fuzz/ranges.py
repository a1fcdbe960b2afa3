"""Loop ranges at the limits of `i32`, where a trip count or an index is apt to wrap."""

from __future__ import annotations

from fuzz.expressions import Expressions, Scope
from fuzz.tree import Phrase, phrase

_GREATEST, _LEAST = "0x7FFFFFFF", "(-0x7FFFFFFF - 1)"
_HUGE_STEPS = [0x10000000, 0x2AAAAAAB, 0x3FFFFFFF, 0x40000000, 0x40000001, 0x7FFFFFFE, 0x7FFFFFFF]


def near_a_limit(make: Expressions, scope: Scope) -> Phrase:
    """Return a short range that starts or ends within a step of the greatest or least value."""
    near, far = _margin(make, scope, 3), _margin(make, scope, 15)
    if make.chance(0.5):
        low, high = phrase(f"{_GREATEST} - {{}}", far), phrase(f"{_GREATEST} - {{}}", near)
    else:
        low, high = phrase(f"{_LEAST} + {{}}", near), phrase(f"{_LEAST} + {{}}", far)
    return _either_way(make, low, high, make.random.choice([1, 1, 2, 3, 4, 7]))


def huge_steps(make: Expressions, scope: Scope) -> Phrase:
    """Return a range of any span, which its step crosses in at most 16 iterations."""
    (low, high), step = _far_apart(make, scope), make.random.choice(_HUGE_STEPS)
    if make.chance(0.6, "run-time steps"):
        return phrase(f"{{}}..{{}} step {step} | ({{}} >>> 1)", low, high, make.leaf(scope))
    return _either_way(make, low, high, step)


def huge_span(make: Expressions, scope: Scope) -> Phrase:
    """Return a range that may hold up to 2^32 - 1 iterations, and so needs a `break`."""
    return _either_way(make, *_far_apart(make, scope), make.random.choice([1, 1, 1, 2, 3, 4, 1000]))


def _margin(make: Expressions, scope: Scope, most: int) -> Phrase:
    if make.chance(0.4):
        return Phrase(str(make.random.randint(0, most)))
    return phrase(f"({{}} & {most})", make.leaf(scope))


def _far_apart(make: Expressions, scope: Scope) -> tuple[Phrase, Phrase]:
    lows = [_LEAST, f"{_LEAST} + n", "-1", "0", "-n", "-0x40000000"]
    highs = [_GREATEST, f"{_GREATEST} - m", "0", "n", "0x40000000"]
    low = make.random.choice([*map(Phrase, lows), make.leaf(scope)])
    high = make.random.choice([*map(Phrase, highs), make.leaf(scope)])
    return phrase("({})", low), phrase("({})", high)


def _either_way(make: Expressions, low: Phrase, high: Phrase, step: int) -> Phrase:
    if make.chance(0.4):
        return phrase(f"{{}}..{{}} step {-step}", high, low)
    return phrase(f"{{}}..{{}} step {step}", low, high)
