"""The checks of `kc isa check`, from the cheapest to compiling and running kernels."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from pathlib import Path

from asm.ambiguity import ambiguous_syntax
from asm.binary import assemble, disassemble
from backend.options import Options
from backend.select import select_instructions
from isa.lint import overlapping_encodings, unreachable_pes
from isa.load import load_for_assembly
from isa.model import Machine
from kc.build import build, seeded_inputs
from lang import syntax
from lang.check import check
from lang.diagnostics import Diagnostic, Note, Source, Span
from lang.files import decode
from lang.middle.lower import lower
from lang.middle.opcodes import OPCODES, Opcode
from lang.middle.optimise import optimise
from lang.parser import parse
from lang.types import I32

_TRIP_COUNTS = (0, 1, 9)  # none, too few to fill a pipeline, and enough


def inexpressible_operations(machine: Machine) -> Iterator[Diagnostic]:
    """Report what the machine cannot do. One with no `f32` addition is taken to want no `f32` at all."""
    probes = list(_probes())
    if not _selects(machine, dict(probes)["`+` on f32"]):
        probes = [(name, text) for name, text in probes if "f32" not in name]
    missing = [name for name, text in probes if not _selects(machine, text)]
    if missing:
        message = f"no instructions of {machine.name} can do {', '.join(missing)}"
        yield Diagnostic(message, _instruction_set(machine), "kernels that need these will be refused")


def failing_kernels(machine: Machine) -> Iterator[Diagnostic]:
    """Report each kernel of probes.k that does not compile, run correctly and survive disassembly."""
    source = decode("probes.k", Path(__file__).with_name("probes.k").read_bytes())
    for name in (item.name.name for item in parse(source) if isinstance(item, syntax.Function)):
        try:
            kernel = check(source, {}, name)
            built = build(kernel, machine, Options(effort="low"))
            for count in _TRIP_COUNTS:
                built.run_checked(seeded_inputs(kernel, {"n": str(count)}, 0))
            if machine.word_bits:
                binary = assemble(built.program)
                if assemble(disassemble(binary, name, machine)) != binary:
                    raise Diagnostic("its binary does not survive disassembly")
        except Diagnostic as problem:
            notes = [Note(problem.message, problem.span), *problem.notes]
            yield Diagnostic(
                f"the test kernel `{name}` fails", _instruction_set(machine), problem.hint, notes
            )


# Each check, by what it shows when it finds nothing.
CHECKS: dict[str, Callable[[Machine], Iterator[Diagnostic]]] = {
    "no encodings overlap": overlapping_encodings,
    "no syntax is ambiguous": lambda machine: ambiguous_syntax(load_for_assembly(machine.reference)),
    "no PE is cut off from memory": unreachable_pes,
    "every operation can be expressed": inexpressible_operations,
    "the test kernels compile and run correctly": failing_kernels,
}


def _instruction_set(machine: Machine) -> Span:
    """Return the place in the ISA file that is blamed for what its instructions lack."""
    return machine.rules.get("instruction", machine.span)


def _probes() -> Iterator[tuple[str, str]]:
    """Yield a name for each operation of the language, and a kernel that needs it."""
    for opcode in OPCODES.values():
        if opcode.spelling and "d" not in opcode.takes + opcode.gives:  # double words are built from words
            types = opcode.operand_types(I32)
            parameters = ", ".join(f"{name}: {kind}" for name, kind in zip("abc", types, strict=False))
            result = opcode.result_type(types[0], types[-1])
            name = f"`{opcode.spelling}`" + (" on f32" if "f" in opcode.takes else "")
            yield name, f"kernel probe({parameters}) -> {result} {{ return {_use(opcode)} }}"
    for element in ("i8", "u8", "i16", "u16", "i32"):  # the others move as words
        yield f"a load of `{element}`", f"kernel probe(i: i32, x: {element}[9]) -> i32 {{ return x[i] }}"
        yield f"a store of `{element}`", f"kernel probe(i: i32, out y: {element}[9]) {{ y[i] = i }}"


def _use(opcode: Opcode) -> str:
    names = "abc"[: len(opcode.takes)]
    if opcode.spelling[0].isalpha():
        return f"{opcode.spelling}({', '.join(names)})"
    return (f"{opcode.spelling}a", f"a {opcode.spelling} b", "a ? b : c")[len(names) - 1]


def _selects(machine: Machine, text: str) -> bool:
    try:
        select_instructions(optimise(lower(check(Source("probe.k", text)))), machine)
    except Diagnostic:
        return False
    return True
