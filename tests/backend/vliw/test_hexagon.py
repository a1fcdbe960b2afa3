"""Exported code, through LLVM's assembler and linker and then under qemu."""

import re
from pathlib import Path

import pytest

from asm.printer import format_operation
from asm.program import Operation
from bench import qemu
from isa.load import load_machine
from isa.model import ImmediateKind, Label, Register, RegisterKind
from lang.check import check
from lang.diagnostics import Source
from lang.inputs import read_cases
from lang.interpret import interpret
from lang.outputs import difference
from lang.seeded import seeded_case

SAMPLES = Path(__file__).parents[3] / "samples"
KERNELS = [
    path for group in ("dsp", "nest", "traps", "codec") for path in sorted(SAMPLES.glob(f"{group}/*.k"))
]

pytestmark = pytest.mark.skipif(
    bool(qemu.missing_tools()), reason=f"running Hexagon code needs {', '.join(qemu.missing_tools())}"
)


def check_under_qemu(cli, path, kernel, cases, folder):
    effort = "low" if path.parent.name in ("nest", "codec") else "normal"  # to keep the suite quick
    status, _, err = cli("export", path, "--target", "hexagon", "--effort", effort, "-o", folder)
    assert status == 0, err
    signature, inputs = kernel.signature, [given for given, _ in cases]
    code = qemu.object_file(folder / f"{signature.name}.s")
    program = qemu.linked(code, qemu.caller(folder, signature, inputs))
    for (given, expected), got in zip(cases, qemu.outputs(program, signature, inputs), strict=True):
        assert difference(signature, given, got, expected) is None


@pytest.mark.parametrize("path", KERNELS, ids=lambda path: path.stem)
def test_sample(path, cli, tmp_path):
    kernel = check(Source(str(path), path.read_text()))
    cases = read_cases(path.with_suffix(".jsonl"), kernel.signature)
    check_under_qemu(cli, path, kernel, [(case.inputs, case.expected) for case in cases], tmp_path)


def test_stack_arguments_local_arrays_and_a_table_named_like_a_register(cli, tmp_path):
    path = tmp_path / "many.k"
    path.write_text("""
        const r1: i16[4] = [7, -8, 9, 10]
        kernel many(n: i32, a: i32, b: i32, c: i32, d: i32, e: i32, f: i32, x: u8[n], out y: i32[n]) -> i32 {
          var seen: i32[16]
          for i in 0..n {
            seen[x[i] & 15] += a
            y[i] = r1[x[i] & 3] * f + seen[i & 15] + (b ^ c) + (d << (e & 31))
          }
          return seen[3] - f
        }""")
    kernel = check(Source(str(path), path.read_text()))
    inputs = [seeded_case(kernel.signature, {"n": str(n)}, n).inputs for n in (0, 1, 37)]
    check_under_qemu(cli, path, kernel, [(given, interpret(kernel, given)) for given in inputs], tmp_path)


@pytest.mark.parametrize("end", ["low", "high"])
def test_every_instruction_takes_the_words_that_the_isa_file_says(end, tmp_path):
    machine = load_machine("hexagon")
    for_assembler, words = ["here:"], 0
    for instruction in machine.instructions:
        values = []
        for number, operand in enumerate(instruction.operands):
            kind = operand.kind
            if isinstance(kind, RegisterKind):
                values.append(Register(kind.file, number * 2 if kind.file == "r" else 0))
            else:
                values.append(getattr(kind, end) if isinstance(kind, ImmediateKind) else Label("here"))
        if Label("here") not in values:  # how far a label is decides its words
            for_assembler.append(f"{{ {format_operation(machine, Operation(instruction, tuple(values)))} }}")
            words += sum(use.unit == "word" for use in instruction.reservations[0])
    source = tmp_path / "all.s"
    source.write_text("\n".join(for_assembler) + "\n")
    headers = qemu.tool(qemu.OBJDUMP, "-h", qemu.object_file(source)).decode()
    assert int(re.search(r"\.text +(\w+)", headers)[1], 16) == 4 * words
