"""Reads `[modifiers]`: the parts of a constant or an address, such as `%hi(k)`, that assembly can name."""

from __future__ import annotations

from isa.document import TomlNode
from isa.meaning import Assign, is_word_arithmetic, refs
from isa.meaning_parser import OperandTypes, parse_meaning
from isa.model import SLOT, Modifier
from lang.diagnostics import Diagnostic


def read_modifiers(whole: TomlNode) -> dict[str, Modifier]:
    return {name: _read_modifier(table) for name, table in whole.table("modifiers").items()}


def _read_modifier(table: TomlNode) -> Modifier:
    syntax, value = table["syntax"], table["value"]
    match SLOT.split(syntax.value):
        case [before, argument, after] if before.strip():
            pass
        case _:
            raise Diagnostic("expected some text and then one operand, as in `%hi({k})`", syntax.span)
    try:
        effects = parse_meaning(f"part = {value.value}", OperandTypes(), "")
    except Diagnostic as problem:
        raise Diagnostic(problem.message, value.span, problem.hint) from None
    match effects:
        case (Assign(value=part),) if is_word_arithmetic(part):
            if {ref.name for ref in refs(part)} == {argument}:
                return Modifier(before, after, part, table.get("relocations", {}))
    raise Diagnostic(f"`value` must be integer arithmetic on `{argument}` alone", value.span)
