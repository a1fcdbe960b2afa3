"""Random valid machines, as changes to a built-in target: grids, unit counts, latencies and few registers."""

from __future__ import annotations

import json
from collections.abc import Sequence
from random import Random
from typing import Any

from attrs import frozen

from isa.load import load_machine, read_document
from isa.model import Machine
from lang.diagnostics import Diagnostic


@frozen
class Variant:
    base: str
    changes: tuple[tuple[str, str], ...] = ()  # dotted keys, with values in TOML

    def __str__(self) -> str:
        return f'format = 1\nextends = "{self.base}"\n' + "".join(f"{k} = {v}\n" for k, v in self.changes)


def random_machine(random: Random, targets: Sequence[str]) -> Variant:
    base = random.choice(targets)
    if random.random() < 0.5:
        return Variant(base)
    machine = load_machine(base)
    choices = _timing(random, base) | (_mesh(random, machine) if machine.grid else _vliw(random, base))
    changes: dict[str, Any] = {}
    for key, value in choices.items():
        if random.random() < 0.4 and _is_valid(base, changes | {key: value}):
            changes[key] = value
    return Variant(base, tuple((key, json.dumps(value)) for key, value in changes.items()))


def _is_valid(base: str, changes: dict[str, Any]) -> bool:
    try:
        load_machine(base, changes)
    except Diagnostic:
        return False
    return True


def _timing(random: Random, base: str) -> dict[str, Any]:
    classes = read_document(base).table("timing")
    slow = [name for name, _ in classes.items() if name in ("multiply", "divide", "load", "float")]
    latencies = {f"timing.{name}.latency": random.randint(1, 5) for name in slow}
    return latencies | {"loops.depth": random.choice([0, 1, 2, 4, 4])}


def _mesh(random: Random, machine: Machine) -> dict[str, Any]:
    return {
        "memory.columns": random.choice([[0], [-1], [0, -1], "all"]),
        "grid.rows": random.choice([1, 1, 2, 2, 3, 5]),
        "grid.columns": random.choice([1, 2, 2, 3, 5]),
        "grid.wrap": random.random() < 0.5,
        "grid.diagonal": True,
        "memory.banks": random.choice(["row", "one"]),
        "memory.reads": random.randint(1, 2),
        f"registers.{next(iter(machine.registers))}": random.choice([2, 3, 4, 6, 16]),
    }


def _vliw(random: Random, base: str) -> dict[str, Any]:
    document = read_document(base)
    units = {f"units.{name}": random.randint(1, 4) for name, _ in document.table("units").items()}
    files = [name for name, node in document.table("registers").items() if type(node.value) is int]
    registers = {f"registers.{name}": random.choice([8, 8, 10, 12]) for name in files}
    return units | registers | {"core.branch_penalty": random.randint(0, 3)}
