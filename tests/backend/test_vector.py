"""Vectors on a machine with instructions for them: the simulated text against the interpreter."""

from pathlib import Path

import pytest

from backend.options import Options
from isa.load import load_machine
from kc.build import build, seeded_inputs
from lang.middle.ir import Intrinsic, loops, walk
from tests.lang.support import checked, random_vector_kernel

SAMPLES = Path(__file__).parents[2] / "samples" / "ml"
CAMBRICON = load_machine("cambricon")
CRAMPED = load_machine("cambricon", {"scratchpads.vs": 512, "scratchpads.ms": 256})


def built(text, machine=CAMBRICON, **options):
    return build(checked(text), machine, Options(**options))


def cycles(compiled, **settings):
    """Of a run whose outputs equal the interpreter's."""
    inputs = seeded_inputs(compiled.kernel, {name: str(value) for name, value in settings.items()}, 0)
    return compiled.run_checked(inputs).cycles


def mnemonics(body):
    return [node.mnemonic for node in walk(body) if isinstance(node, Intrinsic)]


def variant(tmp_path, text):
    path = tmp_path / "variant.toml"
    path.write_text(f'format = 1\nextends = "cambricon"\n{text}')
    return load_machine(path)


def layer(rows, columns, element="i8", product="MMV(MLOAD(w), VLOAD(x))"):
    inputs, outputs = (columns, rows) if product.startswith("MMV") else (rows, columns)
    parameters = f"x: {element}[{inputs}], w: {element}[{rows}][{columns}], out y: {element}[{outputs}]"
    return f"kernel k({parameters}) {{ VSTORE(y, VGTM({product}, 0)) }}"


def test_vector_source_becomes_the_nest_that_loops_would_be():
    text = """fn rounded(p: i32, down: i32) -> i32 {
      let mask = (1 << (down & 7)) - 1
      return (p >> (down & 7)) + ((p & mask) > (mask >> 1))
    }
    kernel k(x: i8[8], w: i8[4][8], shift: i32[4], out y: i32[4]) {
      VSTORE(y, rounded(MMV(MLOAD(w), VLOAD(x) + 128), VLOAD(shift)))
    }"""
    compiled = built(text, load_machine("vliw4"), unroll=1)
    lowered = compiled.compilation.lowered
    assert [array.name for array in lowered.arrays] == ["x", "w", "shift", "y"]
    assert len(loops(lowered.body)) == 2
    assert cycles(compiled)


def test_a_dense_layer_is_a_handful_of_instructions():
    dense = built((SAMPLES / "dense.k").read_text())
    assert {"MLOAD.B", "MMV", "VGTM"} <= set(dense.assembly.split())
    assert 64 < cycles(dense) < 120  # its weights alone take 64 cycles to arrive


@pytest.mark.parametrize(
    ("text", "transfer"),
    [
        (layer(500, 512), 500 * 512 // 32),
        (layer(400, 600, product="VMM(VLOAD(x), MLOAD(w))"), 400 * 600 // 32),
        ("kernel k(a: i32[20000], inout y: i32[20000]) { VSTORE(y, VLOAD(y) + 3 * VLOAD(a)) }", 7500),
    ],
    ids=["MMV", "VMM", "stream"],
)
def test_what_does_not_fit_runs_near_its_transfer_time(text, transfer):
    assert transfer < cycles(built(text)) < 1.15 * transfer


def test_weights_are_loaded_once_and_not_at_all_for_no_steps():
    cell = built((SAMPLES / "rnn_cell.k").read_text())
    (loop,) = loops(cell.compilation.lowered.body)
    assert "MMV.F" in mnemonics(loop.body)
    assert "MLOAD" not in mnemonics(loop.body)
    assert cycles(cell, n=0) < cycles(cell, n=1) < cycles(cell, n=5)


def test_space_is_reused_once_a_value_is_dead():
    steps = "".join(f"VSTORE(y, VLOAD(y) * {k} + 1)\n" for k in range(2, 12))
    chain = built(f"kernel k(inout y: i32[30]) {{ {steps} }}", CRAMPED)
    assert mnemonics(chain.compilation.lowered.body) == ["VLOAD", "VMS", "VAS", "VSTORE"] * 10
    assert cycles(chain) > 0


def test_a_new_fused_instruction_is_used(tmp_path):
    fused = """[[instruction]]
        syntax = "VRELU {d},{n},{a},{x}"
        does = "VSTORE(vs, d, max(VLOAD(vs, a, n) >> x, 0))"
        timing = "vector" """
    dense = built((SAMPLES / "dense.k").read_text(), variant(tmp_path, fused))
    assert "VRELU" in dense.assembly
    assert "VGTM" not in dense.assembly
    assert cycles(dense) < cycles(built((SAMPLES / "dense.k").read_text()))


@pytest.mark.parametrize(
    "removed", [["MMV", "OP", "VAV"], ["MLOAD"], ["VLOAD.B", "VSTORE.B", "MSTORE.H", "VDOT"], ["VMOVE"]]
)
def test_what_the_units_lack_is_done_another_way(tmp_path, removed):
    machine = variant(tmp_path, f"remove = {removed}")
    for text in [
        *((SAMPLES / f"{name}.k").read_text() for name in ("dense", "sgd_step")),
        random_vector_kernel(3),
    ]:
        assert cycles(built(text, machine, unroll=1), **{"n": 2} if "n: i32" in text else {}) > 0


@pytest.mark.parametrize("product", ["MMV(MLOAD(w), VLOAD(x))", "VMM(VLOAD(x), MLOAD(w))"])
@pytest.mark.parametrize("element", ["i16", "f32"])
def test_products_too_long_for_a_scratchpad(product, element):
    assert cycles(built(layer(70, 45, element, product), CRAMPED, unroll=1)) > 0


@pytest.mark.parametrize("seed", [0, 1, 2, 5, 6, 8, 9, 10])
def test_random_kernels(seed):
    machine, most = (CRAMPED, 40) if seed % 2 else (CAMBRICON, 6)
    compiled = built(random_vector_kernel(seed, most), machine, unroll=1)
    assert cycles(compiled, n=0) > 0
    assert cycles(compiled, n=3) > 0
