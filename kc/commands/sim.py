"""Simulate assembly, cycle by cycle. Its directives name the target and the kernel's parameters."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from asm.parser import parse_program
from asm.simulator import Simulator
from lang.files import read_source
from lang.inputs import read_cases
from lang.outputs import nested


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("program")
    parser.add_argument("--input", required=True)
    parser.add_argument("--json", action="store_true", required=True)


def run(args: Namespace) -> int:
    program = parse_program(read_source(args.program))
    simulator = Simulator(program)
    for case in read_cases(args.input, program.signature):
        outcome = simulator.run(case.inputs)
        outputs = nested(program.signature, case.inputs, outcome.outputs)
        print(json.dumps({"outputs": outputs, "cycles": outcome.cycles, "energy_pj": outcome.energy_pj}))
    return 0
