"""Every scheduler on a folder of dependence graphs. Times are CPU seconds of scheduling alone.

python bench/schedulers.py FOLDER
"""

from __future__ import annotations

import json
from argparse import ArgumentParser
from pathlib import Path

from common import run_kc, table


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .dot files, as `kc schedule` reads them")
    graphs = sorted(parser.parse_args().folder.glob("*.dot"))
    found = json.loads(run_kc("compare", *graphs, "--json").out)
    print(f"{len(graphs)} graphs, whose MIIs sum to {found['totals']['auto']['mii']:,.0f}\n")
    rows = (
        (
            f"`{name}`",
            total["unscheduled"],
            total["optimal"],
            f"{total['ii']:,.0f}",
            f"{total['registers']:,}",
            total["seconds"],
            max(graph["methods"][name]["seconds"] for graph in found["files"]),
        )
        for name, total in found["totals"].items()
    )
    table(("scheduler", "unscheduled", "proven optimal", "II", "registers", "seconds", "slowest graph"), rows)


if __name__ == "__main__":
    main()
