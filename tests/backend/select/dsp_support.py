"""Compiles for the machines with DSP features, and checks simulated results against the interpreter."""

from functools import cache
from pathlib import Path

from backend import mir
from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.check import check
from lang.diagnostics import Source

ROOT = Path(__file__).parents[3]
FILES = {
    "dsp40": ROOT / "samples/isa/dsp40.toml",
    "xy": Path(__file__).with_name("machines") / "xy.toml",
    "buses": Path(__file__).with_name("machines") / "buses.toml",
}


@cache
def machine(name):
    return load_machine(FILES[name])


def compiled(text, name, unroll=1):
    return build(check(Source("test.k", text)), machine(name), Options(effort="low", unroll=unroll))


def run(built, arrays=None, **scalars):
    """Return the cycles of a call whose outputs are the interpreter's."""
    inputs = seeded_inputs(built.kernel, {name: str(value) for name, value in scalars.items()}, 0)
    return built.run_checked({**inputs, **(arrays or {})}).cycles


def loop_operations(built):
    loop = next(loop for loop in mir.loops(built.compilation.code.body) if loop.innermost)
    return loop.block.operations
