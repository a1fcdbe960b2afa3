"""Draw a graph, as DOT or, with -o X.svg, as SVG.

  ddg         each loop's dependence graph, with delays and distances; the critical recurrence is red
  loadstore   each loop's loads and stores on a mesh, joined by the arithmetic between them
  arch        a mesh's PEs, links and banks; this needs no kernel

The graphs are of the loops as compiled, so --unroll 1 gives the ones nearest the source.
"""

from __future__ import annotations

import sys
from argparse import ArgumentParser, Namespace

from isa.load import load_machine
from kc.analysis.labels import Labeller
from kc.analysis.loops import main_loops
from kc.commands import UsageError
from kc.commands.common import compiling
from kc.commands.common.outputs import check_outputs
from kc.views.drawing.ddg import draw_ddg
from kc.views.drawing.dot import to_dot
from kc.views.drawing.mesh_graphs import draw_architecture, draw_load_store_graph
from kc.views.drawing.model import Drawing
from kc.views.drawing.svg import to_svg
from lang.diagnostics import Diagnostic
from lang.files import write_whole


def configure(parser: ArgumentParser) -> None:
    compiling.add_arguments(parser, needs_file=False)
    parser.add_argument("--kind", choices=["ddg", "loadstore", "arch"], default="ddg", help="(default: ddg)")
    parser.add_argument(
        "-o", dest="output", metavar="FILE", help="write it here, as SVG if FILE ends in .svg"
    )


def run(args: Namespace) -> int:
    check_outputs([args.file, args.target], args.output)
    if args.output and args.output.lower().endswith((".png", ".pdf", ".jpg", ".jpeg")):
        raise UsageError("-o writes DOT or SVG; Graphviz makes other formats from the DOT")
    drawings = _drawings(args)
    if args.output:
        is_svg = args.output.lower().endswith(".svg")
        write_whole(args.output, f"{to_svg(drawings)}\n" if is_svg else to_dot(drawings))
    else:
        print(to_dot(drawings), end="")
    return 0


def _drawings(args: Namespace) -> list[Drawing]:
    machine = load_machine(args.target)
    if args.kind != "ddg" and not machine.grid:
        raise Diagnostic(f"--kind {args.kind} is for meshes, and `{machine.name}` has no grid")
    if args.kind == "arch":
        return [draw_architecture(machine)]
    if not args.file:
        raise UsageError(f"--kind {args.kind} needs a kernel file")
    kernel = compiling.kernel_from(args)
    check_outputs(list(kernel.files), args.output)
    built = compiling.build_from(args, kernel, sys.stderr)
    loops = main_loops(built.compilation.generated)
    if not loops:
        hint = "--unroll 1 keeps short loops"
        raise Diagnostic("this kernel compiles to no loop", built.kernel.function.span, hint)
    if args.kind == "loadstore":
        return [draw_load_store_graph(result.loop, machine) for result in loops]
    labeller = Labeller(built.compilation)
    return [draw_ddg(labeller.relabel(result)) for result in loops]
