"""Builds an `Instruction` from a form of the ISA file: its operands' kinds and roles, its units and its PEs.

A form that the machine cannot have (no such unit, no PE, too few registers) is left out, so that a variant
may shrink anything without naming what follows from it.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from attrs import evolve

from isa.document import TomlNode
from isa.forms import InstructionForm
from isa.lane_parser import LANE_TYPES, parse_lane_meaning
from isa.loop_setup import check_loop_opener, resolve_loop_labels
from isa.meaning import (
    Apply,
    Assign,
    Branch,
    Effect,
    LaneOperand,
    Load,
    Overwritten,
    Packed,
    Ref,
    SetCount,
    SkipLoop,
    Store,
    VectorOp,
    inputs,
    is_bitwise,
    refs,
    subexpressions,
)
from isa.meaning_algebra import join_accumulators
from isa.meaning_parser import OperandTypes, parse_meaning
from isa.model import (
    DOUBLE_WORD,
    PE,
    SLOT,
    WORD_BITS,
    Grid,
    HazardPolicy,
    ImmediateKind,
    Instruction,
    LabelKind,
    Machine,
    Operand,
    OperandKind,
    Pseudo,
    RegisterKind,
    Reservation,
    ResultKind,
    SourceKind,
    UnitUse,
    fits_word,
)
from isa.schema import MAX_LATENCY
from lang.diagnostics import Diagnostic, Span, suggestion

_USE = re.compile(r"([^@]+)(?:@([0-9]{1,4}|last)(?:-([0-9]{1,4}|last))?)?")
_RANGE = re.compile(r"(?:([su])([0-9]{1,2})|(-?[0-9]{1,10})\.\.(-?[0-9]{1,10}))(?:\*([1-9][0-9]{0,8}))?")
_MESH_KINDS = ("source", "output", "result")


def immediate_kind(text: str, span: Span) -> ImmediateKind | None:
    """Parse a range such as `s16`, `u4*2` or `1..8`. Return None if the text is not one."""
    match = _RANGE.fullmatch(text)
    if not match:
        return None
    scale = int(match[5] or 1)
    if match[1]:
        size = 1 << int(match[2])
        low, high = (-size // 2, size // 2 - 1) if match[1] == "s" else (0, size - 1)
    else:
        low, high = int(match[3]), int(match[4])
    if not (low <= high and fits_word(low * scale) and fits_word(high * scale)):
        raise Diagnostic(f"`{text}` is not a range of {WORD_BITS}-bit values", span)
    return ImmediateKind(low * scale, high * scale, scale)


def selected_pes(where: TomlNode, grid: Grid) -> frozenset[PE]:
    """Return the PEs that `rows`, `columns` and `checkerboard` pick. An index off the grid picks none."""

    def chosen(key: str, size: int) -> set[int]:
        if where.get(key, "all") == "all":
            return set(range(size))
        return {node.value + size if node.value < 0 else node.value for node in where.each(key)}

    rows, columns = chosen("rows", grid.rows), chosen("columns", grid.columns)
    period = 2 if where.get("checkerboard") else 1
    return frozenset(pe for pe in grid.pes if pe[0] in rows and pe[1] in columns and sum(pe) % period == 0)


class InstructionBuilder:
    """Builds the instructions of a machine whose other settings have been read."""

    def __init__(self, machine: Machine, immediate: ImmediateKind | None) -> None:
        self.machine = machine
        self.immediate = immediate
        private = (file.name for file in machine.registers.values() if not file.per_column and file.count)
        self.private_class = next(private, None)  # what a mesh's sources and results may name
        self.all_pes = frozenset(machine.grid.pes) if machine.grid else frozenset()
        self.ported_pes = frozenset(pe for bank in machine.memory.banks for pe in bank.pes)
        self.kinds: dict[str, OperandKind] = {}
        # Forms share equal parts, which makes the cached machine smaller and quicker to load.
        self.shared_operands: dict[Operand, Operand] = {}
        self.shared_reservations: dict[Reservation, Reservation] = {}

    def build(self, form: InstructionForm) -> Instruction | None:
        """Return a form's instruction, or None if this machine cannot have it."""
        syntax = " ".join(form.text("syntax").split())
        prefix = form.text("prefix")
        effects = _parse_effects(form, self._lane_operands(form))
        effects = self._in_memories(form, self._with_accumulators(form, effects))
        effects = resolve_loop_labels(effects, self.machine.loops, form.settings["does"].span)
        latency = form.integer("latency", 1)
        if not syntax:
            raise Diagnostic("`syntax` is empty", form.settings["syntax"].span)
        guard, does = form.text("guard"), form.text("does").strip("; \n")
        instruction = Instruction(
            syntax=syntax,
            operands=tuple(self._build_operands(form, f"{prefix} {syntax}", effects, latency)),
            effects=effects,
            span=form.settings["syntax"].span,
            prefix=prefix,
            latency=latency,
            reservations=self._reservations(form, latency),
            pes=self._pes(form, effects),
            alignment=form.integer("alignment", 1),
            duration=form.integer("duration", 1),
            energy=float(form.text("energy") or 0),
            spare=self._spare(form, latency),
            does=f"if {guard} {{ {does} }}" if guard else does,
            assembly_only=form.assembly_only,
        )
        if not form.assembly_only and (feature := _beyond_the_compiler(instruction)):
            message = f"the compiler cannot use an instruction that {feature}"
            raise Diagnostic(message, instruction.span, "give it `assembly_only = true`")
        check_loop_opener(instruction)
        _check_vector_operands(instruction, self.machine, form.settings["does"])
        if "rate" in form.settings or any(isinstance(effect, VectorOp) for effect in effects):
            instruction = self._with_rate(form, instruction)
        return instruction if self._is_available(instruction) else None

    def build_pseudo(self, form: InstructionForm) -> Pseudo:
        """Return the pseudo-instruction of a form. Its expansion is parsed only when it is used."""
        syntax, expands = form.settings["syntax"], form.settings["expands"]
        text = " ".join(form.text("syntax").split())
        names = SLOT.findall(text)
        lines = expands.value if isinstance(expands.value, list) else [expands]
        if not text or not lines:
            raise Diagnostic("a pseudo-instruction needs some text, and an instruction", syntax.span)
        if twice := [name for name in names if names.count(name) > 1]:
            raise Diagnostic(f"`{twice[0]}` stands twice in the syntax", _span_of_word(syntax, twice[0]))
        for line in lines:
            for name in SLOT.findall(form.expand(line)):
                if name not in names:
                    place = _span_of_word(line, name)
                    raise Diagnostic(f"`{name}` is not in the syntax", place, suggestion(name, names))
        kinds = {name: self._kind(form, name) for name in names}
        return Pseudo(text, kinds, tuple(map(form.expand, lines)), syntax.span)

    def _with_accumulators(self, form: InstructionForm, effects: tuple[Effect, ...]) -> tuple[Effect, ...]:
        """Return the effects with each `wide` operand that is an accumulator, and so no pair, made whole."""
        names = []
        for node in form.settings["wide"].value if "wide" in form.settings else ():
            if node.value in form.operands or node.value in self.machine.registers:
                kind = self._kind(form, node.value)
                files = self.machine.registers
                if isinstance(kind, RegisterKind) and kind.lanes == 1 and files[kind.file].is_accumulator:
                    names.append(node.value)
        return join_accumulators(effects, names) if names else effects

    def _in_memories(self, form: InstructionForm, effects: tuple[Effect, ...]) -> tuple[Effect, ...]:
        """Return the effects with each access limited to the memory that an operand of its address names."""
        names = self.machine.memory.names
        limited = list(effects)
        for position, effect in enumerate(effects):
            if not isinstance(effect, Load | Store):
                continue
            for ref in refs(effect.address):
                node = form.operands.get(ref.name)
                if node and isinstance(node.value, dict) and "memory" in node:
                    name, place = form.expand(node["memory"]), node["memory"].span
                    if name not in names:
                        raise Diagnostic(f"`memory.banks` has no `{name}`", place, suggestion(name, names))
                    if effect.memory not in (None, names.index(name)):
                        raise Diagnostic("the operands of this address name different memories", place)
                    limited[position] = effect = evolve(effect, memory=names.index(name))
        return tuple(limited)

    def _lane_operands(self, form: InstructionForm) -> tuple[LaneOperand, ...]:
        """Return the operands that `lanes` lists, and with them any pairs that `wide` does."""
        if "lanes" not in form.settings:
            return ()
        declared = {name: (form.expand(node), node.span) for name, node in form.settings["lanes"].items()}
        for node in form.settings["wide"].value if "wide" in form.settings else ():
            declared[node.value] = "i64", node.span
        operands = []
        for name, (text, span) in declared.items():
            if name not in form.operands and name not in self.machine.registers:
                raise Diagnostic(f"there is no operand `{name}`", span, suggestion(name, form.operands))
            if text not in LANE_TYPES:
                raise Diagnostic(f"a lane cannot hold `{text}`", span, f"use one of {', '.join(LANE_TYPES)}")
            kind = self._kind(form, name)
            if not isinstance(kind, RegisterKind | SourceKind | ResultKind):
                raise Diagnostic(f"`{name}` has lanes, so it must be a register", span)
            registers = kind.lanes if isinstance(kind, RegisterKind) else 1
            bits = self.machine.registers[kind.file].bits if kind.file else WORD_BITS
            if kind.file and self.machine.registers[kind.file].is_accumulator:
                bits = WORD_BITS  # its lanes are those of its low word
            if registers * bits < LANE_TYPES[text].bits or bits == 1:
                raise Diagnostic(f"`{name}` is too narrow for a lane of `{text}`", span)
            operands.append(LaneOperand(name, LANE_TYPES[text], registers, bits))
        return tuple(operands)

    def _with_rate(self, form: InstructionForm, instruction: Instruction) -> Instruction:
        """Check a vector instruction, and return it with its rate."""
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
                raise Diagnostic(message, _span_of_word(does, space), suggestion(space, pads))
        return evolve(instruction, rate=form.integer("rate", 1))

    def _is_available(self, instruction: Instruction) -> bool:
        """Return whether the machine has the units, PEs, registers and loop level that it needs."""
        if not instruction.reservations or instruction.pes == frozenset():
            return False
        for operand in instruction.operands:
            kind = operand.kind
            if isinstance(kind, RegisterKind) and self.machine.registers[kind.file].count < kind.lanes:
                return False
        levels = (effect.level for effect in instruction.effects if isinstance(effect, SetCount))
        return all(level < self.machine.loops.depth for level in levels)

    def _pes(self, form: InstructionForm, effects: tuple[Effect, ...]) -> frozenset[PE] | None:
        grid, where = self.machine.grid, form.settings.get("where")
        if grid is None:
            if where:
                raise Diagnostic("`where` picks PEs, but there is no [grid]", where.key)
            return None
        pes = selected_pes(where, grid) if where else self.all_pes
        return pes & self.ported_pes if any(isinstance(effect, Load | Store) for effect in effects) else pes

    def _reservations(self, form: InstructionForm, latency: int) -> tuple[Reservation, ...]:
        """Return those of a form's alternative reservation tables for which there are enough units."""
        uses: list[TomlNode] = form.settings["uses"].value if "uses" in form.settings else []
        alternatives = [node.value for node in uses if isinstance(node.value, list)]
        if 0 < len(alternatives) < len(uses):
            raise Diagnostic("`uses` is a list of units, or a list of such lists", form.settings["uses"].span)
        tables = []
        for nodes in alternatives or [uses]:
            table = self._parse_uses(form, nodes, latency) + self._spare(form, latency)
            if all(table.count(use) <= self.machine.units[use.unit] for use in table):
                tables.append(self.shared_reservations.setdefault(table, table))
        return tuple(tables)

    def _spare(self, form: InstructionForm, latency: int) -> Reservation:
        return (
            self._parse_uses(form, form.settings["spare"].value, latency) if "spare" in form.settings else ()
        )

    def _parse_uses(self, form: InstructionForm, nodes: list[TomlNode], latency: int) -> Reservation:
        return tuple(use for node in nodes for use in self._parse_use(form, node, latency))

    def _parse_use(self, form: InstructionForm, node: TomlNode, latency: int) -> list[UnitUse]:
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

    def _build_operands(
        self, form: InstructionForm, text: str, effects: tuple[Effect, ...], latency: int
    ) -> Iterator[Operand]:
        """Yield the operands in the order of the syntax, and then the implicit ones."""
        syntax, does = form.settings["syntax"], form.settings["does"]
        shown = SLOT.findall(text)
        reads: list[Ref] = []
        for effect in effects:
            reads += refs(*inputs(effect), effect.guard)
        read_names = {ref.name for ref in reads}
        mentions = reads + [effect.target for effect in effects if isinstance(effect, Assign | Load)]
        labels = [e.label for e in effects if isinstance(e, Branch | SkipLoop | SetCount) and e.label]
        labels += [e.end for e in effects if isinstance(e, SetCount) and e.end]
        match effects:
            case (Branch(name),) if form.assembly_only and isinstance(self._kind(form, name), RegisterKind):
                labels = []  # it jumps through a register, which it reads
                mentions.append(Ref(name))
                read_names.add(name)
        used = [*(ref.name for ref in mentions), *labels]
        for name in dict.fromkeys([*shown, *used]):
            if shown.count(name) > 1 and not form.assembly_only:
                raise Diagnostic(f"`{name}` stands twice in the syntax", _span_of_word(syntax, name))
            if name not in shown and not self._is_implicit(form, name):
                hint = suggestion(name, shown)
                raise Diagnostic(f"`{name}` is not in the syntax", _span_of_word(does, name), hint)
            operand = self._build_operand(form, name, name in read_names, effects, latency)
            lanes = {ref.lane for ref in mentions if ref.name == name}
            if misuse := _describe_misuse(operand, name in labels, lanes):
                raise Diagnostic(f"`{name}` {misuse}", _span_of_word(does, name))
            yield self.shared_operands.setdefault(operand, operand)
        if unused := [name for name in shown if name not in used]:
            raise Diagnostic(f"`does` never uses `{unused[0]}`", _span_of_word(syntax, unused[0]))

    def _build_operand(
        self, form: InstructionForm, name: str, is_read: bool, effects: tuple[Effect, ...], latency: int
    ) -> Operand:
        node = form.operands.get(name)
        details = node.plain() if node and isinstance(node.value, dict) else {}
        if details.get("lead") and details.get("advance"):
            raise Diagnostic(f"`{name}` cannot have both a `lead` and an `advance`", form.operands[name].span)
        kind = self._kind(form, name)
        writes = [e for e in effects if isinstance(e, Assign | Load) and e.target.name == name]
        is_main_result = bool(writes) and not _is_post_increment(name, effects)
        inherits_advance = is_read and isinstance(kind, RegisterKind | SourceKind) and not details.get("lead")
        advance = form.settings["advance"].value if inherits_advance and "advance" in form.settings else 0
        operand = Operand(
            name,
            kind,
            read=is_read,
            written=bool(writes),
            conditional=any(map(_may_keep_old_value, writes)),
            latency=details.get("latency", latency if is_main_result else 1),
            lead=details.get("lead", 0),
            forwarded=details.get("forwarded", False),
            bypass=details.get("bypass", False),
            advance=details.get("advance", advance),
            early=details.get("early", False) or details.get("transient", False),
            transient=details.get("transient", False),
        )
        if self.machine.pipeline is HazardPolicy.EXPOSED:
            if operand.advance:
                place = form.operands[name] if "advance" in details else form.settings["advance"]
                raise Diagnostic("an exposed pipeline has no `advance`", place.span)
            if operand.lead or operand.bypass:
                raise Diagnostic("an exposed pipeline has no `lead` or `bypass`", form.operands[name].span)
        return operand

    def _is_implicit(self, form: InstructionForm, name: str) -> bool:
        """Return whether an operand may be left out of the syntax, since it can be only one register."""
        if name not in form.operands and name not in self.machine.registers:
            return False
        kind = self._kind(form, name)
        if not isinstance(kind, RegisterKind):
            return False
        if form.assembly_only and kind.subset:
            return len(kind.subset) == 1
        return self.machine.registers[kind.file].count == 1

    def _kind(self, form: InstructionForm, name: str) -> OperandKind:
        node = form.operands.get(name)
        if node is None:
            if name in self.machine.registers:
                return RegisterKind(name)
            hint = f'give its kind, as in `operands = {{ {name} = "s16" }}`'
            raise Diagnostic(
                f"the operand `{name}` has no kind", _span_of_word(form.settings["syntax"], name), hint
            )
        kind_node = node["kind"] if isinstance(node.value, dict) else node
        text = form.expand(kind_node)
        if text not in self.kinds:
            self.kinds[text] = self._parse_kind(text, kind_node.span)
        kind = self.kinds[text]
        if isinstance(kind, SourceKind) and "immediate" in form.settings.get("fixed", ()):
            kind = evolve(kind, immediate=None)  # a constant occupies the field
        if isinstance(kind, SourceKind) and kind_node is not node:
            return evolve(kind, own=node.get("own", ""))
        if isinstance(kind, LabelKind) and kind_node is not node:
            return LabelKind(node.get("immediate", False), self._reach(form, node))
        if isinstance(kind, ImmediateKind) and kind_node is not node:
            return evolve(kind, is_address=node.get("address", False), is_scaled=node.get("scaled", False))
        return kind

    def _reach(self, form: InstructionForm, label: TomlNode) -> ImmediateKind | None:
        """Return the distances that a relative label may have. By default they span the largest program."""
        if not label.get("relative"):
            return None
        if self.machine.grid or not self.machine.word_bits:
            raise Diagnostic("a relative label needs an [encoding], and no [grid]", label["relative"].key)
        if "range" not in label:
            slots = max(self.machine.units.values(), default=1)
            size = self.machine.max_bundles * slots * -(-self.machine.word_bits // 8)
            return ImmediateKind(-size, size - 1)
        if reach := immediate_kind(form.expand(label["range"]), label["range"].span):
            return reach
        raise Diagnostic("expected a range, such as `s12*2`", label["range"].span)

    def _parse_kind(self, text: str, span: Span) -> OperandKind:
        file, _, lanes = text.partition("*")
        grid = self.machine.grid
        if file in self.machine.registers and lanes in ("", "2", "4"):
            return RegisterKind(file, int(lanes or 1))
        first, _, last = text.partition("-")
        for each in self.machine.registers.values():
            if first in each.indices and each.indices.get(last, -1) >= each.indices[first]:
                return RegisterKind(each.name, 1, range(each.indices[first], each.indices[last] + 1))
        if text == "label":
            return LabelKind()
        if text == "s64":
            return DOUBLE_WORD
        if text in _MESH_KINDS:
            if grid is None:
                raise Diagnostic(f"only a machine with a [grid] has operands of kind `{text}`", span)
            if text == "source":
                return SourceKind(self.private_class, self.immediate, "grid.zero" in self.machine.rules)
            return ResultKind(self.private_class) if text == "result" else SourceKind(None, None)
        if kind := immediate_kind(text, span):
            return kind
        hint = suggestion(text, [*self.machine.registers, "label", *_MESH_KINDS])
        raise Diagnostic(
            f"unknown kind `{text}`", span, hint or "use a register class, or a range such as `s16`"
        )


def _beyond_the_compiler(instruction: Instruction) -> str | None:
    """Return what an instruction does that only the simulator can follow, if it does any such thing."""
    if any(operand.kind == DOUBLE_WORD for operand in instruction.operands):
        return "has a 64-bit immediate"
    for effect in instruction.effects:
        for expr in inputs(effect):
            for part in subexpressions(expr):
                if isinstance(part, Overwritten):
                    return "reads the memory that it stores to"
                if isinstance(part, Apply) and part.opcode == "ffma":
                    return "does `fma`"
    return None


def _may_keep_old_value(write: Assign | Load) -> bool:
    return write.guard is not None and not (isinstance(write, Load) and write.zero_when_off)


def _is_post_increment(name: str, effects: tuple[Effect, ...]) -> bool:
    """Return whether a result is made beside an access, and so need not wait for the memory."""
    loaded = [effect.target.name for effect in effects if isinstance(effect, Load)]
    if loaded:
        return name not in loaded
    addresses = [effect.address for effect in effects if isinstance(effect, Store)]
    return any(ref.name == name for ref in refs(*addresses))


def _describe_misuse(operand: Operand, is_target: bool, lanes: set[int]) -> str | None:
    """Return how the meaning uses an operand in a way that its kind forbids, if it does."""
    kind = operand.kind
    if is_target != isinstance(kind, LabelKind) or (is_target and lanes):
        return "must be of kind `label` where it is branched to, and nowhere else"
    if operand.written and not isinstance(kind, RegisterKind | ResultKind):
        return "is assigned, so it must be a register or a result"
    if isinstance(kind, ResultKind) and (operand.read or operand.conditional):
        return "is a result, so it is always written and never read"
    if max(lanes, default=0) >= operand.lanes:
        return f"has no register number {max(lanes)}"
    return None


def _check_vector_operands(instruction: Instruction, machine: Machine, does: TomlNode) -> None:
    """Check that, apart from its lanes, a vector or a mask is only copied or combined bit by bit."""

    def width(ref: Ref) -> int:
        kind = instruction.operand(ref.name).kind
        is_vector = isinstance(kind, RegisterKind) and machine.registers[kind.file].holds_lanes
        return (
            machine.registers[kind.file].bits if is_vector and isinstance(kind, RegisterKind) else WORD_BITS
        )

    for effect in instruction.effects:
        words, widths = list(refs(effect.guard, *inputs(effect))), {WORD_BITS}
        match effect:
            case Assign(target, Packed(meaning)):
                in_lanes = [operand.name for operand in meaning.operands]
                words = [ref for ref in words if ref.name not in in_lanes]
                words += [target] if meaning.result.bits == WORD_BITS else []
            case Assign(target, value) if width(target) != WORD_BITS and is_bitwise(value):
                words, widths = list(refs(value)), {width(target)}
            case Load(count=1) | Assign():
                words.append(effect.target)
            case Store(count=count) if count > 1:
                words = list(refs(effect.guard, effect.address))
        if wrong := next((ref for ref in words if width(ref) not in widths), None):
            hint = "list it under `lanes` to work on its elements"
            raise Diagnostic(
                f"`{wrong.name}` has another width than this needs", _span_of_word(does, wrong.name), hint
            )


def _parse_effects(form: InstructionForm, in_lanes: tuple[LaneOperand, ...]) -> tuple[Effect, ...]:
    """Parse a form's `does` and `guard`, and point any error at its place in the ISA file."""
    lists = (form.settings[key].plain() if key in form.settings else () for key in OperandTypes._fields)
    types = OperandTypes(*map(tuple, lists))
    texts = {key: form.text(key) for key in ("does", "guard")}
    try:
        if in_lanes:
            effects = parse_lane_meaning(texts["does"], in_lanes, texts["guard"])
        else:
            effects = parse_meaning(texts["does"], types, texts["guard"])
    except Diagnostic as problem:
        span = problem.span
        key = "guard" if span and texts["guard"] and span.source.text == texts["guard"] else "does"
        expanded = None if texts[key] == form.settings[key].value else f"this form reads `{texts[key]}`"
        place = _span_of_word(form.settings[key], span.text if span else "")
        raise Diagnostic(problem.message, place, problem.hint or expanded) from None
    if not effects:
        raise Diagnostic(
            "`does` is empty", form.settings["does"].span, "an empty bundle needs no instruction"
        )
    return effects


def _span_of_word(node: TomlNode, word: str) -> Span:
    """Return the place of a word in a string value, or of the whole value if a variable gave the word."""
    found = re.search(rf"(?<!\w){re.escape(word)}(?!\w)", node.span.text) if word else None
    if not found:
        return node.span
    return Span(node.span.source, node.span.line, node.span.column + found.start(), len(word))
