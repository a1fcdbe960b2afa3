import zlib

import pytest

from asm.binary import assemble, disassemble, hex_of
from asm.printer import format_program
from isa.load import load_machine
from lang.diagnostics import Diagnostic

NEST = """\
.kernel k(x: i16[2]) -> i32
.table t: i16[2] at 8
.data 5, -6
.argument r0 = &x
.result r0
loop2 2 | loop0 1
loopstart2
loopstart0
ld.i16 r0, [t + 2] | (!p3) break out
loopend0
out: nop
loopend2
halt
"""


def test_a_disassembly_assembles_to_the_same_bytes(parse):
    program = parse("vliw4", NEST)
    data = assemble(program)
    text = format_program(disassemble(data, "k.bin"))
    assert parse("vliw4", text) == parse("vliw4", NEST.replace("out", "L2"))
    assert assemble(parse("vliw4", text)) == data


def test_hex_has_a_line_for_each_bundle_with_its_loop_marks(parse):
    lines = hex_of(parse("vliw4", NEST)).splitlines()
    assert lines[0].startswith("//")
    assert [line.split("_")[0] for line in lines[1:]] == ["00000000", "31001000", "00003000", "00000000"]
    assert {len(line) for line in lines[1:]} == {8 + 2 * 17}


def test_every_cut_and_every_flipped_byte_is_noticed(parse):
    data = assemble(parse("vliw4", NEST))
    for at in range(len(data)):
        for broken in (data[:at], data[:at] + bytes([data[at] ^ 0x10]) + data[at + 1 :]):
            with pytest.raises(Diagnostic, match=r"damaged|not a kc binary|binary format"):
                disassemble(broken, "k.bin")


def test_a_word_that_is_no_instruction_is_named(parse):
    body = assemble(parse("vliw4", "halt"))[:-12] + b"\xff" * 8
    with pytest.raises(Diagnostic, match=r"0xffffffffffffffff, in bundle 0 of k\.bin, is no instruction"):
        disassemble(body + zlib.crc32(body).to_bytes(4, "little"), "k.bin")


def test_a_binary_does_not_run_on_another_machine(parse):
    with pytest.raises(Diagnostic, match="was assembled for ISA"):
        disassemble(assemble(parse("vliw4", NEST)), "k.bin", load_machine("vliw4", {"units.alu": 3}))
