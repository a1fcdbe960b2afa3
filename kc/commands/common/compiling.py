"""What the commands that compile one kernel share: their arguments, and the way from those to a `Build`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, TextIO, get_args

from isa.load import load_machine
from kc import flags
from kc.build import Build, build, seeded_inputs
from kc.commands import UsageError
from kc.commands.common import sources
from kc.views.progress import progress
from kc.views.stages import Stage, dump
from lang import typed
from lang.front_ends import check_unit

if TYPE_CHECKING:
    from lang.inputs import Case


def add_arguments(parser: ArgumentParser, *, needs_target: bool = True, needs_file: bool = True) -> None:
    """Add the kernel file, the target, `--emit` and the compilation flags."""
    parser.add_argument(
        "file", nargs=None if needs_file else "?", metavar="FILE", help="a .k, .c or .tflite file"
    )
    sources.add_more_files(parser)
    flags.add_target(parser, required=needs_target)
    parser.add_argument(
        "--emit", choices=get_args(Stage), help="show the kernel at this stage of compilation"
    )
    flags.add_compilation_flags(parser)


def add_data(parser: ArgumentParser) -> None:
    """Add the two ways to give a kernel its data: `--input` and `--set`."""
    parser.add_argument("--input", metavar="FILE", help="the data, as .json, .jsonl or .npz")
    flags.add_settings(parser)


def cases_from(args: Namespace, kernel: typed.Kernel, built: Build | None = None) -> list[Case]:
    """Return the cases in the file of `--input`, or else one of random data."""
    from lang.inputs import Case, read_cases  # imported late, to keep start-up light

    if args.input and args.settings:
        raise UsageError("--set is for made-up data, so it cannot go with --input")
    if args.input:
        return read_cases(args.input, kernel.signature)
    settings = dict(args.settings)
    return [Case(built.random_inputs(settings) if built else seeded_inputs(kernel, settings, args.seed))]


def kernel_from(args: Namespace) -> typed.Kernel:
    """Read and check the kernel that the arguments name."""
    return check_unit(sources.unit_from(args, args.file))


def build_from(args: Namespace, kernel: typed.Kernel, emit_to: TextIO) -> Build:
    """Compile a kernel as the arguments ask, and print the stage of `--emit` to `emit_to`."""
    machine = load_machine(args.target)
    with progress() as tell:
        built = build(kernel, machine, flags.options_from(args), tell)
    if args.emit:
        print(dump(built, args.emit).rstrip("\n"), file=emit_to)
    return built
