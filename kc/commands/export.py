"""Write the files that a real machine's own tools take, with the kernel as plain C to compare against."""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping
from pathlib import Path

from asm.printer import format_program
from isa.load import load_machine
from isa.model import ExportFormat
from kc.build import Build
from kc.commands.common import compiling, sources
from kc.commands.common.outputs import write_folder
from kc.export.c_source import c_files
from kc.export.cgra import cgra_files
from kc.export.drop_in import drop_in_header, linked_unit
from kc.export.elf import elf_object
from kc.export.gnu import gnu_assembly
from lang.front_ends import check_unit, is_c
from lang.translation import Unit


def configure(parser: ArgumentParser) -> None:
    compiling.add_arguments(parser)
    parser.add_argument("-o", dest="output", required=True, metavar="DIR", help="the folder to write to")
    compiling.add_data(parser)


def run(args: Namespace) -> int:
    unit = sources.unit_from(args, args.file)
    if is_c(args.file) and (machine := load_machine(args.target)).export is ExportFormat.GNU:
        unit = linked_unit(unit, machine, args.align)
        _adapt_flags_to_c(args)
    built = compiling.build_from(args, check_unit(unit), sys.stderr)
    inputs = [args.file, *built.kernel.files, args.target, args.input]
    write_folder(args.output, _files(built, unit, args), inputs)
    return 0


def _adapt_flags_to_c(args: Namespace) -> None:
    args.align = None  # the front end says what each version of the function may assume
    members = [name for name, _ in args.typical if "." in name]
    for name in members:
        print(
            f"note: --typical {name} has no effect, since a linked function loads its members",
            file=sys.stderr,
        )
    args.typical = tuple(pair for pair in args.typical if pair[0] not in members)


def _files(built: Build, unit: Unit, args: Namespace) -> Mapping[str, str | bytes]:
    if built.program.machine.export is ExportFormat.OPENEDGE:
        first, *others = compiling.cases_from(args, built.kernel, built)
        if others:
            print(f"note: memory.csv holds the first of the {1 + len(others)} cases", file=sys.stderr)
        built.run_checked(first.inputs)
        return cgra_files(built.program, first.inputs)
    program, origin = built.program, built.kernel.c_function
    machine, name = program.machine, built.kernel.signature.name
    files: dict[str, str | bytes] = {}
    if machine.export is ExportFormat.GNU and program.cores == 1:
        mangled = origin.symbol if origin else None
        files[f"{name}.s"] = gnu_assembly(program, mangled)
        if machine.elf and machine.word_bits:
            files[f"{name}.o"] = elf_object(program, mangled)
        if origin:
            files |= drop_in_header(program.signature.name, origin, unit.c.alignment, unit.c.no_alias)
    else:
        if machine.export is ExportFormat.GNU:
            print("note: code for several cores is no C function, so this is kc's own text", file=sys.stderr)
        files[f"{name}.s"] = format_program(program, str(Path(args.output, f"{name}.s")))
    if not origin:  # otherwise the C to compare against is the user's own
        files |= c_files(built.kernel, program.signature.alignment or machine.alignment)
    return files
