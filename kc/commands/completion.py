"""Print a script that completes kc's commands, flags and their values.

bash    eval "$(kc completion bash)"
zsh     eval "$(kc completion zsh)"
fish    kc completion fish | source
"""

from __future__ import annotations

from argparse import Action, ArgumentParser, Namespace
from importlib import import_module
from typing import Any

import shtab

from isa.load import builtin_names
from kc.commands import COMMANDS

_PATHS = ("FILE", "DIR", "G.dot", "LOOP.s")  # the metavars of arguments that name a file or a folder


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])


def run(args: Namespace) -> int:
    parser = _CompletingParser("kc")
    parser.add_argument("--version", action="version")
    commands = parser.add_subparsers()
    for name, summary in COMMANDS.items():
        import_module(f"kc.commands.{name}").configure(commands.add_parser(name, help=summary))
    if args.shell == "zsh":
        print("(( $+functions[compdef] )) || { autoload -U compinit && compinit }")
    print(shtab.complete(parser, args.shell))
    return 0


class _CompletingParser(ArgumentParser):
    """A parser that is only described to shtab, and never parses."""

    def __init__(self, *args: Any, **details: Any) -> None:
        super().__init__(*args, **details)
        self.register("action", None, _CompletedValue)


class _CompletedValue(Action):
    """An argument that takes a value. Its metavar says what the shell offers for it."""

    def __init__(self, **details: Any) -> None:
        super().__init__(**details)
        if self.metavar in _PATHS:
            self.complete = shtab.FILE
        elif self.metavar == "T":
            self.complete = _targets_and_files()


def _targets_and_files() -> Any:
    """Return shtab's description, for each shell, of how to offer the built-in targets beside files."""
    names = " ".join(builtin_names())
    return {
        "bash": "_kc_targets_and_files",
        "zsh": "_kc_targets_and_files",
        "fish": f"{names} {shtab.FILE['fish']}",
        "preamble": {
            "bash": f'_kc_targets_and_files() {{ compgen -f -W "{names}" -- "$1"; }}',
            "zsh": f"_kc_targets_and_files() {{ compadd -- {names}; _files; }}",
        },
    }
