"""The verifier's entry point. The package's docstring says what it proves."""

from __future__ import annotations

from collections.abc import Mapping

from asm.host import check_interface
from asm.printer import format_program
from asm.program import Program
from asm.validate import validate
from backend.mir import MachineFunction
from backend.verify.error import VerificationError
from backend.verify.executor import Executor
from backend.verify.interface import Interface
from backend.verify.loader import LoadedProgram
from backend.verify.reference import Reference
from backend.verify.scenarios import Overlap, choose_scenarios
from backend.verify.semantics import SemanticsTable
from lang.diagnostics import Diagnostic, Source
from lang.middle import ir


def verify_program(
    selected: MachineFunction,
    program: Program,
    pipelines: Mapping[ir.LoopInfo, Overlap],
    on_stack: Mapping[str, int],
) -> set[int]:
    """Raise `VerificationError` unless the program does what the code does. Return the bundles that ran.

    `on_stack` gives the offset of each local array that lies on the stack, from the caller's stack pointer.
    """
    check_interface(program)  # tables that overflow the machine's memory are the user's to shrink
    try:
        flow = validate(program)
    except Diagnostic as problem:
        raise VerificationError(f"{_place_of_invalid(program)}: {problem.message}") from problem

    interface = Interface(selected, program, on_stack)
    table = SemanticsTable(program.machine, interface.terms, interface.core)
    reference = Reference(selected, interface.inputs, interface.terms, table)
    loaded = LoadedProgram(program, flow, interface, table)
    covered: set[int] = set()
    for scenario in choose_scenarios(selected, program, pipelines):
        try:
            covered.update(Executor(loaded, scenario, reference.run(scenario)).run())
        except VerificationError as problem:
            raise VerificationError(f"{problem} ({scenario})") from None
    return covered


def _place_of_invalid(program: Program) -> str:
    """Return where the validator objects. It gives places only in text, so the program is printed for it."""
    from asm.parser import parse_program

    try:
        validate(parse_program(Source("", format_program(program)), program.machine))
    except Diagnostic as problem:
        if problem.span:
            return f"the bundle at line {problem.span.line} of the assembly, `{problem.span.text}`"
    return "the program"
