"""Promises that span the whole compiler: speed of the code, the same bytes, and a simulator that notices."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from attrs import evolve

from asm.parser import parse_program
from asm.printer import format_program
from asm.simulator import Simulator
from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source

ROOT = Path(__file__).parent.parent


def compiled(name, target, **flags):
    return build(check(read_source(ROOT / f"samples/{name}.k")), load_machine(target), Options(**flags))


@pytest.mark.parametrize("name", ["vecadd", "dot", "axpy", "chain", "horner", "sad"])
def test_simple_loops_take_a_cycle_or_less_on_the_mesh(name):
    built = compiled(f"dsp/{name}", "mesh4x4")
    short, long = (
        built.run_checked(seeded_inputs(built.kernel, {"n": str(n)}, 0)).cycles for n in (240, 1080)
    )
    assert 0 < long - short <= 1080 - 240


@pytest.mark.parametrize("target", ["mesh4x4", "sc140"])
def test_another_process_gives_the_same_bytes(target, tmp_path):
    def outputs(hash_seed):
        files = [tmp_path / f"{hash_seed}.{suffix}" for suffix in ("s", "json", "html")]
        flags = [word for pair in zip(("-o", "--report", "--html"), files, strict=True) for word in pair]
        listing = subprocess.run(
            [sys.executable, "-m", "kc", "compile", "samples/nest/lattice.k", "--target", target, *flags],
            cwd=ROOT,
            env={**os.environ, "PYTHONHASHSEED": hash_seed},
            capture_output=True,
            check=True,
        ).stdout
        return [listing, *(file.read_bytes() for file in files)]

    assert outputs("1") == outputs("2")


def corruptions(program):
    """The program with one operation of its pipelined kernel dropped, or turned into another."""
    first = next(k for k, b in enumerate(program.bundles) if any("kernel" in label for label in b.labels))
    last = next(k for k, bundle in enumerate(program.bundles) if k >= first and bundle.ends)
    for address in range(first, last + 1):
        bundle = program.bundles[address]
        for k, operation in enumerate(bundle.operations):
            if operation.instruction.mnemonic == "mov":
                continue  # a PE keeps its output, so a second copy of one value may be idle
            subtractions = [
                evolve(operation, instruction=other)
                for other in program.machine.instructions
                if other.text == operation.instruction.text.replace("add", "sub").replace("mac", "msu")
                and other is not operation.instruction
                and other.operands == operation.instruction.operands
            ]
            for replacement in ([], *([each] for each in subtractions[:1])):
                changed = evolve(
                    bundle, operations=(*bundle.operations[:k], *replacement, *bundle.operations[k + 1 :])
                )
                yield evolve(
                    program, bundles=(*program.bundles[:address], changed, *program.bundles[address + 1 :])
                )


@pytest.mark.parametrize("target", ["mesh4x4", "sc140", "vliw4"])
@pytest.mark.parametrize("name", ["dsp/axpy", "dsp/cmul"])
def test_a_corrupted_loop_instruction_is_noticed(name, target):
    built = compiled(name, target, unroll=1)
    inputs = seeded_inputs(built.kernel, {"n": "50"}, 0)
    right = built.run_checked(inputs).outputs
    texts = [format_program(program) for program in corruptions(built.program)]
    assert len(texts) >= 4
    for text in texts:
        try:
            outputs = Simulator(parse_program(Source("corrupted.s", text))).run(inputs).outputs
        except Diagnostic:
            continue
        assert outputs != right
