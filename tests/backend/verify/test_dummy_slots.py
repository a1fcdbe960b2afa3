"""Without guards, an access that is off goes to a dummy slot, which must lie in a bank that it reaches."""

from pathlib import Path

import pytest
from attrs import evolve

from backend import driver
from backend.options import Options
from backend.strategies import compile_kernel
from backend.verify.error import VerificationError
from isa.load import load_machine
from lang.check import check
from lang.files import read_source
from tests.backend.select.support import keeping

TRAPS = Path(__file__).parents[3] / "samples" / "traps"


def is_guarded_access(instruction):
    return (instruction.loads or instruction.stores) and any(effect.guard for effect in instruction.effects)


@pytest.mark.parametrize("sample", ["guarded_load", "compact"])
def test_a_dummy_slot_in_another_bank_is_caught(sample):
    machine = keeping(load_machine("mesh4x4"), lambda instruction: not is_guarded_access(instruction))
    built = compile_kernel(check(read_source(TRAPS / f"{sample}.k")), machine, Options())
    names = {slot.name for slot in built.code.dummy_slots}
    program = built.generated.program
    arrays = []
    for array in program.arrays:
        if array.name in names:
            unused = min(set(range(len(machine.memory.banks))) - set(array.banks[:1]))
            array = evolve(array, banks=(unused,))
        arrays.append(array)
    spoilt = evolve(built.generated, program=evolve(program, arrays=tuple(arrays)))
    with pytest.raises(VerificationError, match=r"does not hold `\w+_(zero|sink)"):
        driver.verify(built.code, spoilt)
