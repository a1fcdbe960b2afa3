"""List the built-in targets. `kc isa show T` describes one in full."""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from isa.load import builtin_names, read_document
from kc.views.terminal import show
from kc.views.text import fact


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print a JSON list")


def run(args: Namespace) -> int:
    descriptions = {name: read_document(name).get("description") for name in builtin_names()}
    if args.json:
        print(json.dumps([{"name": name, "description": text} for name, text in descriptions.items()]))
    else:
        for name, text in descriptions.items():
            show(fact(name, text))
    return 0
