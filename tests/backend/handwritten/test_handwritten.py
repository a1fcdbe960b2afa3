"""Hand-written loops, pipelined and then simulated beside their originals."""

import random

import pytest

from asm.parser import parse_program
from asm.printer import format_program
from asm.simulator import Simulator
from backend.handwritten.rewrite import pipeline_program
from backend.options import Options
from lang.diagnostics import Diagnostic, Source

HEAD = """.target sc140
.kernel k(n: i32, inout a: i32[2 * n + 32], inout b: i32[2 * n + 32], out r: i32[8])
.argument d0 = n
.argument r0 = &a + 32
.argument r1 = &b + 32
.argument r2 = &a + 36
.argument r3 = &r
"""


def parsed(text):
    return parse_program(Source("loop.s", text))


def looped(body, directives="", before="", after=""):
    loop = f"skipls done\nloopstart0\n{body}\nloopend0\ndone:"
    return f"{HEAD}{directives}\ndoen0 d0\n{before}\n{loop}\n{after}\nstop\n"


def pipelined(text, sizes=(0, 1, 2, 3, 4, 5, 6, 9, 14), **options):
    program = parsed(text)
    generated = pipeline_program(program, Options(**options))
    before, after = Simulator(program), Simulator(parsed(format_program(generated.program)))
    for n in sizes:
        rng = random.Random(n)
        inputs = {"n": n, "r": [0] * 8, **{x: rng.choices(range(-9999, 9999), k=2 * n + 32) for x in "ab"}}
        assert after.run(inputs).outputs == before.run(inputs).outputs, f"n = {n}\n{text}"
    return generated


def random_loop(rng):
    def d():
        return f"d{rng.randrange(6)}"

    steps = {"r0": 0, "r1": 0, "r2": 0}

    def address():
        pointer = rng.choice(list(steps))
        if steps[pointer] < 2 and rng.random() < 0.5:
            steps[pointer] += 1
            return f"({pointer})+"
        return f"({pointer}+{4 * rng.randint(-4, 4)})"

    forms = [
        lambda: f"move.l {address()},{d()}",
        lambda: f"move.l {address()},{d()}",
        lambda: f"move.l {d()},{address()}",
        lambda: f"move.w {d()},({rng.choice(list(steps))}+2)",
        lambda: f"{rng.choice(['add', 'sub', 'eor', 'impy', 'imac', 'mac'])} {d()},{d()},{d()}",
        lambda: f"{rng.choice(['add', 'mpy', 'imac'])} {d()},{d()},{d()}",
        lambda: f"tfr {d()},{d()}",
        lambda: f"cmpgt {d()},{d()}",
        lambda: f"{rng.choice(['tfrt', 'tfrf'])} {d()},{d()}",
        lambda: f"ift add {d()},{d()},{d()}",
        lambda: f"[ add {d()},{d()},d1\n move.l {address()},d2 ]",
        lambda: "move.2l (r3),d4:d5",
    ]
    body = "\n".join(rng.choice(forms)() for _ in range(rng.randint(1, 12)))
    first = "\n".join(
        [*(f"tfr #{rng.randrange(99)},d{k}" for k in range(rng.randrange(2), 6)), "cmpgt d1,d2"]
    )
    kept = "\n".join(f"move.l d{k},(r3)+" for k in range(6) if rng.random() < 0.4)
    ends = rng.choice(["", "move.l d1,(r1)", "tfr T,d7\nmove.l d7,(r3)"])
    directives = rng.choice(["", ".independent r0, r1, r3\n.independent r2, r1, r3"])
    return looped(body, directives, first, f"{kept}\n{ends}")


@pytest.mark.parametrize("seed", range(25))
def test_random_loops_keep_their_meaning(seed):
    rng = random.Random(seed)
    options = {"split": rng.random() < 0.7, "expand": rng.random() < 0.5}
    generated = pipelined(random_loop(rng), scheduler=rng.choice(["auto", "ims", "sms", "slack"]), **options)
    assert len(generated.loops) == 1


SCALE = "move.l {},d1\nadd d1,d1,d2\nadd #1,d2,d3\nadd d3,d3,d4\nmove.l d4,{}"


@pytest.mark.parametrize(
    ("load", "store", "directives", "rec_mii", "proven"),
    [
        ("(r0)+", "(r1)+", "", 5, False),
        ("(r0)+", "(r1)+", ".independent r0, r1", 1, True),
        ("(r0)+", "(r1)+", ".independent r0, r2", 5, False),
        ("(r0)+", "(r0)", "", 5, True),
        ("(r0)+", "(r0+4)", "", 3, True),
        ("(r0)+", "(r0+-4)", "", 1, True),
        ("(r0)-", "(r0)", "", 5, True),
        ("(r0)-", "(r0+4)", "", 1, True),
        ("(r0)", "(r0)", "", 5, True),
        ("(r0)", "(r0+4)", "", 1, True),
    ],
)
def test_memory_dependences(load, store, directives, rec_mii, proven):
    text = looped(SCALE.format(load, store), directives)
    (loop,) = pipelined(text, sizes=range(8)).loops
    memory = [edge for edge in loop.graph.edges if edge.kind.value == "memory" and edge.source != edge.sink]
    assert all(edge.proven for edge in memory) == proven
    assert loop.bounds.rec_mii == rec_mii if rec_mii > 1 else not any(edge.distance for edge in memory)


def test_without_splitting_every_value_keeps_its_register():
    text = looped(SCALE.format("(r0)+", "(r1)+"), ".independent r0, r1")
    (loop,) = pipelined(text, split=False).loops
    assert loop.ii == 1
    assert sorted(slot.text for slot in loop.slots) == sorted(SCALE.format("(r0)+", "(r1)+").split("\n"))


def test_the_inner_loop_of_a_nest_keeps_its_level():
    body = SCALE.format("(r0)+", "(r1)+")
    nest = f"doen0 #2\nloopstart0\ndoen1 d0\nloopstart1\n{body}\nloopend1\nloopend0\nmove.l d0,(r3)\nstop"
    (loop,) = pipelined(f"{HEAD}.independent r0, r1\n{nest}", sizes=range(1, 9)).loops
    assert loop.ii == 1


def test_a_loop_that_cannot_be_pipelined_is_left_with_a_note():
    second = "doen0 #9\nloopstart0\nmove.l (r0)+,d1\ntsteq d1\nnop\nift break out\nloopend0\nout:"
    generated = pipelined(looped(SCALE.format("(r0)+", "(r1)+"), after=second))
    assert len(generated.loops) == 1
    assert "holds `break`" in generated.notes[0]


def test_pipelined_code_can_be_pipelined_again():
    once = pipelined(looped(SCALE.format("(r0)+", "(r1)+"), ".independent r0, r1"))
    assert pipelined(format_program(once.program)).loops


def test_results_under_way_land_before_the_prolog():
    text = HEAD + "doen0 #9\nmove.l #8,n0\nloopstart0\nmove.l (r1),d1\nmove.l d1,(r0)+n0\nloopend0\nstop"
    assert pipelined(text, sizes=[0]).loops


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("stop", "no loop to pipeline"),
        ("doen0 d0\nbra in\nin:\nloopstart0\nclr d1\nloopend0\nstop", "trip count"),
        ("doen0 d0\nloopstart0\n[ tfr d1,d2\ntfr d2,d1 ]\nloopend0\nstop", "only if issued together"),
        ("doen0 d0\nloopstart0\nbt on\nclr d1\non: clr d2\nloopend0\nstop", "branched into"),
    ],
)
def test_refusals(code, message):
    with pytest.raises(Diagnostic, match=message):
        pipeline_program(parsed(HEAD + code), Options())
