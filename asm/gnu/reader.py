"""Makes a program of one function in a GNU-style file.

Such a file does not say what its function takes. That comes from a signature, or from kc's own directives in
comments that start with `kc:`, which `kc export` writes.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from attrs import evolve, frozen

from asm.directives import DirectiveReader, named_machine
from asm.gnu.convention import with_convention
from asm.gnu.jump_tables import with_jump_tables
from asm.gnu.loops import pair_loop_marks
from asm.gnu.sections import Module, read_module
from asm.gnu.statements import Kind, Statement, read_statements
from asm.matcher import register_names
from asm.parser import parse_code
from asm.printer import format_directives
from asm.program import Bundle, Program
from asm.tokens import LABEL, LineScanner
from isa.model import Machine
from lang.diagnostics import Diagnostic, Source, Span, suggestion
from lang.signature import Signature

_GNU_DIRECTIVE = re.compile(r"^[^\S\n]*\.(?:text|globa?l|section|file|type)\b(?!:)", re.MULTILINE)
_OUR_COMMENT = re.compile(r"[^\w\s]*\s*kc:(?=\s*\.)")
_MODIFIED_LABEL = re.compile(rf"%\w+\(({LABEL.pattern})\)")
_OF_SIGNATURE = (".cdata", ".kernel", ".assume", ".ignore", ".default", ".aligned", ".argument", ".result")


@frozen
class GnuFunction:
    """A function as a program, and where it stands in its file."""

    program: Program
    source: Source
    statements: list[Statement]  # its labels and instructions
    addresses: frozenset[str]  # the symbols whose values are only kc's choice
    has_signature: bool


def is_gnu(source: Source) -> bool:
    return bool(_GNU_DIRECTIVE.search(source.text))


def interface_comments(program: Program) -> Iterator[str]:
    """Yield the comments that tell `read_function` how to call a program that keeps to the convention."""
    signature = evolve(program.signature, parameters=program.signature.passed)
    interface = Program(program.machine, signature, (), cores=program.cores, overreads=program.overreads)
    for directive in format_directives(interface):
        if directive.startswith(".target") and program.machine.reference != program.machine.name:
            continue  # the file is to be linked elsewhere, where the path would mean nothing
        # A function that finds its data through plain addresses has no signature in kc's terms.
        if not (directive.startswith(_OF_SIGNATURE) and program.signature.at_address_zero):
            yield f"{program.machine.style.comment} kc: {directive}"


def read_function(
    source: Source, machine: Machine | None = None, signature: Signature | None = None
) -> GnuFunction:
    """Read the function that the signature names, or else the file's only one."""
    ours = list(_our_directives(source))
    machine = machine or _named_machine(source, ours)
    header = DirectiveReader(machine)
    if signature:
        header.declare(signature)
    for line in ours:
        if not (signature and line.text.lstrip().lower().startswith(_OF_SIGNATURE)):
            header.read(line)
    module = read_module(read_statements(source, machine), machine)
    has_signature = "kernel" in header.seen
    name = _choose_function(source, module, header.signature.name if has_signature else None)
    program = header.program()
    if not has_signature:
        program = evolve(program, signature=Signature(name or "kernel", ()))
    if not program.arguments and program.result is None:
        program = with_convention(program)
    statements = module.functions[name]
    addresses = module.addresses | dict(_addresses_named_at(statements, module))
    bundles = _parse_function(statements, machine, module.constants | addresses)
    bundles = with_jump_tables(bundles, module.code_addresses)
    if not (machine.loops.start or machine.word_bits):  # a binary can mark only loops that lie in one piece
        bundles = pair_loop_marks(bundles)
    program = evolve(program, bundles=bundles, arrays=(*module.arrays, *program.arrays))
    return GnuFunction(program, source, statements, frozenset(addresses), has_signature)


def _our_directives(source: Source) -> Iterator[LineScanner]:
    for number, text in enumerate(source.text.split("\n"), 1):
        if found := _OUR_COMMENT.match(text, len(text) - len(text.lstrip())):
            yield LineScanner(source, number, " " * found.end() + text[found.end() :], "\n")


def _named_machine(source: Source, ours: list[LineScanner]) -> Machine:
    for line in ours:
        if line.tokens[1].folded == "target":
            return named_machine(Source(source.name, "\n" * (line.number - 1) + line.text))
    raise Diagnostic("this file does not say which machine it is for", Span(source, 1), "give --target")


def _choose_function(source: Source, module: Module, name: str | None) -> str:
    functions = list(module.functions)
    if name in functions:
        return name
    if len(functions) == 1:
        return functions[0]
    if not functions:
        raise Diagnostic("this file has no instructions", Span(source, 1))
    listed = ", ".join(filter(None, functions))
    if name is None:
        message = f"this file has several functions: {listed}"
        raise Diagnostic(message, Span(source, 1), "name one in --signature")
    hint = suggestion(name, functions) or f"it has {listed}"
    raise Diagnostic(f"this file has no function `{name}`", Span(source, 1), hint)


def _addresses_named_at(statements: list[Statement], module: Module) -> Iterator[tuple[str, int]]:
    """Yield each label that a modifier takes, with the address that the instruction at that label names.

    That is how the low part of an address, as in `%pcrel_lo(label)`, refers to the high part.
    """
    taken = {name for statement in statements for name in _MODIFIED_LABEL.findall(statement.text)}
    for position, label in enumerate(statements):
        if label.kind is Kind.LABEL and label.name in taken:
            line = next(each for each in statements[position:] if each.kind is Kind.INSTRUCTION).scanner()
            while line.next.text and line.next.text != "(":
                line.at += 1
            if (address := line.expression(module.constants | module.addresses)) is not None:
                yield label.name, address


def _parse_function(
    statements: list[Statement], machine: Machine, symbols: dict[str, int]
) -> tuple[Bundle, ...]:
    registers = register_names(machine)
    lines = []
    for statement in statements:
        if statement.kind is Kind.INSTRUCTION:
            lines.append(statement.scanner())
        elif LABEL.fullmatch(statement.name) and statement.name.lower() not in registers:
            text = f"{statement.name}:".rjust(statement.span.column + len(statement.name))
            lines.append(LineScanner(statement.span.source, statement.span.line, text, "\n"))
    try:
        return parse_code(lines, machine, symbols, statements[0].span)
    except Diagnostic as problem:
        known = {*symbols, *registers, *(statement.name for statement in statements)}
        raise _explain_call(problem, statements, known) from None


def _explain_call(problem: Diagnostic, statements: list[Statement], known: set[str]) -> Diagnostic:
    """Add a hint to the error for what looks like a call: one word, and then a symbol from elsewhere."""
    for statement in statements:
        if problem.span and statement.span.line == problem.span.line:
            found = re.fullmatch(rf"[\s{{]*\w+\s+({LABEL.pattern})(?:@\w+)?[\s}}]*", statement.text)
            if found and found[1] not in known:
                hint = (
                    f"`{found[1]}` lies outside this function, and kc runs only functions that call nothing"
                )
                return Diagnostic(problem.message, problem.span, hint)
    return problem
