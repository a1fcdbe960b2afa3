import shutil

import pytest

from kc.analysis.host_build import HostBuild
from lang.front_ends import check_unit, translate_unit
from lang.inputs import Case, checked_inputs
from lang.interpreter import interpret
from lang.outputs import nested
from lang.translation import CChoices, Unit

HEADERS = "#include <stdint.h>\n#include <stdlib.h>\n#include <string.h>\n"


class C:
    """A C file whose kernel is `f`. Its own text starts on line 4."""

    def __init__(self, text, name="f.c", **choices):
        self.unit = Unit(name, (HEADERS + text).encode(), kernel="f", c=CChoices(**choices))

    @property
    def kernel(self):
        return check_unit(self.unit)

    @property
    def source(self):
        """The imported source, without its comment and on one line."""
        return " ".join(translate_unit(self.unit)["f.k"].partition("\n")[2].split())

    def run(self, **given):
        kernel = self.kernel
        inputs = checked_inputs(kernel.signature, given)
        return nested(kernel.signature, inputs, interpret(kernel, inputs))

    def agrees_with_gcc(self, *cases):
        if not shutil.which("gcc"):
            pytest.skip("there is no GCC")
        kernel = self.kernel
        with HostBuild(self.unit, "gcc") as host:
            for given in cases:
                inputs = checked_inputs(kernel.signature, given)
                host.check(Case(inputs), interpret(kernel, inputs))


@pytest.fixture
def c():
    return C
