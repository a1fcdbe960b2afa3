"""A form of the ISA file as an `Instruction`: its operands' kinds and roles, its units and its PEs.

A form that the machine cannot have (no such unit, no PE, too few registers) is left out, so that a variant
may shrink anything without naming what follows from it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

from attrs import evolve

from isa.document import TomlNode
from isa.forms import InstructionForm
from isa.meaning import Assign, Branch, Effect, Load, SetCount, SkipLoop, Store, VectorOp, inputs, refs
from isa.meaning_parser import effects_of
from isa.model import (
    PE,
    SLOT,
    Grid,
    HazardPolicy,
    ImmediateKind,
    Instruction,
    LabelKind,
    Machine,
    Operand,
    OperandKind,
    RegisterKind,
    Reservation,
    ResultKind,
    SourceKind,
    UnitUse,
)
from isa.schema import MAX_LATENCY
from lang.diagnostics import Diagnostic, Span, suggestion

_USE = re.compile(r"([^@]+)(?:@([0-9]{1,4}|last)(?:-([0-9]{1,4}|last))?)?")
_RANGE = re.compile(r"(?:([su])([0-9]{1,2})|(-?[0-9]{1,10})\.\.(-?[0-9]{1,10}))(?:\*([1-9][0-9]?))?")
_MESH_KINDS = ("source", "output", "result")


def immediate_kind(text: str, span: Span) -> ImmediateKind | None:
    match = _RANGE.fullmatch(text)
    if not match:
        return None
    scale = int(match[5] or 1)
    if match[1]:
        size = 1 << int(match[2])
        low, high = (-size // 2, size // 2 - 1) if match[1] == "s" else (0, size - 1)
    else:
        low, high = int(match[3]), int(match[4])
    if not -(2**31) <= low * scale <= high * scale < 2**32:
        raise Diagnostic(f"`{text}` is not a range of 32-bit values", span)
    return ImmediateKind(low * scale, high * scale, scale)


def selected_pes(where: TomlNode, grid: Grid) -> frozenset[PE]:
    """Indices beyond the grid select nothing."""

    def chosen(key: str, size: int) -> set[int]:
        indices: list[Any] = [node.value for node in where.each(key)] if key in where else ["all"]
        return set(range(size)) if indices == ["all"] else {n + size if n < 0 else n for n in indices}

    rows, columns = chosen("rows", grid.rows), chosen("columns", grid.columns)
    period = 2 if where.get("checkerboard") else 1
    return frozenset(pe for pe in grid.pes if pe[0] in rows and pe[1] in columns and sum(pe) % period == 0)


class InstructionBuilder:
    """Builds instructions for a machine that has everything but them."""

    def __init__(self, machine: Machine, immediate: ImmediateKind | None) -> None:
        self.machine = machine
        self.immediate = immediate
        own = (file.name for file in machine.registers.values() if not file.per_column and file.count)
        self.private = next(own, None)
        self.everywhere = frozenset(machine.grid.pes) if machine.grid else frozenset()
        self.ported = frozenset(pe for bank in machine.memory.banks for pe in bank.pes)
        self.kinds: dict[str, OperandKind] = {}

    def build(self, form: InstructionForm) -> Instruction | None:
        syntax, prefix, effects = " ".join(form.text("syntax").split()), form.text("prefix"), _effects(form)
        latency = form.whole("latency", 1)
        if not syntax:
            raise Diagnostic("`syntax` is empty", form.settings["syntax"].span)
        guard, does = form.text("guard"), form.text("does").strip("; \n")
        instruction = Instruction(
            syntax,
            tuple(self._operands(form, f"{prefix} {syntax}", effects, latency)),
            effects,
            form.settings["syntax"].span,
            prefix,
            latency,
            self._reservations(form, latency),
            self._pes(form, effects),
            form.whole("alignment", 1),
            form.whole("duration", 1),
            float(form.text("energy") or 0),
            spare=self._spare(form, latency),
            does=f"if {guard} {{ {does} }}" if guard else does,
        )
        if "rate" in form.settings or any(isinstance(effect, VectorOp) for effect in effects):
            instruction = self._with_rate(form, instruction)
        return instruction if self._possible(instruction) else None

    def _with_rate(self, form: InstructionForm, instruction: Instruction) -> Instruction:
        does, effect = form.settings["does"], instruction.effects[0]
        if not isinstance(effect, VectorOp) or len(instruction.effects) > 1 or "rate" not in form.settings:
            raise Diagnostic(
                "a `rate` goes with a meaning that is one `VSTORE` or `MSTORE`, and no other", does.span
            )
        if not all(instruction.required):
            raise Diagnostic("a `rate` is that of a unit, so `uses` must name one", does.span)
        pads = self.machine.scratchpads
        for space in (extent.space for extent in (effect.target, *effect.sources)):
            if not pads or space not in ("", *pads):
                message = f"[scratchpads] has no `{space}`" if space else "the machine has no [scratchpads]"
                raise Diagnostic(message, within(does, space), suggestion(space, pads))
        return evolve(instruction, rate=form.whole("rate", 1))

    def _possible(self, instruction: Instruction) -> bool:
        kinds = (operand.kind for operand in instruction.operands)
        counts = (effect for effect in instruction.effects if isinstance(effect, SetCount))
        return (
            bool(instruction.reservations)
            and instruction.pes != frozenset()
            and all(
                self.machine.registers[k.file].count >= k.lanes for k in kinds if isinstance(k, RegisterKind)
            )
            and all(count.level < self.machine.loops.depth for count in counts)
        )

    def _pes(self, form: InstructionForm, effects: tuple[Effect, ...]) -> frozenset[PE] | None:
        grid, where = self.machine.grid, form.settings.get("where")
        if grid is None:
            if where:
                raise Diagnostic("`where` picks PEs, but there is no [grid]", where.key)
            return None
        pes = selected_pes(where, grid) if where else self.everywhere
        return pes & self.ported if any(isinstance(effect, Load | Store) for effect in effects) else pes

    def _reservations(self, form: InstructionForm, latency: int) -> tuple[Reservation, ...]:
        uses: list[TomlNode] = form.settings["uses"].value if "uses" in form.settings else []
        lists = [node.value for node in uses if isinstance(node.value, list)]
        if 0 < len(lists) < len(uses):
            raise Diagnostic("`uses` is a list of units, or a list of such lists", form.settings["uses"].span)
        tables = [
            tuple(use for node in nodes for use in self._uses(form, node, latency))
            for nodes in lists or [uses]
        ]
        tables = [table + self._spare(form, latency) for table in tables]
        return tuple(t for t in tables if all(t.count(use) <= self.machine.units[use.unit] for use in t))

    def _spare(self, form: InstructionForm, latency: int) -> Reservation:
        uses: list[UnitUse] = []
        for node in form.settings["spare"].value if "spare" in form.settings else []:
            uses += self._uses(form, node, latency)
        return tuple(uses)

    def _uses(self, form: InstructionForm, node: TomlNode, latency: int) -> list[UnitUse]:
        match = _USE.fullmatch(form.expand(node))
        if not match:
            raise Diagnostic("expected a unit, as in `alu`, `bus@2`, `bus@last` or `div@0-last`", node.span)
        if match[1] not in self.machine.units:
            raise Diagnostic(
                f"[units] has no `{match[1]}`", node.span, suggestion(match[1], self.machine.units)
            )
        cycles = (match[2] or "0", match[3] or match[2] or "0")
        first, last = (latency - 1 if cycle == "last" else int(cycle) for cycle in cycles)
        if last > MAX_LATENCY:
            raise Diagnostic(f"a unit can be held up to cycle {MAX_LATENCY}", node.span)
        return [UnitUse(match[1], cycle) for cycle in range(first, last + 1)]

    def _operands(
        self, form: InstructionForm, text: str, effects: tuple[Effect, ...], latency: int
    ) -> Iterator[Operand]:
        shown = SLOT.findall(text)
        syntax, does = form.settings["syntax"], form.settings["does"]
        read = list(refs(*(expr for effect in effects for expr in (*inputs(effect), effect.guard))))
        writes = [effect for effect in effects if isinstance(effect, Assign | Load)]
        labels = [e.label for e in effects if isinstance(e, Branch | SkipLoop | SetCount) and e.label]
        named = [*read, *(write.target for write in writes)]
        used = [*(ref.name for ref in named), *labels]
        usual_advance = form.settings["advance"].value if "advance" in form.settings else 0
        for name in dict.fromkeys([*shown, *used]):
            if shown.count(name) > 1:
                raise Diagnostic(f"`{name}` stands twice in the syntax", within(syntax, name))
            if name not in shown and not self._is_implicit(form, name):
                raise Diagnostic(
                    f"`{name}` is not in the syntax", within(does, name), suggestion(name, shown)
                )
            own = [write for write in writes if write.target.name == name]
            details = form.operands.get(name)
            extra = details.plain() if details and isinstance(details.value, dict) else {}
            if extra.get("lead") and extra.get("advance"):
                raise Diagnostic(
                    f"`{name}` cannot have both a `lead` and an `advance`", form.operands[name].span
                )
            kind, is_read = self._kind(form, name), any(ref.name == name for ref in read)
            inherits_advance = (
                is_read and isinstance(kind, RegisterKind | SourceKind) and not extra.get("lead")
            )
            operand = Operand(
                name,
                kind,
                is_read,
                bool(own),
                any(w.guard is not None and not (isinstance(w, Load) and w.zero_when_off) for w in own),
                extra.get("latency", latency if own and not _is_post_increment(name, effects) else 1),
                extra.get("lead", 0),
                extra.get("forwarded", False),
                extra.get("bypass", False),
                extra.get("advance", usual_advance if inherits_advance else 0),
            )
            if self.machine.pipeline is HazardPolicy.EXPOSED and operand.advance:
                place = form.operands[name] if "advance" in extra else form.settings["advance"]
                raise Diagnostic("an exposed pipeline has no `advance`", place.span)
            if self.machine.pipeline is HazardPolicy.EXPOSED and details and (operand.lead or operand.bypass):
                raise Diagnostic("an exposed pipeline has no `lead` or `bypass`", details.span)
            if fault := _misuse(operand, name in labels, {ref.lane for ref in named if ref.name == name}):
                raise Diagnostic(f"`{name}` {fault}", within(does, name))
            yield operand
        if unused := [name for name in shown if name not in used]:
            raise Diagnostic(f"`does` never uses `{unused[0]}`", within(syntax, unused[0]))

    def _is_implicit(self, form: InstructionForm, name: str) -> bool:
        if name not in form.operands and name not in self.machine.registers:
            return False
        kind = self._kind(form, name)
        return isinstance(kind, RegisterKind) and self.machine.registers[kind.file].count == 1

    def _kind(self, form: InstructionForm, name: str) -> OperandKind:
        node = form.operands.get(name)
        if node is None:
            if name in self.machine.registers:
                return RegisterKind(name)
            hint = f'give its kind, as in `operands = {{ {name} = "s16" }}`'
            raise Diagnostic(f"the operand `{name}` has no kind", within(form.settings["syntax"], name), hint)
        spelt = node["kind"] if isinstance(node.value, dict) else node
        text = form.expand(spelt)
        if text not in self.kinds:
            self.kinds[text] = self._read_kind(text, spelt.span)
        kind = self.kinds[text]
        if isinstance(kind, SourceKind) and "immediate" in form.settings.get("fixed", ()):
            kind = evolve(kind, immediate=None)  # the instruction has spent it
        if isinstance(kind, SourceKind) and spelt is not node:
            return evolve(kind, own=node.get("own", ""))
        if isinstance(kind, LabelKind) and spelt is not node:
            return LabelKind(node.get("immediate", False))
        return kind

    def _read_kind(self, text: str, span: Span) -> OperandKind:
        file, _, lanes = text.partition("*")
        grid = self.machine.grid
        if file in self.machine.registers and lanes in ("", "2", "4"):
            return RegisterKind(file, int(lanes or 1))
        if text == "label":
            return LabelKind()
        if text in _MESH_KINDS:
            if grid is None:
                raise Diagnostic(f"only a machine with a [grid] has operands of kind `{text}`", span)
            if text == "source":
                return SourceKind(self.private, self.immediate, "grid.zero" in self.machine.rules)
            return ResultKind(self.private) if text == "result" else SourceKind(None, None)
        if kind := immediate_kind(text, span):
            return kind
        hint = suggestion(text, [*self.machine.registers, "label", *_MESH_KINDS])
        raise Diagnostic(
            f"unknown kind `{text}`", span, hint or "use a register class, or a range such as `s16`"
        )


def _is_post_increment(name: str, effects: tuple[Effect, ...]) -> bool:
    """Return whether a result is made beside an access, and so need not wait for the memory."""
    loaded = [effect.target.name for effect in effects if isinstance(effect, Load)]
    if loaded:
        return name not in loaded
    addresses = [effect.address for effect in effects if isinstance(effect, Store)]
    return any(ref.name == name for ref in refs(*addresses))


def _misuse(operand: Operand, is_target: bool, lanes: set[int]) -> str | None:
    kind = operand.kind
    if is_target != isinstance(kind, LabelKind) or (is_target and lanes):
        return "must be of kind `label` where it is branched to, and nowhere else"
    if operand.written and not isinstance(kind, RegisterKind | ResultKind):
        return "is assigned, so it must be a register or a result"
    if isinstance(kind, ResultKind) and (operand.read or operand.conditional):
        return "is a result, so it is always written and never read"
    if max(lanes, default=0) >= (kind.lanes if isinstance(kind, RegisterKind) else 1):
        return f"has no register number {max(lanes)}"
    return None


def _effects(form: InstructionForm) -> tuple[Effect, ...]:
    floats = tuple(form.settings["floats"].plain()) if "floats" in form.settings else ()
    texts = {key: form.text(key) for key in ("does", "guard")}
    try:
        effects = effects_of(texts["does"], floats, texts["guard"])
    except Diagnostic as problem:
        span = problem.span
        key = "guard" if span and texts["guard"] and span.source.text == texts["guard"] else "does"
        expanded = None if texts[key] == form.settings[key].value else f"this form reads `{texts[key]}`"
        place = within(form.settings[key], span.text if span else "")
        raise Diagnostic(problem.message, place, problem.hint or expanded) from None
    if not effects:
        raise Diagnostic(
            "`does` is empty", form.settings["does"].span, "an empty bundle needs no instruction"
        )
    return effects


def within(node: TomlNode, word: str) -> Span:
    """The place of a word in a string value, or of the whole value if it came from a variable."""
    found = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", node.span.text) if word else None
    if not found:
        return node.span
    return Span(node.span.source, node.span.line, node.span.column + found.start(), len(word))
