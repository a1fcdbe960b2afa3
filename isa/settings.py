"""Everything in an ISA file but its instructions: registers, grid, memory, loops and conventions."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping

from attrs import evolve

from isa.document import TomlNode
from isa.instructions import immediate_kind, selected_pes
from isa.model import (
    AsmStyle,
    Bank,
    CallingConvention,
    EnergyModel,
    Grid,
    HardwareLoops,
    HazardPolicy,
    ImmediateKind,
    Link,
    Machine,
    Memory,
    Register,
    RegisterClass,
)
from lang.diagnostics import Diagnostic, Span, suggestion

_COMPASS = {"north": [-1, 0], "south": [1, 0], "west": [0, -1], "east": [0, 1]}
_DIAGONALS = {"northwest": [-1, -1], "northeast": [-1, 1], "southwest": [1, -1], "southeast": [1, 1]}
_NAME = re.compile(r"[A-Za-z_$][A-Za-z0-9_$]*")


def read_settings(whole: TomlNode, *, name: str, reference: str, fingerprint: str) -> Machine:
    registers, grid, core = _registers(whole.table("registers")), _grid(whole), whole.get("core", {})
    machine = Machine(
        name,
        whole.get("description", ""),
        reference,
        fingerprint,
        whole.span,
        registers,
        whole.get("units", {}),
        (),
        _memory(whole.table("memory"), grid),
        grid,
        _loops(whole.table("loops")),
        _convention(whole.table("convention"), registers),
        HazardPolicy(core.pop("pipeline", "exposed" if grid else "strict")),
        EnergyModel(**whole.get("energy", {})),
        _style(whole.table("style")),
        core.pop("count", 1),
        word_bits=whole.table("encoding").get("bits", 0),
        scratchpads={name: size // 4 for name, size in whole.get("scratchpads", {}).items()},
        rules=dict(_places(whole)),
    )
    if grid and machine.cores > 1:
        raise Diagnostic("a mesh is one core", whole["core"]["count"].span)
    if machine.scratchpads and (grid or machine.cores > 1 or machine.memory.words_only):
        message = "scratchpads need a single core, with no [grid] and with byte-addressed memory"
        raise Diagnostic(message, machine.rules["scratchpads"])
    return evolve(machine, **core)


def mesh_immediate(whole: TomlNode) -> ImmediateKind | None:
    if "immediate" not in whole.table("grid"):
        return None
    node = whole["grid"]["immediate"]
    if kind := immediate_kind(node.value, node.span):
        return kind
    raise Diagnostic("expected a range, such as `s16` or `-8..7`", node.span)


def _places(whole: TomlNode) -> Iterator[tuple[str, Span]]:
    for section, table in whole.items():
        yield section, table.key
        if isinstance(table.value, dict):
            yield from ((f"{section}.{key}", node.key) for key, node in table.items())


def _check_name(name: str, span: Span) -> None:
    if not _NAME.fullmatch(name):
        raise Diagnostic(f"`{name}` is not a name: use letters, digits, `_` and `$`", span)


def _registers(table: TomlNode) -> dict[str, RegisterClass]:
    files, seen = {}, set()
    for name, node in table.items():
        node = node if isinstance(node.value, dict) else evolve(node, value={"count": node})
        if ("count" in node) == ("names" in node):
            raise Diagnostic(f"`{name}` needs either `count` or `names`", node.key)
        names = node.get("names") or [f"{node.get('prefix', name)}{n}" for n in range(node.get("count", 0))]
        for spelling in names:
            _check_name(spelling, node.key)
            if spelling.lower() in seen:
                raise Diagnostic(f"two registers are named `{spelling}`", node.key)
            seen.add(spelling.lower())
        file = RegisterClass(
            name, tuple(names), node.get("bits", 32), per_column=node.get("per_column", False)
        )
        reserved = _listed(node.each("reserved"), {name: file})
        files[name] = evolve(file, reserved=frozenset(register.index for register in reserved))
    return files


def _listed(nodes: list[TomlNode], files: Mapping[str, RegisterClass]) -> tuple[Register, ...]:
    """A range stops at the end of its class, so that a variant may have fewer registers."""
    known = {name: Register(file.name, n) for file in files.values() for n, name in enumerate(file.names)}
    found = []
    for node in nodes:
        first, _, last = node.value.partition("-")
        if first not in known:
            raise Diagnostic(f"there is no register `{first}`", node.span, suggestion(first, known))
        start, names = known[first], files[known[first].file].names
        if last and last not in names[start.index :] and (last in known or _stem(last) != _stem(first)):
            raise Diagnostic(f"`{last}` does not come after `{first}` in one class", node.span)
        end = names.index(last or first) + 1 if (last or first) in names else len(names)
        found += [Register(start.file, index) for index in range(start.index, end)]
    return tuple(found)


def _stem(name: str) -> str:
    return name.rstrip("0123456789")


def _grid(whole: TomlNode) -> Grid | None:
    if "grid" not in whole:
        return None
    node = whole["grid"]
    if "rows" not in node or "columns" not in node:
        raise Diagnostic("[grid] needs `rows` and `columns`", node.key)
    offsets = node.get("links", _COMPASS) | (_DIAGONALS if node.get("diagonal") else {})
    for name in (*offsets, node.get("own", "out"), node.get("zero", "zero")):
        _check_name(name, node.key)
    links = tuple(Link(name, *offset) for name, offset in offsets.items())
    spellings = {key: node.get(key) for key in ("own", "zero") if key in node}
    return Grid(node.get("rows"), node.get("columns"), links, node.get("wrap", False), **spellings)


def _memory(node: TomlNode, grid: Grid | None) -> Memory:
    split = node.get("banks", "one")
    if grid is None and (split != "one" or "rows" in node or "columns" in node):
        raise Diagnostic("rows and columns of memory need a [grid]", node.key)
    pes = selected_pes(node, grid) if grid else frozenset()
    axis = int(split == "column")
    groups = [frozenset(pe for pe in pes if pe[axis] == line) for line in sorted({pe[axis] for pe in pes})]
    banks = tuple(
        Bank(node.get("size", 1 << 20), group, node.get("reads"), node.get("writes"))
        for group in (groups if groups and split != "one" else [pes])
    )
    keys = ("words_only", "interleave", "host_bytes_per_cycle")
    return Memory(banks, **{key: node.get(key) for key in keys if key in node})


def _loops(node: TomlNode) -> HardwareLoops:
    for key in ("start", "end"):
        if key in node and node.get(key).count("{level}") != 1 and (key == "end" or node.get(key)):
            raise Diagnostic(f"`{key}` must hold `{{level}}`", node[key].span)
    return HardwareLoops(**node.plain())


def _style(node: TomlNode) -> AsmStyle:
    for key in ("comment", "open", "close"):
        if key in node and not re.fullmatch(r'[^\w\s$".]+', node.get(key), re.ASCII):
            raise Diagnostic(f"`{key}` must be punctuation", node[key].span)
    if "separator" in node and not re.fullmatch(r" *[^\w\s]* *", node.get("separator") or "x"):
        raise Diagnostic("`separator` must be spaces or punctuation", node["separator"].span)
    if "nop" in node:
        _check_name(node.get("nop"), node["nop"].span)
    return AsmStyle(**node.plain())


def _convention(node: TomlNode, files: Mapping[str, RegisterClass]) -> CallingConvention:
    scalars, addresses, result, preserved, stack = (
        _listed(node.each(key), files) for key in ("scalars", "addresses", "result", "preserved", "stack")
    )
    return CallingConvention(
        scalars,
        addresses,
        result[0] if result else None,
        preserved,
        stack[0] if stack else None,
        data=_word_class(node, "data", files),
        address=_word_class(node, "address", files),
    )


def _word_class(table: TomlNode, key: str, files: Mapping[str, RegisterClass]) -> str | None:
    """Return the register class that a key names, which must be able to hold a word."""
    if key not in table:
        return None
    name: str = table.get(key)
    if name not in files:
        raise Diagnostic(f"[registers] has no class `{name}`", table[key].span, suggestion(name, files))
    if files[name].bits == 1 or files[name].per_column or not files[name].count:
        hint = "name a class that has registers, and is neither of one bit nor `per_column`"
        raise Diagnostic(f"the compiler cannot keep values in `{name}`", table[key].span, hint)
    return name
