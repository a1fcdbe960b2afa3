"""From a target's name or path to its `Machine`.

Under `extends`, tables merge key by key and instructions are added to the inherited ones; one with the syntax
and operand kinds of an inherited one replaces it.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cache, reduce
from itertools import count
from pathlib import Path
from typing import Any

import attrs
from attrs import evolve

from isa import document, settings
from isa.defaults import apply_defaults
from isa.document import TomlNode
from isa.forms import InstructionForm, forms
from isa.ignored import ignored_keys
from isa.instructions import InstructionBuilder
from isa.meaning import SetCount
from isa.model import SLOT, Instruction, Machine
from isa.schema import FORMAT, faults
from isa.word_layout import laid_out
from lang.cache import cached
from lang.diagnostics import Diagnostic, Note, Source, Span, suggestion
from lang.files import decode, read_bytes, read_source

BUILTIN = Path(__file__).with_name("targets")
_FIRST_REVISIONS = BUILTIN / "first"  # of the built-in targets whose timing has since been corrected
_MAX_NOTES = 10
_MAX_EXTENDS = 32


def builtin_names() -> list[str]:
    return sorted(path.stem for path in BUILTIN.glob("*.toml"))


def load_machine(target: str | Path, overrides: Mapping[str, Any] | None = None) -> Machine:
    """`overrides` replaces settings by their dotted keys, as in `{"grid.rows": 2}`."""
    if not overrides and target in builtin_names():
        return _builtin(str(target))
    return _machine(str(target), overrides or {})


def read_document(target: str) -> TomlNode:
    """The file, with all that it extends merged in."""
    return reduce(_extended, _files(target).values())


def _files(target: str, at: Span | None = None, within: tuple[str, ...] = ()) -> dict[str, TomlNode]:
    """Return the file, after all that it extends, each by its built-in name or real path.

    `at` is where the last file in `within` asked for it.
    """
    source, identity = _source(target, at, within)
    if identity in within:
        raise Diagnostic(f"`{target}` extends itself", at)
    if len(within) > _MAX_EXTENDS:
        raise Diagnostic(f"`extends` is limited to a chain of {_MAX_EXTENDS} files", at)
    own = document.parse(source)
    _check(own)
    bases = (_files(node.value, node.span, (*within, identity)) for node in own.each("extends"))
    return next(bases, {}) | {identity: own}


def _extended(base: TomlNode, own: TomlNode) -> TomlNode:
    inherited = {key: node for key, node in base.items() if key not in ("name", "description")}
    whole = document.merged(evolve(base, value=inherited), own)
    lists = {
        key: evolve(own.table(key), value=base.each(key) + own.each(key)) for key in ("instruction", "remove")
    }
    return evolve(whole, value=whole.value | lists)


@cache
def _builtin(name: str) -> Machine:
    """Expanding a large instruction set would be a tenth of a whole compilation, so the result is kept."""
    root = BUILTIN.parent.parent
    makers = sorted(path for package in ("isa", "lang") for path in (root / package).rglob("*.py"))
    key = repr([(stat.st_mtime_ns, stat.st_size) for stat in map(Path.stat, makers)])
    key += attrs.__version__  # it decides how the model's classes are pickled
    texts = "".join(path.read_text(encoding="utf-8") for path in sorted(BUILTIN.glob("*.toml")))
    return cached(BUILTIN / f"{name}.toml", key + texts, lambda: _machine(name, {}))


def _source(target: str, at: Span | None, within: tuple[str, ...]) -> tuple[Source, str]:
    if target in builtin_names():
        return decode(f"{target}.toml", read_bytes(BUILTIN / f"{target}.toml")), target
    path = os.path.join(os.path.dirname(at.source.name), target) if at and within else target
    if not os.path.exists(path):
        hint = suggestion(target, builtin_names()) or f"the built-in targets are {', '.join(builtin_names())}"
        raise Diagnostic(f"`{target}` is neither a built-in target nor a file", at, hint)
    return read_source(path), os.path.realpath(path)


def _check(whole: TomlNode) -> None:
    if type(version := whole.get("format")) is int and version > FORMAT:
        raise Diagnostic(f"this kc reads ISA files up to format {FORMAT}", whole["format"].span, "upgrade kc")
    if found := faults(whole):
        notes = [Note(f"also: {other.message}", other.span) for other in found[1:_MAX_NOTES]]
        raise Diagnostic(found[0].message, found[0].span, found[0].hint, notes)


def _merged(files: Iterable[TomlNode], overrides: Mapping[str, Any]) -> TomlNode:
    whole = reduce(_extended, files)
    if not whole.value:
        raise Diagnostic("this ISA file is empty", whole.span, "`kc isa new` writes one to start from")
    for key, value in overrides.items():
        span = Span(Source("setting", f"{key}={value}"), 1, 1, len(key))
        for part in reversed(key.split(".")):
            value = {part: value}
        whole = evolve(document.merged(whole, document.located(value, span)), span=whole.span)
        _check(whole)
    return whole


def _fingerprint(files: dict[str, TomlNode], overrides: Mapping[str, Any]) -> str:
    """Return a hash of the files' substance, with each built-in target as it was first released.

    A correction to a target's timing changes no encoding, so code for its variants must keep opening.
    """
    hashed = dict(files)
    for path in _FIRST_REVISIONS.glob("*.toml"):
        if path.stem in hashed:
            hashed[path.stem] = document.parse(read_source(path))
    whole = _merged(hashed.values(), overrides).plain()
    substance = {key: value for key, value in whole.items() if key not in ("name", "description", "extends")}
    return hashlib.sha256(json.dumps(sorted(substance.items())).encode()).hexdigest()[:16]


def _machine(target: str, overrides: Mapping[str, Any]) -> Machine:
    files = _files(target)
    whole = _merged(files.values(), overrides)
    machine = settings.bare_machine(
        whole,
        name=whole.get("name", Path(target).stem),
        reference=target if target in builtin_names() else os.path.abspath(target),
        fingerprint=_fingerprint(files, overrides),
    )
    built = list(
        _kept(whole, list(files.values()), InstructionBuilder(machine, settings.mesh_immediate(whole)))
    )
    levels = {e.level for _, each in built for e in each.effects if isinstance(e, SetCount) and not e.guard}
    depth = next(level for level in count() if level == machine.loops.depth or level not in levels)
    machine = apply_defaults(evolve(machine, loops=evolve(machine.loops, depth=depth)), whole)
    if not overrides:  # a sweep loads one file many times, and first without any
        own = {file.span.source for name, file in files.items() if name not in builtin_names()}
        for place, message in ignored_keys(whole, machine, built).items():
            if place.source in own:
                warnings.warn(f"{place}: {message}", stacklevel=1)
    if "encoding" in whole:
        return evolve(machine, instructions=tuple(laid_out(machine, whole["encoding"], built)))
    return evolve(machine, instructions=tuple(instruction for _, instruction in built))


def _kept(
    whole: TomlNode, files: list[TomlNode], builder: InstructionBuilder
) -> Iterator[tuple[InstructionForm, Instruction]]:
    """Those that no later file removes or replaces."""
    built = [(form, instruction) for form in forms(whole) if (instruction := builder.build(form))]
    mnemonics = {instruction.mnemonic for _, instruction in built}
    for node in whole.each("remove"):
        if node.value not in mnemonics:
            raise Diagnostic(
                f"there is no `{node.value}` to remove", node.span, suggestion(node.value, mnemonics)
            )
    age = {id(file.span.source): number for number, file in enumerate(files)}
    removed = {node.value: age.get(id(node.span.source), len(files)) for node in whole.each("remove")}
    shapes = [_shape(instruction) if len(files) > 1 else () for _, instruction in built]
    ages = [age.get(id(instruction.span.source), 0) for _, instruction in built]
    latest = dict(zip(shapes, ages, strict=True))
    for (form, instruction), shape, born in zip(built, shapes, ages, strict=True):
        if born == latest[shape] and born >= removed.get(instruction.mnemonic, 0):
            yield form, instruction


def _shape(instruction: Instruction) -> tuple[object, ...]:
    kinds = (instruction.operand(name).kind for name in SLOT.findall(instruction.text))
    return (re.sub(r"\{\w+\}|\s", "", instruction.text), *kinds)
