"""Explains a refusal on a machine that does have the instruction, but only with a second result.

Selection covers one value at a time, so it never chooses an instruction that computes two, such as a compare
that sets two flags. Telling the author that the machine lacks the operation would send them the wrong way.
"""

from __future__ import annotations

from collections.abc import Iterator

from isa.meaning import Apply, Assign, Branch, refs
from isa.model import Instruction, Machine, OperandKind, RegisterKind
from lang.diagnostics import Diagnostic, Note, Span
from lang.middle.opcodes import OPCODES


def explain_missing_branch(machine: Machine) -> Diagnostic | None:
    """Return an error if an instruction with several results sets what the conditional branches test."""
    tested = set()
    for instruction in machine.instructions:
        for effect in instruction.effects:
            if isinstance(effect, Branch):
                tested |= {instruction.operand(ref.name).kind for ref in refs(effect.guard)}
    return _explain_unwritten(machine, tested, "set up a conditional branch")


def explain_missing_move(machine: Machine, file: str) -> Diagnostic | None:
    """Return an error if only instructions with several results write a register class."""
    return _explain_unwritten(machine, {RegisterKind(file)}, f"set `{file}`")


def explain_missing_operation(machine: Machine, opcode: str, use: Span) -> Diagnostic | None:
    """Return an error if an instruction with several results computes the opcode."""
    for instruction, result in _results_of_several(machine):
        if isinstance(result.value, Apply) and result.value.opcode == opcode:
            message = f"`{machine.name}` has no instruction for `{OPCODES[opcode].spelling}` that kc can use"
            return Diagnostic(message, use, _hint(result), [Note(_cause(instruction), instruction.span)])
    return None


def _explain_unwritten(machine: Machine, kinds: set[OperandKind], goal: str) -> Diagnostic | None:
    """Return an error if registers of one of these kinds are written, but never as the only result."""
    written_alone = set()
    for instruction in machine.instructions:
        results = _results(instruction)
        if len(results) == 1:
            written_alone.add(instruction.operand(results[0].target.name).kind)
    for instruction, result in _results_of_several(machine):
        if instruction.operand(result.target.name).kind in kinds - written_alone:
            message = f"kc cannot {goal} on `{machine.name}`: {_cause(instruction)}"
            return Diagnostic(message, instruction.span, _hint(result))
    return None


def _results_of_several(machine: Machine) -> Iterator[tuple[Instruction, Assign]]:
    """Yield each result of each instruction that has more than one."""
    for instruction in machine.instructions:
        results = _results(instruction)
        if len(results) > 1:
            for result in results:
                yield instruction, result


def _results(instruction: Instruction) -> list[Assign]:
    return [effect for effect in instruction.effects if isinstance(effect, Assign)]


def _cause(instruction: Instruction) -> str:
    names = " and ".join(f"`{result.target.name}`" for result in _results(instruction))
    return f"`{instruction.mnemonic}` writes {names}, and the compiler selects for one result at a time"


def _hint(result: Assign) -> str:
    return f"describe a form for each result, such as one that writes only `{result.target.name}`"
