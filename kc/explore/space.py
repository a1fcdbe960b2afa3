"""The designs that `--vary KEY=A,B` asks for: every combination of the values, in the order given."""

from __future__ import annotations

import json
import math
import re
import tomllib
from itertools import product
from typing import Any

from attrs import frozen

from isa.load import load_machine
from isa.model import Machine
from lang.diagnostics import Diagnostic, suggestion

MAX_DESIGNS = 4096

_NAMED_TABLES = ("units", "registers", "timing", "scratchpads")  # whose keys the ISA file invents
_GRID_SIZE = re.compile(r"(\d{1,4})x(\d{1,4})")


@frozen
class Design:
    settings: dict[str, Any]  # by dotted key, as the user wrote them
    machine: Machine | Diagnostic  # or why there can be no such machine

    @property
    def name(self) -> str:
        return " ".join(f"{key}={spelled(value)}" for key, value in self.settings.items())


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"), default=str)


def designs(target: str, variations: list[tuple[str, str]]) -> list[Design]:
    """A design that is no valid machine is kept as a failure, unless none is valid."""
    axes: dict[str, list[Any]] = {}
    for key, words in variations:
        _check_name(load_machine(target), key)
        axes.setdefault(key, []).extend(_values(words))
    if (total := math.prod(map(len, axes.values()))) > MAX_DESIGNS:
        raise Diagnostic(f"this sweep has {total:,} designs; the limit is {MAX_DESIGNS:,}")
    found = [_design(target, dict(zip(axes, values, strict=True))) for values in product(*axes.values())]
    refusals = [design.machine for design in found if isinstance(design.machine, Diagnostic)]
    if len(refusals) == len(found):
        raise refusals[0]
    return found


def _check_name(machine: Machine, key: str) -> None:
    """An ISA file may name a new unit, but a sweep over one that nothing uses is a slip of the pen."""
    table, *rest = key.split(".")
    if table == "grid" and not machine.grid:
        raise Diagnostic(f"--vary {key}: `{machine.name}` has no grid")
    known = [rule.split(".")[1] for rule in machine.rules if rule.split(".")[:-1] == [table]]
    if table in _NAMED_TABLES and rest and rest[0] not in known:
        hint = suggestion(rest[0], known) or (f"it has {', '.join(known)}" if known else None)
        raise Diagnostic(f"--vary {key}: [{table}] of `{machine.name}` has no `{rest[0]}`", hint=hint)


def _values(words: str) -> list[Any]:
    """TOML values between commas; words that are not TOML stand for themselves."""
    pieces, depth = [""], 0
    for character in words:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            pieces.append("")
        else:
            pieces[-1] += character
    if not (kept := [piece.strip() for piece in pieces if piece.strip()]):
        raise Diagnostic(f"`{words}` holds no value", hint="write them as in --vary registers.r=4,8")
    return [_value(piece) for piece in kept]


def _value(word: str) -> Any:
    try:
        return tomllib.loads(f"value = {word}")["value"]
    except (ValueError, RecursionError):
        return word


def _design(target: str, settings: dict[str, Any]) -> Design:
    overrides = dict(settings)
    if size := _GRID_SIZE.fullmatch(str(overrides.get("grid"))):
        overrides["grid"] = {"rows": int(size[1]), "columns": int(size[2])}
    try:
        return Design(settings, load_machine(target, overrides))
    except Diagnostic as problem:
        return Design(settings, problem)
