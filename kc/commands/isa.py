"""Start, test and document ISA files."""

from __future__ import annotations

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

from isa.load import builtin_names, load_for_assembly, load_machine
from isa.schema import SCHEMA
from kc import authoring
from kc.commands import UsageError
from kc.views.machine import render_instructions, render_pseudos, render_reference
from kc.views.progress import progress
from kc.views.terminal import show
from kc.views.text import GOOD, POOR, count, fact
from lang.diagnostics import Diagnostic, suggestion
from lang.files import write_whole

_TARGET = "a name from `kc targets`, or the path of an ISA file"


def configure(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="new|check|show|schema")

    new = actions.add_parser("new", help="write a commented, working ISA file")
    new.add_argument("file", nargs="?", metavar="FILE", help="by default, standard output")
    new.add_argument("-o", dest="output", metavar="FILE", help="the same as FILE")
    new.add_argument("--extends", metavar="T", help="make it a variant of this target, not a new VLIW")
    new.set_defaults(action=_new)

    check = actions.add_parser("check", help="look for mistakes, then compile and run a few kernels")
    check.add_argument("target", metavar="T", help=_TARGET)
    check.set_defaults(action=_check)

    page = actions.add_parser("show", help="print a target's reference")
    page.add_argument("target", metavar="T", help=_TARGET)
    page.add_argument("mnemonic", nargs="?", metavar="MNEMONIC", help="show only this instruction")
    page.set_defaults(action=_show)

    actions.add_parser("schema", help="print the JSON Schema of ISA files").set_defaults(action=_schema)


def run(args: Namespace) -> int:
    return int(args.action(args) or 0)


def _new(args: Namespace) -> None:
    if args.file and args.output:
        raise UsageError("give FILE or -o, not both")
    path = args.file or args.output
    base = args.extends
    template = Path(authoring.__file__).with_name("variant.toml" if base else "vliw.toml")
    text = template.read_text(encoding="utf-8")
    if base:
        load_machine(base)
        base = base if base in builtin_names() else os.path.relpath(base, os.path.dirname(path or "") or ".")
        text = text.replace("$base", json.dumps(base, ensure_ascii=False))
    if path is None:
        sys.stdout.write(text)
    elif os.path.isfile(path):
        raise Diagnostic(f"{path} already exists", hint="choose another name, or remove it first")
    else:
        write_whole(path, text)


def _check(args: Namespace) -> int:
    from kc.authoring.checks import CHECKS  # imported late, since it needs the whole compiler
    from kc.authoring.never_chosen import never_chosen

    load_for_assembly(args.target)  # for the errors in forms that the compiler does without
    machine = load_machine(args.target)
    status = 0
    show(
        fact("ok", f"{machine.name} loads, with {count(len(machine.instructions), 'instruction form')}", GOOD)
    )
    for unused in never_chosen(machine):
        show(fact("note", str(unused)))
    for claim, check in CHECKS.items():
        with progress() as tell:
            tell(f"checking that {claim}")
            # A place in the file is blamed only once.
            problems = {problem.span or problem.message: problem for problem in check(machine)}
        show(fact("FAILED", claim, POOR) if problems else fact("ok", claim, GOOD))
        sys.stdout.flush()
        for problem in problems.values():
            print(problem, file=sys.stderr)
            status = 1
    return status


def _show(args: Namespace) -> None:
    machine = load_for_assembly(args.target)
    family = f"{args.mnemonic or ''}.".lower()  # `ld` stands for `ld.i8` too
    chosen = [
        i for i in machine.instructions if args.mnemonic and f"{i.mnemonic}.".lower().startswith(family)
    ]
    pseudos = [p for p in machine.pseudos if args.mnemonic and f"{p.mnemonic}.".lower().startswith(family)]
    if args.mnemonic and not chosen and not pseudos:
        hint = suggestion(args.mnemonic, [instruction.mnemonic for instruction in machine.instructions])
        raise Diagnostic(f"{machine.name} has no instruction `{args.mnemonic}`", hint=hint)
    if args.mnemonic:
        show([*render_instructions(machine, chosen), *render_pseudos(machine, pseudos)])
    else:
        show(render_reference(machine))


def _schema(_: Namespace) -> None:
    print(json.dumps(SCHEMA, indent=1))
