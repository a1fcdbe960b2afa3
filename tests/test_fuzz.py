"""A seeded minute of the fuzzers, and proof that they can find and shrink a fault."""

import pytest

from asm.printer import format_program
from backend.options import Options
from fuzz import differential, readers
from fuzz.verdicts import Kind
from isa.load import builtin_names


@pytest.mark.parametrize("first", range(0, 96, differential.SEEDS_PER_MACHINE))
def test_random_kernels_on_random_machines(first):
    for seed in range(first, first + differential.SEEDS_PER_MACHINE):
        verdict = differential.judge(differential.random_case(seed, builtin_names()))
        assert verdict.kind in (Kind.PASSED, Kind.REFUSED), f"seed {seed}: {verdict}"


@pytest.mark.parametrize("reader", readers.READERS)
def test_damaged_files_get_diagnostics(reader):
    verdicts = {seed: readers.judge(readers.random_case(seed, (reader,))) for seed in range(30)}
    assert {seed: verdict for seed, verdict in verdicts.items() if verdict.failed} == {}
    assert any(verdict.kind is Kind.INVALID for verdict in verdicts.values())


def test_a_planted_fault_is_found_and_shrunk(monkeypatch):
    monkeypatch.setattr(
        "kc.build.format_program", lambda program: format_program(program).replace("xor ", "or ")
    )
    plain = differential.Variant("vliw4"), Options(unroll=1, effort="low")
    cases = (
        differential.Case(seed, differential.random_case(seed, ["vliw4"]).kernel, *plain)
        for seed in range(40)
    )
    case, verdict = next((c, v) for c in cases if (v := differential.judge(c)).kind is Kind.WRONG)
    smaller = differential.shrink(case, verdict, budget=40)
    assert differential.judge(smaller).kind is Kind.WRONG
    assert len(str(smaller.kernel)) < len(str(case.kernel)) / 2
