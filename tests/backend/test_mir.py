"""Selected code can be walked, and its operations say why they exist."""

from asm.program import Origin
from backend import mir
from backend.options import Options
from backend.strategies import compile_kernel
from lang.check import check
from lang.files import source_of
from tests.backend.select.support import machine_named, selected

NEST = """kernel k(n: i32, x: i32[n], out y: i32[n]) {
  for i in 0..n {
    var total = 7
    for j in 0..i { total += x[j] }
    y[i] = total
  }
}"""


def test_a_walk_gives_each_loop_before_its_body():
    body = selected(NEST, machine_named("vliw4")).body
    kinds = " ".join(type(part).__name__ for part in mir.walk(body))
    assert kinds == "Block Loop Block Loop Block Block Block"
    assert [loop.height for loop in mir.loops(body)] == [1, 0]


def test_mapping_blocks_reaches_every_depth():
    body = selected(NEST, machine_named("vliw4")).body
    emptied = mir.map_blocks(body, lambda _: mir.Block())
    assert list(mir.operations(body))
    assert not list(mir.operations(emptied))
    assert [loop.info for loop in mir.loops(emptied)] == [loop.info for loop in mir.loops(body)]


def test_a_load_is_pure_but_no_constant_and_a_store_is_neither():
    operations = list(mir.operations(selected(NEST, machine_named("vliw4")).body))
    load = next(op for op in operations if op.instruction.loads)
    store = next(op for op in operations if op.instruction.stores)
    seven = next(op for op in operations if 7 in op.immediates.values())
    facts = [(op.is_pure, op.is_constant) for op in (seven, load, store)]
    assert facts == [(True, True), (True, False), (False, False)]


def test_a_variable_named_split_makes_no_split_copy():
    text = "kernel k(a: i32, b: i32) -> i32 { let split = a * b; return split }"
    built = compile_kernel(check(source_of("test.k", text)), machine_named("mesh4x4"), Options())
    named = []
    for bundle in built.generated.program.bundles:
        named += [op for op in bundle.operations if op.note == "split"]
    assert named
    assert Origin.SPLIT_COPY not in [op.origin for op in named]
