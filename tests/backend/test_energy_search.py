from pathlib import Path

import pytest
from attrs import evolve

from asm.program import Bundle
from asm.simulator import Simulator
from backend.options import Options
from backend.strategies import compile_kernel
from backend.vliw.backend import VliwBackend
from isa.load import load_machine
from lang.check import check
from lang.files import read_source
from lang.interpreter import interpret
from lang.random_inputs import seeded_case

SAMPLES = Path(__file__).parents[2] / "samples/dsp"


def energies(name, target="mesh4x4"):
    checked = check(read_source(str(SAMPLES / f"{name}.k")))
    inputs = seeded_case(checked.signature, {"n": "500"}, 3).inputs
    for objective in ("time", "energy"):
        compilation = compile_kernel(checked, load_machine(target), Options(objective=objective))
        outcome = Simulator(compilation.generated.program).run(inputs)
        assert outcome.outputs == interpret(checked, inputs)
        yield outcome.energy_pj


def test_keeping_samples_in_registers_saves_energy():
    fast, thrifty = energies("stencil3")
    assert thrifty < 0.9 * fast


@pytest.mark.parametrize("target", ["mesh4x4", "sc140"])
@pytest.mark.parametrize("name", ["vecadd", "argmax"])
def test_energy_never_rises(name, target):
    fast, thrifty = energies(name, target)
    assert thrifty <= fast


def test_a_candidate_that_is_too_large_leaves_those_that_fit(monkeypatch):
    generate = VliwBackend.generate

    def only_the_fastest_fits(backend, *arguments):
        generated = generate(backend, *arguments)
        if backend._options.objective == "time":
            return generated
        program = generated.program
        padding = (Bundle(),) * program.machine.max_bundles
        return evolve(generated, program=evolve(program, bundles=program.bundles + padding))

    monkeypatch.setattr(VliwBackend, "generate", only_the_fastest_fits)
    fast, thrifty = energies("vecadd", "sc140")
    assert thrifty == fast


def test_a_kernel_that_barely_fits_still_compiles_for_energy():
    checked = check(read_source(str(SAMPLES.parent / "codec/hamming.k")))
    compilation = compile_kernel(checked, load_machine("openedge"), Options(objective="energy", effort="low"))
    inputs = seeded_case(checked.signature, {"n": "5"}, 3).inputs
    assert Simulator(compilation.generated.program).run(inputs).outputs == interpret(checked, inputs)
