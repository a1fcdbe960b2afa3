"""Random loops that can run in lanes, on machines that have them, at every alignment and with every tail.

The tuner would pick few of the plans in lanes, so here it is made to take one at random. The simulator faults
on any access that breaks the rules at an array's ends. On Hexagon, some cases also run under qemu.
"""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path
from random import Random
from unittest import mock

from backend.options import Options
from backend.tune.scoring import Candidate
from backend.tune.search import PlanSearch
from bench import qemu
from fuzz.differential import Case, inputs_of
from fuzz.machines import Variant, machine_of
from fuzz.tree import Block, Phrase, phrase
from fuzz.verdicts import Kind, Verdict, run_guarded
from kc.build import Build, build
from kc.export.c_source import c_files
from kc.export.gnu import gnu_assembly
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.interpreter import interpret
from lang.outputs import difference
from lang.signature import Values

TARGETS = ("hexagon", "hexagon_hvx", "hexagon_hvx", "cambricon")
SHARE_UNDER_QEMU = 0.25

_ELEMENTS = ("i8", "u8", "i16", "i16", "u16", "i32")
_CONSTANTS = (1, 2, 3, 7, 77, 128, 255, -1, -5, -128, 1000, 32767, -32768, 65536, 0x12345678)
_BINARY = (
    *("({} + {})", "({} + {})", "({} - {})", "({} * {})", "({} * {})", "({} & {})", "({} | {})", "({} ^ {})"),
    *("min({}, {})", "max({}, {})", "abs({} - {})", "sadd({}, {})", "ssub({}, {})", "qmul({}, {})"),
    *(
        "qmul31({}, {})",
        "({} >> ({} & 31))",
        "({} << ({} & 7))",
        "({} > {})",
        "({} == {})",
        "({} <= {})",
        "ult({}, {})",
    ),
)
_UNARY = (
    *("({} >> 1)", "({} >> 7)", "({} >> 15)", "({} >>> 9)", "({} << 3)", "({} / 3)", "({} % 10)", "({} / 8)"),
    *("sat8({})", "sat16({})", "i8({})", "u8({})", "i16({})", "u16({})", "clamp({}, 0, 255)", "qround({})"),
    *("-{}", "~{}", "abs({})", "rotl({}, 5)"),
)
_SUMS = (
    "s + {}",
    "s + {}",
    "s + {}",
    "s - {}",
    "max(s, {})",
    "min(s, {})",
    "s ^ {}",
    "sadd(s, abs(i16({})))",
)
_ROW = 6  # elements that an array has for each iteration, so that any stride fits
_MARGIN = 40


class _Generator:
    """Writes one kernel. Its loop has the index `i`, and an inner loop, if there is one, has `k`."""

    def __init__(self, random: Random) -> None:
        self._random = random
        self._count = random.choice(["n", "n", "n", str(random.choice([5, 8, 16, 37, 64, 100, 128, 200]))])
        self._terms = random.choice([3, 4, 8, 9, 12])
        favourite = random.choice(_ELEMENTS)
        self._elements = {name: random.choice([favourite, favourite, *_ELEMENTS[:3]]) for name in "abwyz"}
        self._stride = random.choice([1, 1, 1, 1, 2, 2, 3, 4])
        self._in_sum = False

    def kernel(self) -> Block:
        random, elements = self._random, self._elements
        size = f"{_ROW} * {self._count} + {_MARGIN}"
        rows = "200" if self._count == "n" else self._count
        parameters = [
            *("n: i32", "m: i32", "t: i32", f"a: {elements['a']}[{size}]", f"b: {elements['b']}[{size}]"),
            *(f"w: {elements['w']}[{rows}][{self._terms}]", f"inout y: {elements['y']}[{size}]"),
            f"inout z: {elements['z']}[{self._count}]",
        ]
        statements = [line for _ in range(random.choice([1, 1, 2])) for line in self._statement()]
        loop = phrase(f"for i in 0..{self._count} {{}}", Block(tuple(statements)))
        if random.random() < 0.2:
            loop = phrase("for r in 0..m {}", Block((loop,)))
        body = Block((phrase("var s = t & 0xFFFF"), loop, phrase("return s")))
        return Block((phrase(f"kernel fuzzed({', '.join(parameters)}) -> i32 {{}}", body),), braces=False)

    def _statement(self) -> list[Phrase]:
        random = self._random
        match random.choice(["store", "store", "update", "sum", "dot", "inner", "inner", "condition"]):
            case "store":
                start = random.choice([0, 0, 0, 1, 3, 8])
                return [
                    phrase(f"y[{self._stride} * i + {start + way}] = {{}}", self._value(2))
                    for way in range(self._stride)
                ]
            case "update":
                return [phrase("z[i] = {}", phrase(random.choice(_BINARY), "z[i]", self._value(1)))]
            case "sum":
                return [phrase(f"s = {random.choice(_SUMS)}", self._value(2))]
            case "dot":
                return [phrase("s += {}", self._product())]
            case "inner":
                return [phrase("if 1 {}", self._inner_sum())]
        otherwise = Block((phrase("s += {}", self._value(1)),))
        return [
            phrase(
                "if {} > {} {} else {}",
                self._value(1),
                self._value(0),
                Block((phrase("z[i] = {}", self._value(1)),)),
                otherwise,
            )
        ]

    def _inner_sum(self) -> Block:
        first = phrase("var v = {}", self._random.choice([phrase("0"), self._value(0)]))
        self._in_sum = True
        step = phrase("v += {}", self._product())
        if self._random.random() < 0.2:
            step = phrase("if k < m {}", Block((step,)))
        self._in_sum = False
        loop = phrase(f"for k in 0..{self._terms} {{}}", Block((step,)))
        return Block((first, loop, phrase("z[i] = {}", phrase(self._random.choice(_UNARY), "v"))))

    def _product(self) -> Phrase:
        form = self._random.choice(["{} * {}", "{} * {}", "{} * {}", "abs({} - {})", "({} + 128) * {}"])
        return phrase(form, self._element(), self._element())

    def _value(self, depth: int) -> Phrase:
        random = self._random
        if depth == 0 or random.random() < 0.15:
            return random.choice(
                [
                    self._element(),
                    self._element(),
                    phrase(random.choice(["t", "i", str(random.choice(_CONSTANTS))])),
                ]
            )
        if random.random() < 0.1:
            return phrase("({} ? {} : {})", *(self._value(depth - 1) for _ in range(3)))
        if random.random() < 0.35:
            return phrase(random.choice(_UNARY), self._value(depth - 1))
        return phrase(random.choice(_BINARY), self._value(depth - 1), self._value(depth - 1))

    def _element(self) -> Phrase:
        random = self._random
        array, offset = random.choice("ab"), random.choice([0, 0, 0, 1, 2, 5, 16])
        places = [f"{array}[i]", f"{array}[i + {offset}]", f"{array}[{self._stride} * i + {offset}]"]
        places += [random.choice([f"{array}[{self._count} - i]", f"{array}[i + m]", f"{array}[{offset}]"])]
        if self._in_sum:
            places = [f"{array}[i + k]", f"{array}[k]", f"{array}[k]", "w[i][k]", places[0]]
        return phrase(random.choice(places))


def random_case(seed: int, targets: Sequence[str], _small: bool = False) -> Case:
    """Return the case of a seed, for those of these targets that have lanes."""
    random = Random(f"lanes {seed}")
    target = random.choice([each for each in TARGETS if each in targets] or targets)
    options = Options(
        effort="low" if random.random() < 0.8 else "normal", align=random.choice([None, None, 1, 4, 8, 32])
    )
    return Case(seed, _Generator(random).kernel(), Variant(target), options)


def judge(case: Case) -> Verdict:
    """Compile and run a case, and return how it ended. One that never goes into lanes counts as refused."""
    return run_guarded(lambda: _judge(case))


def _judge(case: Case) -> Verdict:
    random, choose = Random(f"plans {case.seed}"), PlanSearch.choose

    def choose_lanes(search: PlanSearch, room: float) -> Candidate:
        in_lanes = [candidate for candidate in search.likely_costs if candidate.plan.lanes]
        return random.choice(in_lanes) if in_lanes else choose(search, room)

    try:
        kernel = check(Source("fuzzed.k", str(case.kernel)))
    except Diagnostic as problem:
        return Verdict.of(Kind.INVALID, problem)
    with mock.patch.object(PlanSearch, "choose", choose_lanes):
        built = build(kernel, machine_of(case.variant), case.options)
    counts = (
        0,
        1,
        random.randint(2, 9),
        random.randint(10, 63),
        64,
        random.randint(65, 127),
        128,
        random.randint(129, 200),
    )
    cases = list(
        inputs_of(case.seed, kernel.signature, counts if "in 0..n" in str(case.kernel) else (1, 2, 3))
    )
    for inputs in cases:
        try:
            outputs = built.simulator.run(inputs).outputs
        except Diagnostic as problem:
            return Verdict.of(Kind.STOPPED, problem)
        if wrong := difference(kernel.signature, inputs, outputs, interpret(kernel, inputs)):
            return Verdict(Kind.WRONG, f"with n = {inputs['n']}, {wrong}")
    if not any("is vectorised" in note for note in built.compilation.generated.notes):
        return Verdict(Kind.REFUSED, cause="it did not go into lanes")
    if (
        case.variant.base.startswith("hexagon")
        and random.random() < SHARE_UNDER_QEMU
        and not qemu.missing_tools()
    ):
        return judge_under_qemu(built, cases)
    return Verdict(Kind.PASSED)


def judge_under_qemu(built: Build, cases: Sequence[Values]) -> Verdict:
    """Link the exported function, and run it on arrays that have only the alignment that it was promised."""
    signature = built.program.signature
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name, text in {**c_files(built.kernel), "kernel.s": gnu_assembly(built.program)}.items():
            (folder / name).write_text(text)
        try:
            program = qemu.link(qemu.object_file(folder / "kernel.s"), qemu.caller(folder, signature, cases))
            for inputs, outputs in zip(cases, qemu.outputs(program, signature, cases), strict=True):
                if wrong := difference(signature, inputs, outputs, interpret(built.kernel, inputs)):
                    return Verdict(Kind.WRONG, f"under qemu, with n = {inputs.get('n')}, {wrong}")
        except qemu.ToolFailed as problem:
            return Verdict(Kind.STOPPED, str(problem), "a tool failed")
    return Verdict(Kind.PASSED)
