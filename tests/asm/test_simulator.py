import pytest

from asm.simulator import Simulator
from lang.diagnostics import Diagnostic

RETURNS = ".kernel k(n: i32) -> i32\n.argument r0 = n\n.result r0\n"
ARRAYS = """\
.kernel k(x: i16[3], out y: i32[2])
.local t: i32[1] at 8
.argument r0 = &x
.argument r1 = &y
"""
MESH = ".kernel k(n: i32) -> i32\n.argument [0] = n\n.result [4]\n(0,0) ld.i32 r0, [0]\n"
MESH_END = "\n(0,0) st.i32 r1, [4]  (1,1) halt"


def test_a_bundle_reads_before_it_writes(run):
    text = RETURNS + "mov r1, 100\nmov r0, r1 | mov r1, r0\nsub r0, r0, r1 | halt"
    outcome = run("vliw4", text, n=1)
    assert (outcome.outputs, outcome.cycles, outcome.operations) == ({"return": 99}, 3, 5)


def test_loads_see_memory_from_before_their_bundle(run):
    text = (
        ARRAYS.replace("out y", "inout y")
        + "tfr #7,d0\nmove.l d0,(r1)  move.l (r1),d1\nmove.l d1,(r1+4)  stop"
    )
    assert run("sc140", text, x=[0] * 3, y=[1, 2]).outputs == {"y": [7, 1]}


def test_wide_and_narrow_moves_extend_and_truncate(run):
    text = """.kernel k(x: i16[4], out y: u8[2], out z: i32[2])
        .argument r0 = &x
        .argument r1 = &y
        .argument r2 = &z
        move.4w (r0)+,d4:d5:d6:d7
        move.b d4,(r1)+  moveu.w (r0-2),d7
        move.b d5,(r1)  move.2l d6:d7,(r2)
        stop"""
    assert run("sc140", text, x=[-1, 0x102, -3, -4]).outputs == {"y": [255, 2], "z": [-3, 65532]}


def test_floats_travel_as_bits(run):
    text = """.kernel k(a: f32, x: f32[1]) -> f32
        .argument r0 = a
        .argument r1 = &x
        .result r0
        ld.i32 r1, [r1] | mov r2, 0x3F000000
        nop
        nop
        fmac r0, r2, r0, r1
        nop
        halt"""
    assert run("vliw4", text, a=1.5, x=[-3.0]).outputs == {"return": -4.0}


def test_a_taken_branch_costs_four_cycles_on_sc140(run):
    text = ".kernel k(n: i32)\n.argument d0 = n\ntsteq d0\nnop\nbt end\nend: stop"
    assert [run("sc140", text, n=n).cycles for n in (0, 1)] == [7, 4]


@pytest.mark.parametrize("n", [-2, 0, 1, 5])
def test_nested_loops_share_their_last_bundle_and_cost_nothing(run, n):
    text = f"""{MESH}(0,0) mov r1, 0  (1,0) loop3 3
        loopstart3
        (0,0) loop0 r0
        loopstart0
        (0,0) add r1, r1, 1
        loopend0
        loopend3{MESH_END}"""
    outcome = run("mesh4x4", text, n=n)
    assert (outcome.outputs["return"], outcome.cycles) == (3 * max(n, 0), 6 + 3 * max(n, 0))


@pytest.mark.parametrize(("n", "count"), [(3, 4), (50, 10)])
def test_break_leaves_a_loop_and_wins_over_its_end(run, n, count):
    text = f"""{MESH}(0,0) mov r1, 0  (0,1) mov r0, west  (1,0) loop0 10
        loopstart0
        (0,0) add r1, r1, 1  (0,1) break.eq west, r0, out
        loopend0
        out:{MESH_END}"""
    assert run("mesh4x4", text, n=n).outputs["return"] == count


def test_code_outside_a_loop_may_branch_back_in(run):
    text = (
        RETURNS + "loop0 3\nloopstart0\njump away\nback: nop\nloopend0\nhalt\naway: add r0, r0, 2 | jump back"
    )
    assert run("vliw4", text, n=1).outputs["return"] == 7


@pytest.mark.parametrize(("n", "result"), [(0, 4), (1, 5)])
def test_a_mesh_load_that_is_off_yields_zero_and_still_steps(run, n, result):
    text = f"{MESH}(0,0) mov r2, 0\n(0,0) ld.i32 r1, [r2], 4 if r0\n(0,0) add r1, r1, r2{MESH_END}"
    assert run("mesh4x4", text, n=n).outputs["return"] == result


def test_a_slow_mesh_result_lands_after_its_latency(run):
    text = f"""{MESH}(0,0) mul out, r0, 10
        (0,0) mul out, out, 100  (0,1) mov r0, west
        (0,1) add out, west, r0
        (0,1) add out, west, out
        (0,0) mov r1, east{MESH_END}"""
    assert run("mesh8x8", text, n=2).outputs["return"] == 2 + 20 + 200


def test_an_interlocked_core_waits_for_values_and_units(run):
    interlocked = {"core.pipeline": "interlocked"}
    waits = run("vliw4", RETURNS + "mul r0, r0, 3\nadd r0, r0, 1 | halt", interlocked, n=2)
    assert (waits.outputs["return"], waits.cycles) == (7, 4)
    assert run("vliw4", RETURNS + "div r1, r0, 1\nmul r2, r0, 3 | halt", interlocked, n=2).cycles == 9


def test_energy_counts_operations_hops_registers_and_accesses_that_happen(run):
    text = f"{MESH}(0,1) ld.i32 out, [0] if west\n(0,0) mov r1, east{MESH_END}"
    cycles, operations, hops, registers, accesses = 4 * 2, 4 * 0.5 + 0.2, 2 * 0.3, 2 * 0.3 + 0.2, 5 + 5.5
    off = cycles + operations + hops + registers + accesses
    assert [run("mesh4x4", text, n=n).energy_pj for n in (0, 1)] == pytest.approx([off, off + 5])


FAULTS = [
    ("vliw4", "mov r2, r3 ; <-", "reads `r3`, which is undefined"),
    ("vliw4", "eq p0, r3, 0 ; <-", "reads `r3`, which is undefined"),
    ("vliw4", "(p1) mov r2, 0 ; <-", "reads `p1`, which is undefined"),
    ("vliw4", "st.i32 r3, [r1] ; <-", "reads `r3`, which is undefined"),
    ("vliw4", "ld.i16 r2, [r0 + 6] ; <-", "outside every array; the nearest, `x`"),
    ("vliw4", "ld.i32 r2, [r0 + 4] ; <-", "outside every array"),
    ("vliw4", "ld.i8 r2, [r0 - 30000] ; <-", "outside every array"),
    ("vliw4", "st.i8 r0, [r1 + 30000] ; <-", "outside every array"),
    ("vliw4", "ld.i16 r2, [r0 + 1] ; <-", "not a multiple of 2"),
    ("vliw4", "st.i16 r0, [r0] ; <-", "`x` is read-only"),
    ("vliw4", "st.i8 r0, [t]\nld.i32 r2, [t] ; <-", "`t` has no value there yet"),
    ("vliw4", "mul r2, r0, 1 | jump a\na: mov r3, r2 ; <-", "2 cycles before it is ready"),
    ("vliw4", "mul r2, r0, 1\nmov r2, 0 ; <-", "would finish no sooner"),
    ("vliw4", "mul r2, r0, 1 | jump a\nnop\na: nop\nmov r3, r2 ; <-", "1 cycle before it is ready"),
    ("vliw4", "nop\nnop\nmul r2, r0, 1\nnop\nmov r2, 0 ; <-", "would finish no sooner"),
    ("vliw4", "div r2, r0, 1 | jump a\na: mul r3, r0, 1 ; <-", "no `mul` is free"),
    ("vliw4", "eq p0, r0, r0\n(p0) mov r2, 0 | (p0) mov r2, 1 ; <-", "two results reach `r2`"),
    ("vliw4", "a: jump a | beq r0, r0, a ; <-", "two ways at once"),
    ("vliw4", "nop\nloopstart1\nnop ; <-\nloopend1", "count has not been set"),
    ("vliw4", "nop ; <-", "past its last bundle"),
    ("vliw4", "a: jump a ; <-", "limit of 10,000 cycles"),
    ("vliw4", "loop0 6000\nloopstart0\nnop ; <-\nnop\nloopend0", "at least 12,000 cycles"),
    ("sc140", "doen0 #0\nloopstart0\nnop ; <-\nloopend0", "count of 0"),
    ("sc140", "move.2w (r0+2),d0:d1 ; <-", "not a multiple of 4"),
    ("sc140", "move.l r0,(r1)  move.l r1,(r1) ; <-", "meet at address"),
]


@pytest.mark.parametrize(("target", "code", "words"), FAULTS, ids=[fault[1] for fault in FAULTS])
def test_a_broken_rule_stops_the_run(run, refused, target, code, words):
    refused(lambda: run(target, ARRAYS + code, x=[1, 2, 3]), code, words)


@pytest.mark.parametrize(
    ("target", "code", "words"),
    [
        ("mesh4x4", "(0,0) st.i32 r0, [4]\n(0,1) mov out, west ; <-", "`(0,0).out`, which is undefined"),
        ("mesh4x4", "(0,1) mov out, r0 ; <-", "`(0,1).r0`, which is undefined"),
        ("mesh4x4", "(1,0) ld.i32 out, [0] ; <-", "a bank that holds nothing"),
        ("mesh8x8", "(0,0) mul out, r0, 2\n(0,0) mov out, 1 ; <-", "two results reach `(0,0).out`"),
        ("mesh4x4", "(0,0) halt ; <-", "before its result is in place"),
    ],
)
def test_a_broken_mesh_rule_stops_the_run(run, refused, target, code, words):
    refused(lambda: run(target, MESH + code, n=1), code, words)


def test_the_result_must_be_finished_at_the_halt(run):
    with pytest.raises(Diagnostic, match="before its result is in place"):
        run("vliw4", RETURNS + "mul r0, r0, 2\nhalt", n=1)


def test_arrays_that_overflow_a_bank_are_refused(run):
    with pytest.raises(Diagnostic, match="`y` does not fit: bank 0 needs 65,544 bytes of 65,536"):
        run("mesh4x4", ".kernel k(n: i32, out y: i32[n])\n(0,0) halt", n=16384)


def test_a_c_convention_passes_on_the_stack_and_preserves_registers(run):
    convention = {"convention.stack": "r29", "convention.preserved": ["r16-r17"]}
    text = ".kernel k(n: i32) -> i32\n.argument [r29+4] = n\n.result r0\n"
    text += "ld.i32 r0, [r29 + 4]\nst.i32 r16, [r29 - 4]\n"
    assert run("vliw4", text + "halt", convention, n=9).outputs == {"return": 9}
    with pytest.raises(Diagnostic, match="must leave `r16` as it found it"):
        run("vliw4", text + "mov r16, 0 | halt", convention, n=9)


def test_runs_of_one_translation_share_no_state(parse):
    simulator = Simulator(parse("vliw4", RETURNS + "beq r0, 0, a\nmov r1, 5\na: mov r0, r1 | halt"))
    assert simulator.run({"n": 1}).outputs == {"return": 5}
    with pytest.raises(Diagnostic, match="undefined"):
        simulator.run({"n": 0})


OPENEDGE_DOT = """\
.kernel dot(n: i32, x: i32[n], y: i32[n]) -> i32
.argument [300] = n
.argument RP column 0 = &x
.argument RP column 1 = &y
.argument RP column 2 = 300
.argument WP column 0 = 400
.result [400]
    (2,2) LWD ROUT
    (0,1) LWD ROUT  (1,0) LWD ROUT  (2,2) SSUB ROUT, ROUT, 2
again:
    { (0,0) SMUL ROUT, RCB, RCR  (0,1) LWD ROUT  (1,0) LWD ROUT
      (2,2) SSUB ROUT, ROUT, 1  (2,3) BNE RCL, ZERO, again  (3,0) SADD R0, R0, RCB }
    (0,0) SMUL ROUT, RCB, RCR  (3,0) SADD R0, R0, RCB
    (3,0) SADD R0, R0, RCB
    (3,0) SWD R0  (3,3) EXIT
"""


def test_openedge_takes_the_cycles_of_its_rtl(run):
    outcome = run("openedge", OPENEDGE_DOT, n=4, x=[1, 2, 3, 4], y=[10, -20, 30, 40])
    assert (outcome.outputs, outcome.cycles) == ({"return": 220}, 21)


def test_a_column_takes_turns_from_the_top(run, refused):
    head = ".kernel k(x: i8[2], out y: i16[2])\n.array y at 64\n"
    head += ".argument RP column 1 = &x\n.argument WP column 1 = &y\n"
    text = head + "(3,1) LWD R0  (2,1) LWD R0\n(2,1) SWD R0  (3,1) LWI R1, y\n(3,1) SWD R1  (0,0) EXIT"
    outcome = run("openedge", text, x=[-5, 6])
    assert (outcome.outputs, outcome.cycles) == ({"y": [-5, -5]}, 9)
    across = head + "NOP\n(2,1) SWD R0  (3,2) LWI R1, y ; <-\n(0,0) EXIT"
    refused(lambda: run("openedge", across, x=[0, 0]), across, "meet at address 64")


def test_flags_pick_by_a_neighbours_output(run):
    text = MESH.replace("ld.i32 r0, [0]", "LWI R0, ZERO")
    text += "(0,1) BSFA ROUT, 7, ZERO, RCL\n(0,1) SWI ROUT, 4  (0,0) EXIT"
    assert [run("openedge", text, n=n).outputs["return"] for n in (-1, 0)] == [7, 0]


CORES = """\
.kernel k(stride: i32, x: i32[256], out y: i32[8])
.cores 8
.argument r0 = stride
.argument r1 = &x
.argument r2 = &y
core r3
mul r4, r3, r0 | shl r5, r3, 2
nop
nop
"""


@pytest.mark.parametrize(("stride", "stalls"), [(4, 0), (64, 3), (128, 7), (0, 7)])
def test_cores_that_meet_at_a_bank_stall(run, stride, stalls):
    outcome = run("dynamiq8", CORES + "ld.i32 r6, [r1 + r4]\nhalt", stride=stride, x=[0] * 256)
    assert outcome.cycles == 6 + stalls


def test_a_barrier_orders_what_would_be_a_race(run, refused):
    swap = (
        CORES
        + "st.i32 r3, [r2 + r5] | xor r6, r5, 28\n{}\n"
        + "ld.i32 r7, [r2 + r6] ; <-\n{}\nnop\nst.i32 r7, [r2 + r5] ; <-\nhalt"
    )
    data = {"stride": 0, "x": [0] * 256}
    assert run("dynamiq8", swap.format("barrier", "barrier"), **data).outputs == {
        "y": [7, 6, 5, 4, 3, 2, 1, 0]
    }
    refused(
        lambda: run("dynamiq8", swap.format("nop", "barrier"), **data), swap, "core 7 stored byte 28 of `y`"
    )
    refused(lambda: run("dynamiq8", swap.format("barrier", "nop"), **data), swap, "another core loaded")


def test_a_barrier_that_a_core_never_reaches_is_an_error(run, refused):
    text = CORES + "beq r3, 5, end\nbarrier ; <-\nend: halt"
    refused(lambda: run("dynamiq8", text, stride=0, x=[0] * 256), text, "for a core that has halted")
