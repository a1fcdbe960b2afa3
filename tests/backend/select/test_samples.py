"""The samples' selected code gives their stored outputs, on whole machines and on stripped ones."""

from pathlib import Path

import pytest
from attrs import evolve

from isa import meaning
from lang.inputs import read_cases
from lang.outputs import difference
from tests.backend.select.support import Run, keeping, machine_named, opcodes_of, selected, with_only

SAMPLES = sorted(
    path
    for group in ("dsp", "nest", "traps")
    for path in Path(__file__).parents[3].glob(f"samples/{group}/*.k")
)


def plain(instruction):
    """No guard, offset or post-increment."""
    effect = instruction.effects[0] if instruction.effects else None
    accesses = instruction.loads or instruction.stores
    return not accesses or (
        len(instruction.effects) == 1 and not effect.guard and isinstance(effect.address, meaning.Ref)
    )


def word_machine():
    machine = keeping(with_only("mesh4x4", "add sub mul and or xor shl sar shr"), plain)
    return evolve(machine, memory=evolve(machine.memory, words_only=True))


def flag_machine():
    """Its only comparisons are `==` and `>`, into the flag, and it loads only signed elements."""

    def wanted(instruction):
        if instruction.mnemonic in ("mux", "moveu.w", "moveu.b", "tstne") or instruction.mnemonic.startswith(
            "set"
        ):
            return False
        return not opcodes_of(instruction) & {
            "ne",
            "lt",
            "le",
            "ge",
            "min",
            "max",
            "abs",
            "sadd",
            "ssub",
            "div",
        }

    return keeping(machine_named("sc140"), wanted)


MACHINES = {
    **{name: machine_named(name) for name in ("mesh4x4", "sc140", "vliw4", "openedge")},
    "words": word_machine(),
    "flag": flag_machine(),
}


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
@pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.stem)
def test_sample(path, machine):
    found = selected(path.read_text(), machine)
    for case in read_cases(path.with_suffix(".jsonl"), found.signature)[-3:-1] or pytest.fail("no cases"):
        got = Run(found, machine, case.inputs).outputs
        assert difference(found.signature, case.inputs, got, case.expected) is None
