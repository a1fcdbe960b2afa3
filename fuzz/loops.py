"""Random hand-written loops for `kc pipeline`, which must keep their results and make them no slower."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from functools import lru_cache
from io import StringIO
from pathlib import Path
from random import Random
from string import Template

from attrs import evolve, frozen

from asm.parser import parse_program
from asm.simulator import Simulator
from backend.handwritten.hazards import insert_nops
from fuzz.differential import SEEDS_PER_MACHINE, Case, inputs_of, random_options
from fuzz.machines import Variant, machine_of, timing_choices, valid_variant
from fuzz.tree import Block, Phrase, phrase
from fuzz.verdicts import Kind, Verdict, run_guarded
from kc.cli import execute
from kc.flags import format_flags
from lang.diagnostics import Diagnostic, Source
from lang.files import read_source
from lang.outputs import difference

LONG_RUN = 200  # iterations, over which a prolog must have paid for itself
_SIGNATURE = ".kernel fuzzed(n: i32, inout a: i32[2 * n + 32], inout b: i32[2 * n + 32], out kept: i32[8])"
_MOST_STEPS = 2  # of a pointer in one iteration, so that it stays inside its array


@frozen
class Dialect:
    """A target's assembly, as templates.

    `$d`, `$a` and `$b` are data registers, `$p` is a pointer, `$g` a predicate, `$k` a small constant and
    `$offset` a few words either way. The count arrives in `count`, and the last pointer is to `kept`.
    """

    count: str
    data: str
    pointers: str
    constant: str
    compare: str
    keep: str
    loop: str
    halt: str
    stepping: tuple[str, ...]  # accesses that advance their pointer by a word
    others: tuple[str, ...]


DIALECTS = {
    "vliw4": Dialect(
        count="r0",
        data="r8 r9 r10 r11 r12 r13",
        pointers="r1 r2 r3 r4",
        constant="mov $d, $k",
        compare="gt $g, $a, $b",
        keep="st.i32 $d, [r4], 4",
        loop="loop0 r0\nloopstart0\n{}\nloopend0",
        halt="halt",
        stepping=("ld.i32 $d, [$p], 4", "st.i32 $a, [$p], 4", "ld.i16 $d, [$p], 4", "add $p, $p, 4"),
        others=(
            *("ld.i32 $d, [$p + $offset]", "st.i32 $a, [$p + $offset]", "st.i8 $a, [$p + 1]"),
            *("(!$g) ld.i16 $d, [$p - 2]", "($g) ld.i8 $d, [$p - 2]", "($g) st.i32 $a, [$p + $offset]"),
            *("add $d, $a, $b", "xor $d, $a, $k", "mul $d, $a, $b", "mac $d, $d, $a, $b", "mov $d, $a"),
            *("($g) add $d, $a, $b", "(!$g) mov $d, $a", "sel $d, $g, $a, $b", "div $d, $a, $b"),
            "{ add r8, $a, $b | ld.i32 r9, [$p + $offset] }",
        ),
    ),
    "sc140": Dialect(
        count="d0",
        data="d1 d2 d3 d4 d5 d6",
        pointers="r0 r1 r2 r3",
        constant="tfr #$k,$d",
        compare="cmpgt $a,$b",
        keep="move.l $d,(r3)+",
        loop="doen0 d0\nskipls done\nloopstart0\n{}\nloopend0\ndone:",
        halt="stop",
        stepping=("move.l ($p)+,$d", "move.l $a,($p)+"),
        others=(
            *("move.l ($p+$offset),$d", "move.l $a,($p+$offset)", "move.w $a,($p+2)", "move.2l (r3),d4:d5"),
            *("add $a,$b,$d", "eor $a,$b,$d", "impy $a,$b,$d", "imac $a,$b,$d", "mac $a,$b,$d", "tfr $a,$d"),
            *("tfrt $a,$d", "tfrf $a,$d", "ift add $a,$b,$d", "[ add $a,$b,d1\n move.l ($p+$offset),d2 ]"),
        ),
    ),
    "hexagon": Dialect(
        count="r0",
        data="r6 r7 r8 r9 r10 r11",
        pointers="r1 r2 r3 r4",
        constant="$d = #$k",
        compare="$g = cmp.gt($a,$b)",
        keep="memw(r4++#4) = $d",
        loop="p3 = cmp.gt(r0,#0)\nif (!p3) jump done\n"
        "loop0(top,r0)\ntop:\n{}\n{{ r12 = r6 }}:endloop0\ndone:",
        halt="jumpr r31",
        stepping=("$d = memw($p++#4)", "memw($p++#4) = $a", "$p = add($p,#4)"),
        others=(
            *("$d = memw($p+#$offset)", "memw($p+#$offset) = $a", "memh($p+#2) = $a", "$d = memh($p+#2)"),
            *("$d = add($a,$b)", "$d = xor($a,$b)", "$d = mpyi($a,$b)", "$d += mpyi($a,$b)", "$d = $a"),
            *("if ($g) $d = add($a,$b)", "$d = mux($g,$a,$b)", "if (!$g) memw($p+#4) = $a"),
        ),
    ),
}


def random_case(seed: int, targets: Sequence[str], small: bool = False) -> Case:
    """Return the loop of a seed, on a variant of one of the targets that have a dialect."""
    variant = _variant(seed // SEEDS_PER_MACHINE, tuple(name for name in targets if name in DIALECTS))
    random = Random(f"loop {seed}")
    program = _random_program(random, DIALECTS[variant.base], random.randint(1, 5 if small else 12))
    options = random_options(random, machine_of(variant))
    options = evolve(options, placer="auto", objective="time", optimize="speed", unroll=None)
    return Case(seed, program, variant, options)


@lru_cache(maxsize=4)
def _variant(seed: int, targets: tuple[str, ...]) -> Variant:
    random = Random(f"machine {seed}")
    base = random.choice(targets)
    choices = timing_choices(random, base) | {"core.pipeline": "interlocked"}
    del choices["loops.depth"]
    return valid_variant(random, base, [{k: v} for k, v in choices.items() if random.random() < 0.2])


def _random_program(random: Random, dialect: Dialect, length: int) -> Block:
    data = dialect.data.split()
    *pointers, kept = dialect.pointers.split()

    def line(template: str, **fixed: str) -> Phrase:
        values: dict[str, object] = {name: random.choice(data) for name in "dab"}
        values |= {"p": random.choice(pointers), "g": random.choice(["p0", "p1"])}
        values |= {"k": random.randint(-9, 99), "offset": 4 * random.randint(-4, 4)}
        return Phrase(Template(template).substitute(values | fixed).replace("{", "{{").replace("}", "}}"))

    places = {dialect.count: "n", kept: "&kept"}
    places |= dict(zip(pointers, ["&a + 32", "&b + 32", "&a + 36"], strict=True))
    head = [_SIGNATURE, *(f".argument {register} = {value}" for register, value in places.items())]
    if random.random() < 0.5:
        head += [f".independent {pointer}, {pointers[1]}, {kept}" for pointer in pointers[::2]]
    lines = [Phrase("\n".join(head)), *(line(dialect.constant, d=register) for register in data)]
    lines += [line(dialect.compare, g=predicate) for predicate in ("p0", "p1")]
    body = []
    steps = pointers * _MOST_STEPS
    for _ in range(length):
        if steps and random.random() < 0.3:
            body.append(line(random.choice(dialect.stepping), p=steps.pop(random.randrange(len(steps)))))
        else:
            body.append(line(random.choice([*dialect.others, dialect.compare])))
    lines.append(phrase(dialect.loop, Block(tuple(body), braces=False)))
    lines += [line(dialect.keep, d=register) for register in data if random.random() < 0.4]
    return Block((*lines, Phrase(dialect.halt)), braces=False)


def judge(case: Case) -> Verdict:
    """Pipeline a case, run it beside the original, and return how it ended."""
    return run_guarded(lambda: _judge(case))


def _judge(case: Case) -> Verdict:
    machine = machine_of(case.variant)
    try:
        original = Simulator(insert_nops(parse_program(Source("loop.s", f"{case.kernel}\n"), machine)))
        signature = original.program.signature
        cases = [*inputs_of(case.seed, signature), *inputs_of(case.seed, signature, [LONG_RUN])]
        runs = [(inputs, original.run(inputs)) for inputs in cases]
    except Diagnostic as problem:
        return Verdict.of(Kind.INVALID, problem)
    with (
        tempfile.TemporaryDirectory(prefix="kc-fuzz-") as folder,
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        source, output = Path(folder, "loop.s"), Path(folder, "pipelined.s")
        source.write_text(f"{case.kernel}\n")
        words = ["pipeline", str(source), "--target", machine.reference, "-o", str(output)]
        try:
            execute([*words, *format_flags(case.options)])
        except Diagnostic as problem:
            return Verdict.of(Kind.WRONG if "disagrees" in problem.message else Kind.REFUSED, problem)
        text = read_source(output)
    try:
        pipelined = Simulator(parse_program(text, machine))
        for inputs, before in runs:
            after = pipelined.run(inputs)
            if wrong := difference(signature, inputs, after.outputs, before.outputs):
                return Verdict(Kind.WRONG, f"with n = {inputs['n']}, {wrong}")
            if inputs["n"] == LONG_RUN and after.cycles > before.cycles:
                return Verdict(Kind.SLOWER, f"{before.cycles} cycles before, and {after.cycles} after")
    except Diagnostic as problem:
        return Verdict.of(Kind.STOPPED, problem)
    return Verdict(Kind.PASSED)
