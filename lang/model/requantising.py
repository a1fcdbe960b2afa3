"""The arguments with which a helper takes its 32-bit results back to `int8`."""

from __future__ import annotations

from collections.abc import Sequence

from lang.model.calls import Argument, Line, Setting
from lang.model.fixed_point import INT8_MAX, INT8_MIN, Multiplier, multiplier, round_away, single
from lang.model.graph import Operator, Tensor

# The real numbers between which each fused activation keeps a result. None leaves that side open.
_ACTIVATIONS = {"NONE": (None, None), "RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}
_GREATEST_EXPONENT = 30


def checked_multiplier(operator: Operator, real: float) -> Multiplier:
    """Return the multiplier for a ratio of an operator's scales."""
    found = multiplier(real)
    if found.exponent > _GREATEST_EXPONENT:
        raise operator.error(f"its scales would multiply each result by {real:.3g}, which overflows")
    return found


def activation_range(
    operator: Operator, tensor: Tensor, activation: str | None = None
) -> dict[str, Argument]:
    """Return `low` and `high`, in a tensor's own units, for this activation or else the operator's."""
    activation = activation or operator.options.get("FusedActivationFunction", "NONE")
    if activation not in _ACTIVATIONS:
        raise operator.error(f"the fused activation {activation} is not supported")

    def quantised(real: int | None, otherwise: int) -> Setting:
        if real is None:
            return Setting(otherwise)
        exact = tensor.zero + round_away(single(real / tensor.scale))
        return Setting(max(INT8_MIN, min(exact, INT8_MAX)))

    low, high = _ACTIVATIONS[activation]
    return {"low": quantised(low, INT8_MIN), "high": quantised(high, INT8_MAX)}


def output_line(operator: Operator, multipliers: Sequence[Multiplier], activation: str | None = None) -> Line:
    """Return the last four arguments of `requantise`."""
    small = all(each.shift > 0 for each in multipliers)
    output = operator.output
    return {
        "small": int(small),
        "zero": Setting(output.zero),
        **activation_range(operator, output, activation),
    }


def rescaling_line(by: Multiplier, prefix: str = "") -> Line:
    """Return a multiplier as two arguments."""
    return {f"{prefix}factor": Setting(by.factor), f"{prefix}shift": Setting(by.shift)}
