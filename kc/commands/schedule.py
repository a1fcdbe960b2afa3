"""Modulo-schedules a bare dependence graph, written in DOT:

    digraph {
      graph [units="mem:2,mul:1"]
      a [unit=mem]; b [unit=mul]
      a -> b [delay=3]
      b -> b [delay=2, distance=1]
    }

A node holds its unit, if it has one, for one cycle. Delays and units that the file leaves out come from
`--target`; without it, a missing delay is 1. The graphs of CGRA tools are read as they are, and a note
says how.
"""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from backend.dot.scheduling import read_graph
from backend.dot.syntax import read_dot_source
from backend.schedule.result import max_live
from backend.schedule.search import modulo_schedule
from isa.load import load_machine
from kc.commands.common.graph_files import add_opcode_flag, print_remarks
from kc.flags import add_flags, add_target
from kc.views.progress import progress


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="G.dot", help="the dependence graph")
    add_target(parser, required=False)
    add_opcode_flag(parser)
    parser.add_argument("--json", action="store_true", help="print the schedule as JSON")
    add_flags(parser, "scheduler", "effort")


def run(args: Namespace) -> int:
    machine = load_machine(args.target) if args.target is not None else None
    graph, remarks = read_graph(read_dot_source(args.graph), machine, args.opcodes)
    print_remarks(args.graph, remarks)
    with progress() as tell:
        tell(f"scheduling {args.graph}")
        outcome = modulo_schedule(graph, args.scheduler, effort=args.effort)
    schedule = outcome.schedule
    assert schedule
    if args.json:
        fields = {
            "ii": schedule.ii,
            "mii": outcome.bounds.mii,
            "res_mii": outcome.bounds.res_mii,
            "rec_mii": outcome.bounds.rec_mii,
            "optimal": outcome.optimal and not remarks.proviso,
            "stages": schedule.stages,
            "registers": max_live(graph, schedule),
            "times": {node.label: time for node, time in zip(graph.nodes, schedule.times, strict=True)},
        }
        print(json.dumps(fields))
    else:
        # The views are imported late, to keep start-up light.
        from kc.views.schedule import render_schedule
        from kc.views.terminal import show

        show(render_schedule(args.graph, graph, outcome, remarks.proviso))
    return 0
