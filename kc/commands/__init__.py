"""The commands, one to a module, each imported only when it runs.

A command's module has two functions:

    def configure(parser: ArgumentParser) -> None     declares its arguments
    def run(args: Namespace) -> int                   returns the exit status

Results go to standard output. Bad input raises a `Diagnostic`; flags that do not go together raise
`UsageError`. The module's docstring is the description that `kc COMMAND --help` prints.
"""

from argparse import ArgumentParser, RawDescriptionHelpFormatter
from importlib import import_module

# Each command's name, which is also its module's, and its line in `kc --help`.
COMMANDS = {
    "compile": "compile a kernel, and print its annotated listing",
    "run": "run a kernel: interpreted, or compiled, simulated and checked",
    "sim": "simulate assembly or a binary, cycle by cycle",
    "asm": "check assembly, and make a binary or hex of it",
    "disasm": "turn a binary back into assembly",
    "pipeline": "software-pipeline hand-written assembly",
    "compare": "compare the schedulers, or the placers, side by side",
    "map": "map a bare data-flow graph onto a mesh",
    "schedule": "modulo-schedule a bare dependence graph",
    "graph": "draw a kernel's dependence or load/store graph, or a target's architecture",
    "explore": "sweep kernels over variations of a target",
    "import": "write a C function or a model as kernel source",
    "export": "write the files that a real machine's own tools take",
    "targets": "list the built-in targets",
    "isa": "start, test and document ISA files",
    "completion": "print a completion script for bash, zsh or fish",
}


class UsageError(Exception):
    """Arguments that each parse, but make no sense together."""


def new_parser(name: str, description: str | None) -> ArgumentParser:
    """Return a parser that takes no abbreviations, since adding a flag could break one that works today."""
    return ArgumentParser(
        name, description=description, allow_abbrev=False, formatter_class=RawDescriptionHelpFormatter
    )


def parser_for(command: str) -> ArgumentParser:
    """Import a command, and return the parser of its arguments."""
    module = import_module(f"kc.commands.{command}")
    parser = new_parser(f"kc {command}", module.__doc__)
    module.configure(parser)
    return parser
