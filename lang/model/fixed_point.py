"""The fixed-point arithmetic that turns a layer's real scales into integer constants and tables.

It follows Jacob et al., "Quantization and Training of Neural Networks for Efficient Integer-Arithmetic-Only
Inference" (2018), and rounds wherever TensorFlow Lite Micro does. `Qm` has m bits before the point, of 31.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

INT8_MIN, INT8_MAX = -128, 127
_ONE = 2**31 - 1  # in Q0, as near as it can be held


class Multiplier(NamedTuple):
    """The real number `factor / 2**(32 + shift)`, as `rescale` in `layers.k` takes it."""

    factor: int
    shift: int

    @property
    def exponent(self) -> int:
        """Return the power of two by which the factor, as a Q0 fraction, is multiplied."""
        return -1 - self.shift


def multiplier(real: float) -> Multiplier:
    """Return the nearest multiplier to a real number. One below 2**-32 is zero."""
    fraction, exponent = math.frexp(real)
    factor = round_away(fraction * 2**31)
    if factor == 2**31:
        factor, exponent = factor // 2, exponent + 1
    if factor == 0 or exponent < -31:
        return Multiplier(0, 30)
    return Multiplier(factor, -1 - exponent)


def mean_multiplier(whole: Multiplier, count: int) -> Multiplier:
    """Return the multiplier divided by a number of elements, rounded down."""
    extra = min(count.bit_length() - 1, 31 + whole.exponent)
    return Multiplier((whole.factor << extra) // count, whole.shift + extra)


def round_away(real: float) -> int:
    """Round to the nearest integer, with halves away from zero."""
    return int(math.copysign(math.floor(abs(real) + 0.5), real))


def single(real: float) -> float:
    """Round to the nearest finite 32-bit float."""
    largest = float(np.finfo(np.float32).max)
    return float(np.float32(max(-largest, min(real, largest))))


def softmax_table(beta_scale: float) -> list[int]:
    """Return in Q0, for each distance from 0 to 255 below the greatest input, the exponential of that."""
    by = multiplier(min(beta_scale * 2**26, _ONE))
    radius = _input_radius(5, by)
    return [_exp(_rescale(-distance, by), 5) if distance <= radius else 0 for distance in range(256)]


def logistic_table(scale: float, zero: int) -> list[int]:
    """Return the logistic function of each `int8` from the least up, in 256ths less 128."""
    by = multiplier(scale * 2**27)
    radius = _input_radius(4, by)
    table = []
    for element in range(INT8_MIN, INT8_MAX + 1):
        x = element - zero
        if x <= -radius:
            table.append(INT8_MIN)
        elif x >= radius:
            table.append(INT8_MAX)
        else:
            table.append(min(_shift_rounding(_logistic(_rescale(x, by)), 23) + INT8_MIN, INT8_MAX))
    return table


def _input_radius(integer_bits: int, by: Multiplier) -> int:
    """Return the greatest input that still fits so many integer bits once it is multiplied."""
    return math.floor(math.ldexp(2**integer_bits - 1, 31 - integer_bits - by.exponent))


def _multiply(a: int, b: int) -> int:
    return (a * b + 2**30) >> 31


def _shift_rounding(x: int, bits: int) -> int:
    """Divide by a power of two, with halves away from zero."""
    return (x + (1 << bits - 1) - (x < 0)) >> bits if bits else x


def _shift_saturating(x: int, bits: int) -> int:
    return max(-(2**31), min(x << bits, _ONE))


def _rescale(x: int, by: Multiplier) -> int:
    return _shift_rounding(_multiply(x << max(by.exponent, 0), by.factor), max(-by.exponent, 0))


def _fixed(real: float, integer_bits: int = 0) -> int:
    return round_away(math.ldexp(real, 31 - integer_bits))


def _exp(x: int, integer_bits: int) -> int:
    """Return in Q0 the exponential of a number that is not positive."""
    if x == 0:
        return _ONE
    quarter = _fixed(1 / 4, integer_bits)
    rest = x % quarter - quarter
    result = _exp_of_last_quarter(_shift_saturating(rest, integer_bits))
    # Each bit of the whole quarters contributes a factor of its own.
    quarters = (rest - x) // quarter
    for bit in range(integer_bits + 2):
        if quarters >> bit & 1:
            result = _multiply(result, _fixed(math.exp(-(2**bit) / 4)))
    return result


def _exp_of_last_quarter(a: int) -> int:
    """Return the exponential of a Q0 number from -1/4 up to 0, by four terms of the series about -1/8."""
    x = a + _fixed(1 / 8)
    square = _multiply(x, x)
    cube, fourth = _multiply(square, x), _multiply(square, square)
    higher = _shift_rounding(_multiply(_shift_rounding(fourth, 2) + cube, _fixed(1 / 3)) + square, 1)
    centre = _fixed(math.exp(-1 / 8))
    return centre + _multiply(centre, x + higher)


def _logistic(x: int) -> int:
    """Return in Q0 the logistic function of a Q4 number."""
    if x == 0:
        return _fixed(1 / 2)
    of_magnitude = _reciprocal(_exp(-abs(x), 4))
    return of_magnitude if x > 0 else _ONE - of_magnitude


def _reciprocal(a: int) -> int:
    """Return `1 / (1 + a)` in Q0, by three steps of Newton's method in Q2. `layers.k` has the same."""
    half = (a + _ONE + 1) // 2
    x = _fixed(48 / 17, 2) + _multiply(half, _fixed(-32 / 17, 2))
    for _ in range(3):
        x += _shift_saturating(_multiply(x, _fixed(1, 2) - _multiply(half, x)), 2)
    return _shift_saturating(x, 1)
