"""A chain that fails at its bound must get easier, not harder, as the II rises."""

from pathlib import Path

import kc

FIR = Path(__file__).parents[3] / "samples/dsp/fir.k"


def test_a_chain_of_products_maps_on_scattered_multipliers():
    (loop,) = kc.compile(FIR, "mesh8x8", effort="low").report["loops"]
    assert loop["fallback"] is None
    assert loop["ii"] <= 5
