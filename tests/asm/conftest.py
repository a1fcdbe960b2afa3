import pytest

from asm.parser import parse_program
from asm.simulator import Simulator
from isa.load import load_machine
from lang.diagnostics import Diagnostic, Source
from lang.inputs import checked_inputs


@pytest.fixture
def parse():
    def parse(target, text, overrides=None):
        return parse_program(Source("k.s", text), load_machine(target, overrides))

    return parse


@pytest.fixture
def run(parse):
    def run(target, text, overrides=None, limit=10_000, **inputs):
        program = parse(target, text, overrides)
        return Simulator(program).run(checked_inputs(program.signature, inputs), limit)

    return run


@pytest.fixture
def refused():
    """Checks that `attempt` fails with these words, on the line of `text` that ends in `; <-`."""

    def refused(attempt, text, words):
        with pytest.raises(Diagnostic) as raised:
            attempt()
        assert words in str(raised.value)
        assert raised.value.span.source.line(raised.value.span.line).endswith("; <-"), text
        return raised.value

    return refused
