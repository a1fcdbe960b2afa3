"""Modulo-schedules a bare dependence graph, written in DOT:

    digraph {
      graph [units="mem:2,mul:1"]
      a [unit=mem]; b [unit=mul]
      a -> b [delay=3]
      b -> b [delay=2, distance=1]
    }

A node holds its unit, if it has one, for one cycle.
"""

from __future__ import annotations

import json
from argparse import ArgumentParser, Namespace

from backend.schedule.bare import read_graph
from backend.schedule.result import max_live
from backend.schedule.search import modulo_schedule
from kc.flags import add_flags
from kc.progress import progress
from lang.files import read_source


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("graph", metavar="G.dot", help="the dependence graph")
    parser.add_argument("--json", action="store_true", help="print the schedule as JSON")
    add_flags(parser, "scheduler", "effort")


def run(args: Namespace) -> int:
    with progress() as tell:
        tell(f"scheduling {args.graph}")
        graph = read_graph(read_source(args.graph))
        outcome = modulo_schedule(graph, args.scheduler, effort=args.effort)
    schedule = outcome.schedule
    assert schedule
    if args.json:
        fields = {
            "ii": schedule.ii,
            "mii": outcome.bounds.mii,
            "res_mii": outcome.bounds.res_mii,
            "rec_mii": outcome.bounds.rec_mii,
            "optimal": outcome.optimal,
            "stages": schedule.stages,
            "registers": max_live(graph, schedule),
            "times": {node.label: time for node, time in zip(graph.nodes, schedule.times, strict=True)},
        }
        print(json.dumps(fields))
    else:
        from kc.terminal import show
        from kc.views.schedule import schedule_listing

        show(schedule_listing(args.graph, graph, outcome))
    return 0
