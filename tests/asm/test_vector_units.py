"""Vector instructions in the simulator: their timing, their faults, and mistakes in their ISA entries."""

import pytest

from asm.parser import parse_program
from asm.simulator import Simulator
from isa.load import load_machine
from lang.diagnostics import Diagnostic, Source

HEAD = """.format 1
.target cambricon
.kernel k(x: i8[320], inout y: i32[320])
.argument $0 = &x
.argument $1 = &y
.argument $2 = 320
.argument $3 = 0
.argument $4 = 1000
.argument $5 = 16300
.argument $6 = -1
"""
X = [k % 100 - 50 for k in range(320)]


def run(*lines):
    program = parse_program(Source("test.s", HEAD + "\n".join([*lines, "HALT"])))
    return Simulator(program).run({"x": X, "y": [0] * 320})


@pytest.mark.parametrize(
    ("lines", "cycles"),
    [
        (["VLOAD.B $3,$2,$0"], 10 + 4),
        (["VLOAD $3,$2,$1"], 40 + 4),
        (["VLOAD.B $3,$2,$0", "VLOAD.B $4,$2,$0"], 10 + 10 + 4),
        (["VLOAD.B $3,$2,$0", "VSPLAT $4,$2,$0"], 1 + 10 + 4),
        (["VLOAD.B $3,$2,$0", "VNEG $4,$2,$3"], 14 + 14),
        (["VSPLAT $3,$2,$2", "VSTORE $1,$2,$3", "VSPLAT $3,$2,$2"], 14 + 40 + 14),
        (["VSPLAT $3,$2,$2", "VSTORE $1,$2,$3", "SLOAD $7,$1,#0"], 14 + 44 + 2),
    ],
    ids=["bytes", "words", "one unit", "two units", "true dependence", "anti-dependence", "scalar load"],
)
def test_timing(lines, cycles):
    assert run(*lines).cycles == cycles


def test_transfers_widen_and_narrow():
    outputs = run("VLOAD.UB $3,$2,$0", "VMS $3,$2,$3,$6", "VSTORE $1,$2,$3").outputs
    assert outputs["y"] == [-(x % 256) for x in X]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["VNEG $3,$2,$4"], "no value yet"),
        (["VSPLAT $5,$2,$2"], "words 16300 to 16619 of `vs`, which has 16384"),
        (["VSPLAT $3,$6,$2"], "a size of -1"),
        (["VLOAD.B $3,$4,$0"], "outside every array"),
        (["VLOAD.B $3,$2,$6"], "outside every array"),
        (["VSPLAT $3,$2,$2", "VSTORE.B $0,$2,$3"], "read-only"),
        (["SADD $1,$1,#2", "VLOAD $3,$2,$1"], "not a multiple of 4"),
        (["VSPLAT $3,$2,$9"], r"`\$9`, which is undefined"),
        (["SMOVE $7,#2000000000", "MLOAD.B $3,$7,$2,$0,$3"], "the limit is"),
    ],
)
def test_faults(lines, message):
    with pytest.raises(Diagnostic, match=message):
        run(*lines)


@pytest.mark.parametrize(
    ("does", "timing", "message"),
    [
        ("VSTORE(vs, d, VLOAD(vz, a, n))", "vector", "has no `vz`"),
        ("VSTORE(vs, d, VLOAD(vs, a, n))", "scalar", "a `rate` goes with"),
        ("d = a + n", "vector", "a `rate` goes with"),
        ("VSTORE(vs, d, VLOAD(vs, a + 1, n))", "vector", "a name in each place"),
        ("VSTORE(vs, d, VLOAD(vs, a, n) + VLOAD(vs, n, a))", "vector", "the same sizes"),
        ("VSTORE(vs, d, MMV(VLOAD(vs, a, n), VLOAD(vs, a, n)))", "matrix", "do not suit"),
        ("MSTORE(ms, d, VLOAD(vs, a, n))", "matrix", "`MSTORE` a matrix"),
    ],
)
def test_mistakes_in_an_isa_file(tmp_path, does, timing, message):
    path = tmp_path / "mine.toml"
    entry = f'syntax = "NEW {{d}},{{n}},{{a}}"\ndoes = "{does}"\ntiming = "{timing}"'
    path.write_text(f'format = 1\nextends = "cambricon"\n[[instruction]]\n{entry}')
    with pytest.raises(Diagnostic, match=message) as caught:
        load_machine(path)
    assert caught.value.span.line == 5
