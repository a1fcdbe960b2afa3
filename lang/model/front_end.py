"""Turns a `.tflite` file into ordinary kernel source, which calls the helpers of `layers.k`, and checks that.

    file -> graph -> layouts -> memory plan -> calls -> runs of calls -> source and tables

Nothing here knows the target. The general passes make the source fast, as they would a user's own.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path

from attrs import evolve

from lang import typed
from lang.check import check
from lang.diagnostics import Diagnostic, Source
from lang.files import NamedFile, decode
from lang.layers import Layer, Network
from lang.model.calls import Call
from lang.model.graph import Graph
from lang.model.layouts import Layouts, insert_copies
from lang.model.margins import calls_with_margins
from lang.model.memory import check_sizes, plan_memory
from lang.model.operators import check_graph
from lang.model.rolling import roll
from lang.model.source import LIBRARY, SourceWriter
from lang.parser import parse
from lang.translation import Unit

_LONGEST_NAME = 64


def check_unit(unit: Unit) -> typed.Kernel:
    """Return the kernel that runs a model once."""
    network, side_files = _translate(unit)
    files = {name: NamedFile(name, data) for name, data in side_files.items()}
    kernel = check(network.source, unit.defines, unit.kernel, files)
    # The side files are not on disk, and the unit alone gives them again.
    return evolve(kernel, files={}, network=network)


def translate_unit(unit: Unit) -> Mapping[str, str | bytes]:
    """Return a model's kernel, the library of layers and the tables."""
    network, side_files = _translate(unit)
    if unit.defines or unit.kernel:
        check_unit(unit)  # which says what is wrong with them
    return {network.source.name: network.source.text, **side_files}


def _translate(unit: Unit) -> tuple[Network, dict[str, bytes]]:
    if not find_spec("tflite"):
        hint = "install kc with its extra: pip install '.[models]' in its folder, or pip install tflite"
        raise Diagnostic(f"reading {unit.path} needs the package `tflite`", hint=hint)
    from lang.model.reader import read_graph

    library = Path(__file__).with_name(LIBRARY).read_bytes()
    name = _kernel_name(unit.path, decode(LIBRARY, library).text)
    try:
        original = read_graph(unit.data)
        check_graph(original)
        graph = insert_copies(original)
        layouts = Layouts(graph)
        check_sizes(graph, layouts)
        memory = plan_memory(graph, layouts)
        calls = calls_with_margins(graph, layouts, memory)
        writer = SourceWriter(name, graph, layouts, memory)
        text = writer.write(roll(calls, memory))
    except Diagnostic as problem:
        raise Diagnostic(f"{unit.path}: {problem.message}", hint=problem.hint) from None
    network = Network(Source(f"{name}.k", text), _layers(original, calls), tuple(writer.sites))
    return network, {LIBRARY: library, **writer.files}


def _layers(graph: Graph, calls: Sequence[Call]) -> tuple[Layer, ...]:
    products: Counter[int] = Counter()
    for call in calls:
        products[call.operator.number] += call.products
    return tuple(
        Layer(each.number, each.kind, each.output.name, each.output.shape, products[each.number])
        for each in graph.operators
    )


def _kernel_name(path: str, library: str) -> str:
    """Return the file's own name, changed as little as it takes to name a kernel."""
    stem = os.path.splitext(os.path.basename(path))[0]
    name = re.sub(r"[^A-Za-z0-9_]+", "_", stem).strip("_")[:_LONGEST_NAME] or "model"
    is_table = re.match(r"L\d*_", name)
    is_taken = is_table or f"fn {name}(" in library or f"{name.lower()}.k" == LIBRARY
    try:
        parse(Source(path, f"kernel {name}() {{}}"))
    except Diagnostic:  # it is a keyword, or starts with a digit
        is_taken = True
    return f"model_{name}" if is_taken else name
