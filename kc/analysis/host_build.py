"""Builds a C function with the host's own compiler and runs it, as a check that shares nothing with kc."""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping
from pathlib import Path

from lang.diagnostics import Diagnostic
from lang.inputs import Case
from lang.limits import deep_recursion
from lang.outputs import difference
from lang.signature import Values
from lang.translation import Unit

_SECONDS = 120  # for a build, or for a run
# The meaning that kc gives to C. Dropping unused sections lets a file's `main` call what is nowhere defined.
_FLAGS = (
    *("-O1", "-w", "-fwrapv", "-fsigned-char", "-fno-strict-aliasing", "-ffp-contract=off", "-fcommon"),
    *("-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections"),
)
_ILP32 = ("-m32", "-msse2", "-mfpmath=sse")
_SINGLE_PRECISION = "".join(f"#include <{name}.h>\n" for name in ("math", "stddef", "stdio", "stdlib"))
_SINGLE_PRECISION += "#define double float\n"


class HostBuild:
    """A program that calls the unit's function. It lives in a temporary folder for the length of a `with`."""

    def __init__(self, unit: Unit, compiler: str) -> None:
        from lang.c.harness import Harness  # imported late, since it needs libclang
        from lang.c.recovered import recover_function

        with deep_recursion():
            self.recovered = recover_function(unit)
        self._unit, self._compiler, self._harness = unit, compiler, Harness(self.recovered)

    def __enter__(self) -> HostBuild:
        self._folder = tempfile.TemporaryDirectory(prefix="kc-")
        self._program = Path(self._folder.name, "program")
        try:
            self._build()
        except BaseException:
            self._folder.cleanup()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._folder.cleanup()

    def _build(self) -> None:
        """Build for 32 bits, or else natively if the function has no type that would then be wider."""
        try:
            command = [
                *shlex.split(self._compiler),
                *_FLAGS,
                *self._write_sources(),
                "-o",
                str(self._program),
                "-lm",
            ]
        except ValueError as problem:
            raise Diagnostic(f"--check-with {self._compiler}: {problem}") from None
        if self._execute([*command, *_ILP32]).returncode == 0:
            return
        native = self._execute(command)
        if native.returncode:
            lines = native.stderr.decode(errors="replace").splitlines()
            cause = next(
                (line for line in lines if "error" in line or "undefined" in line), "".join(lines[:1])
            )
            raise Diagnostic(f"{self._compiler} cannot build {self._unit.path}: {cause.strip()}")
        if self.recovered.program.types.has_long:
            message = f"{self._compiler} cannot build for 32 bits, and the function uses `long`"
            raise Diagnostic(message, hint="install its support for -m32, such as Debian's gcc-multilib")

    def _write_sources(self) -> list[str]:
        """Write a file to stand for each of the user's, and return the arguments that compile them."""
        from lang.c.harness import MAIN

        unit, folder, program = self._unit, Path(self._folder.name), self.recovered.program
        (folder / "main.c").write_text(MAIN)
        arguments = ["-xc", str(folder / "main.c")]
        opening = _definitions(unit.defines)
        if unit.c.double_as_float:
            opening += _SINGLE_PRECISION
            arguments.append("-fsingle-precision-constant")
        for number, path in enumerate((unit.path, *unit.c.sources)):
            # The text is copied as kc read it, since a compiler may not know the file's encoding.
            text = f"{opening}#define main kc_users_main\n#line 1 {json.dumps(path, ensure_ascii=False)}\n"
            text += f"{program.files.source(path).text}\n"
            copy = folder / f"{number}" / os.path.basename(path)
            copy.parent.mkdir()
            copy.write_text(
                text + (self._harness.text() if path == program.kernel_path else ""), encoding="utf-8"
            )
            arguments += ("-iquote", os.path.dirname(os.path.abspath(path)), "-xnone", str(copy))
        return [*arguments, *(f"-I{each}" for each in unit.c.include)]

    def _execute(self, command: list[str], given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(command, input=given, capture_output=True, timeout=_SECONDS, check=False)
        except OSError as problem:
            raise Diagnostic(f"cannot run {command[0]}: {problem.strerror}") from None
        except subprocess.TimeoutExpired:
            raise Diagnostic(f"{self._compiler}, or its build, ran for more than {_SECONDS} s") from None

    def run(self, inputs: Values) -> Values:
        """Return the outputs of one call."""
        done = self._execute([str(self._program)], self._harness.encode(inputs))
        if done.returncode:
            raise Diagnostic(
                f"{self._compiler}'s build of the function crashed, with status {done.returncode}"
            )
        return self._harness.decode(inputs, done.stdout)

    def check(self, case: Case, ours: Values) -> None:
        """Raise a diagnostic unless this build gives the same outputs."""
        if wrong := difference(self.recovered.signature, case.inputs, ours, self.run(case.inputs)):
            hint = "this is a fault in kc, unless the C reads what it has not set, or its result is undefined"
            raise Diagnostic(
                f"the outputs are not those of {self._compiler}'s build: {wrong}", case.span, hint
            )


def _definitions(defines: Mapping[str, object]) -> str:
    """Return the macros of -D. One that stands in for `printf` or the like must follow its declaration."""
    plain = [f"#define {name} {value}\n" for name, value in defines.items() if "(" not in name]
    calls = [f"#define {name} {value}\n" for name, value in defines.items() if "(" in name]
    headers = ["#include <stdio.h>\n#include <stdlib.h>\n"] if calls else []
    return "".join(plain + headers + calls)
