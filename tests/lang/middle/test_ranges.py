"""A range takes its limits from the type of its value."""

import pytest

from lang.middle.analysis.ranges import Range, Ranges
from lang.middle.ir import Const, Value
from lang.types import I32, Kind, Type

I64 = Type(Kind.SIGNED, 64)


@pytest.mark.parametrize(("kind", "expected"), [(I32, (-(2**31), 2**31 - 1)), (I64, (0, 2**40))], ids=str)
def test_a_product_wraps_only_in_a_type_too_narrow_for_it(kind, expected):
    ranges, value = Ranges(), Value(kind)
    ranges.known[value] = Range(0, 2**20)
    found = ranges.of_op("mul", (value, value))
    assert (found.low, found.high) == expected


def test_an_unknown_value_fills_its_type():
    assert Ranges().of_op("shr", (Value(I64), Const(8))) == Range(0, 2**56 - 1)
