"""Random C functions against `gcc -fwrapv`: interpreted, imported as source, and sometimes compiled."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from random import Random

from attrs import frozen

from backend.options import Options
from fuzz.c_expressions import LENGTH
from fuzz.c_functions import MOST_COUNT, Function, random_function
from fuzz.verdicts import Kind, Verdict, run_guarded
from isa.load import load_machine
from kc.analysis.host_build import HostBuild
from kc.build import build
from lang import inputs, typed
from lang.c.to_source import kernel_source
from lang.c.to_typed import typed_kernel
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.interpreter import interpret
from lang.limits import deep_recursion
from lang.outputs import difference
from lang.random_inputs import seeded_case
from lang.signature import Signature, Values
from lang.sizes import formula_name
from lang.translation import CChoices, Unit

COMPILER = "gcc"
TARGETS = ("vliw4", "sc140", "hexagon")
EXTENTS = (("s.data", str(LENGTH)),)
_COMPILED_EVERY = 20  # seeds; the back ends have a fuzzer of their own, and take far longer
_RUNS = 5  # of each function


@frozen
class Case:
    seed: int
    function: Function
    target: str | None


def random_case(seed: int, targets: Sequence[str] = TARGETS, small: bool = False) -> Case:
    random = Random(f"c {seed}")
    target = random.choice(targets) if seed % _COMPILED_EVERY == _COMPILED_EVERY - 1 else None
    return Case(seed, random_function(random, floats=target is None, small=small or bool(target)), target)


def judge(case: Case) -> Verdict:
    """Return how a case ended. Every function is one that kc should take."""
    with deep_recursion():
        return run_guarded(lambda: _judge(case))


def _judge(case: Case) -> Verdict:
    text = case.function.text
    choices = CChoices(extents=EXTENTS)
    try:
        host = HostBuild(Unit("fuzzed.c", text.encode(), kernel="f", c=choices), COMPILER)
        kernel = typed_kernel(host.recovered)
        imported = check(Source("imported.k", kernel_source(host.recovered)[1]))
        runs = [(given, interpret(kernel, given)) for given in _inputs(case.seed, kernel.signature)]
    except Diagnostic as problem:
        return Verdict.of(Kind.LOST, problem)
    try:
        with host:
            for given, outputs in runs:
                host.check(inputs.Case(given), outputs)
                _check_import(kernel.signature, imported, given, outputs)
    except Diagnostic as problem:
        return Verdict.of(Kind.WRONG, problem)
    return _judge_compiled(kernel, case.target, runs) if case.target else Verdict(Kind.PASSED)


def _inputs(seed: int, signature: Signature) -> Iterator[Values]:
    random = Random(f"c data {seed}")
    for run in range(_RUNS):
        counts = {name: str(random.randint(0, 1 if run == 0 else MOST_COUNT)) for name in "nm"}
        given = seeded_case(signature, counts, seed + run).inputs
        for parameter in signature.parameters:
            own, value = parameter.written_as, given[parameter.name]
            if (
                parameter.name not in counts
                and not parameter.name.endswith("?")
                and parameter.default is None
            ):
                ends = (max(own.min, -9), 9) if run % 2 else (own.min, own.max)
                numbers = [
                    parameter.held(random.randint(*ends)) for _ in (value if isinstance(value, list) else "1")
                ]
                given[parameter.name] = numbers if isinstance(value, list) else numbers[0]
        yield given


def _check_import(signature: Signature, imported: typed.Kernel, given: Values, wanted: Values) -> None:
    renamed = {formula_name(name.replace("?", "_is_null")): value for name, value in given.items()}
    outputs = interpret(imported, renamed)
    theirs = {name: outputs[name if name in outputs else formula_name(name)] for name in wanted}
    if wrong := difference(signature, given, theirs, wanted):
        raise Diagnostic(f"the imported source differs: {wrong}")


def _judge_compiled(kernel: typed.Kernel, target: str, runs: list[tuple[Values, Values]]) -> Verdict:
    try:
        built = build(kernel, load_machine(target), Options(effort="low"))
    except Diagnostic as problem:
        return Verdict.of(Kind.REFUSED, problem)
    try:
        for given, _ in runs:
            built.run_checked(given)
    except Diagnostic as problem:
        return Verdict.of(Kind.WRONG, problem)
    return Verdict(Kind.PASSED)
