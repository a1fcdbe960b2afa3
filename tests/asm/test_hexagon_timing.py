"""Hexagon's stalls, packet rules and empty packets. None of these needs the outside tools."""

from pathlib import Path

import pytest
from attrs import evolve

from asm.parser import parse_program
from asm.simulator import Simulator
from asm.validate import validate
from backend.options import Options
from backend.strategies import compile_kernel
from backend.vliw.remove_nops import remove_nops
from isa.load import load_machine
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source

SAMPLES = Path(__file__).parents[2] / "samples"
HEAD = """.target hexagon
.kernel k(inout a: i32[8])
.array a
.argument r1 = &a
.argument r2 = 3
"""

# Each was assembled by llvm-mc, run under qemu, and charged the stalls of LLVM 22's itineraries.
MEASURED = [
    ("r0 = memw(r1+#0)\nr0 = add(r0,r0)", 3),
    ("r0 = memw(r1+#0)\nr0 = mpyi(r0,r0)", 4),
    ("r0 = memw(r1+#0)\nr0 += mpyi(r2,r2)", 3),
    ("r0 = memw(r1++#4)\nr0 = memw(r1+#0)", 3),
    ("r0 = mpyi(r2,r2)\nmemw(r1+#0) = r0", 3),
    ("r0 = mpyi(r2,r2)\nr0 = asl(r0,#1)", 3),
    ("r0 = max(r2,r2)\nr0 = mpyi(r0,r0)", 4),
    ("r0 = sath(r2)\nr0 = mpyi(r0,r0)", 3),
    ("r0 = add(r2,r2):sat\nr0 = mpyi(r0,r0)", 4),
    ("r3 = addasl(r1,r2,#2)\nr0 = memw(r3+#0)", 4),
    ("r0 = abs(r2)\nloop0(top,r0)\ntop: { r0 = mpyi(r0,r2) }:endloop0", 9),
    ("{ r0 = r2; p0 = cmp.eq(r2,#0) }\nif (p0) r0 = memw(r1+#0)\nr0 = mpyi(r0,r0)", 5),
]


def parsed(body):
    return parse_program(Source("k.s", f"{HEAD}{body}\njumpr r31\n"))


def cycles(program):
    return Simulator(program).run({"a": [0] * 8}).cycles


@pytest.mark.parametrize(("body", "measured"), MEASURED)
def test_a_call_takes_the_cycles_that_were_measured(body, measured):
    assert cycles(parsed(body)) == measured


@pytest.mark.parametrize(
    ("packet", "unit"),
    [
        ("{ loop0(a,#2); loop1(a,#2) }", "slot3"),
        ("{ if (p0) jump a; jumpr r31 }", "branch"),
        ("{ jump a; jump a }", "unconditional"),
        ("{ r3 = mpyi(r2,r2); r4 = mpyi(r2,r2); jumpr r31 }", "xtype"),
    ],
)
def test_an_illegal_packet_is_refused(packet, unit):
    ends = ":endloop0:endloop1" if "loop" in packet else ""
    with pytest.raises(Diagnostic, match=f"no `{unit}` is free"):
        validate(parsed(f"{packet}\na: {{ r0 = r2 }}{ends}"))


def test_a_jump_fits_beside_two_multiplies():
    assert cycles(parsed("{ r3 = mpyi(r2,r2); r4 = mpyi(r2,r2); jump a }\na: r0 = r3")) == 3


def test_hand_written_code_may_fill_the_packet_that_sets_up_a_loop():
    assert cycles(parsed("{ loop0(a,#2); r3 = r2; r4 = r2; r5 = r2 }\na: { r0 = r3 }:endloop0")) == 4


@pytest.mark.parametrize("options", [Options(effort="low"), Options(pipeline=False)])
@pytest.mark.parametrize("name", ["dot", "energy"])
def test_compiled_code_has_no_empty_packet(name, options):
    kernel = check(read_source(SAMPLES / "dsp" / f"{name}.k"))
    program = compile_kernel(kernel, load_machine("hexagon"), options).generated.program
    assert all(bundle.operations for bundle in program.bundles)


@pytest.mark.parametrize(
    ("body", "empty"),
    [
        ("a: r0 = r2\nnop\nr3 = r2\n{ nop }:endloop0", 0),
        ("a: if (p0) jump out\n{ nop }:endloop0\nout: nop", 1),
        ("a: if (p0) jump next\nr0 = r2\nnext: nop\n{ nop }:endloop0", 1),
        ("a: { nop }:endloop0", 1),
    ],
)
def test_a_loop_keeps_only_the_empty_packets_that_its_end_needs(body, empty):
    program = parsed(f"{{ loop0(a,#2); p0 = cmp.eq(r2,#0) }}\n{body}")
    shorter = evolve(program, bundles=remove_nops(program.bundles, program.machine))
    assert sum(not bundle.operations for bundle in shorter.bundles) == empty
    assert cycles(shorter) <= cycles(program)


def test_pipelining_by_hand_adds_no_empty_packet(cli, tmp_path):
    body = "r3 = r1\nr7 = mpyi(r2,r2)\nloop0(a,#8)\na: r4 = memw(r3++#4)\nr4 = mpyi(r4,r2)\n"
    body += "{ r7 = add(r7,r4) }:endloop0\nmemw(r1+#0) = r7\njumpr r31\n"
    (tmp_path / "k.s").write_text(HEAD + body)
    status, _, err = cli("pipeline", tmp_path / "k.s", "-o", tmp_path / "out.s")
    assert status == 0, err
    pipelined = parse_program(read_source(tmp_path / "out.s"))
    assert all(bundle.operations for bundle in pipelined.bundles)
    assert cycles(pipelined) < cycles(parse_program(read_source(tmp_path / "k.s")))
