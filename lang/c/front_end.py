"""The front end for C, as `lang.front_ends` calls it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from lang import typed
from lang.diagnostics import Diagnostic, LimitExceeded
from lang.limits import deep_recursion
from lang.translation import Unit

try:
    from lang.c.recovered import recover_function
except ModuleNotFoundError as missing:
    if (missing.name or "").partition(".")[0] != "clang":
        raise
    raise Diagnostic("reading C needs the libclang package", hint='install it: pip install "kc[c]"') from None

from lang.c.to_source import kernel_source
from lang.c.to_typed import typed_kernel


def check_unit(unit: Unit) -> typed.Kernel:
    """Return the unit's function as a kernel."""
    with _room_to_recurse(unit):
        return typed_kernel(recover_function(unit))


def translate_unit(unit: Unit) -> Mapping[str, str | bytes]:
    """Return the unit's function as a `.k` file."""
    with _room_to_recurse(unit):
        name, text = kernel_source(recover_function(unit))
    return {f"{name}.k": text}


@contextmanager
def _room_to_recurse(unit: Unit) -> Iterator[None]:
    try:
        with deep_recursion():
            yield
    except RecursionError:
        hint = "split its longest expression or chain of `else if`"
        raise LimitExceeded(f"the function in {unit.path} is nested too deeply", hint=hint) from None
