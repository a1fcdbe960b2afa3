"""The keys that say what is particular to a target, and what a file without them means."""

import pytest

from asm.parser import parse_program
from asm.simulator import Simulator
from backend.options import Options
from backend.select.instr_info import InstrInfo
from backend.strategies import compile_kernel
from isa.load import load_machine
from isa.model import ExportFormat
from lang.check import check
from lang.diagnostics import Diagnostic, Source

BUS_KEYS = ("bus_stalls", "eager_stores", "column_order")


@pytest.mark.parametrize(
    ("target", "settings", "export", "linked"),
    [
        ("hexagon", {}, "gnu", True),
        ("hexagon", {"export": "plain"}, "plain", True),
        ("hexagon", {"linked": False}, "plain", False),
        ("openedge", {}, "openedge", False),
        ("openedge", {"grid.rows": 2}, "plain", False),
        ("vliw4", {}, "plain", False),
        ("vliw4", {"convention.stack": "r29"}, "gnu", True),
    ],
)
def test_the_export_format_is_the_stated_one_that_suits_the_machine(target, settings, export, linked):
    machine = load_machine(target, settings)
    assert (machine.export, machine.linked) == (ExportFormat(export), linked)


def test_an_export_format_that_does_not_suit_gets_a_warning(tmp_path):
    (tmp_path / "m.toml").write_text('extends = "mesh8x8"\nexport = "openedge"\n')
    with pytest.warns(UserWarning, match="2:1: `export` has no effect without a 4 x 4 grid"):
        load_machine(tmp_path / "m.toml")


@pytest.mark.parametrize("linked", [False, True])
def test_only_an_unlinked_machine_gets_fixed_addresses(linked):
    kernel = check(Source("k.k", "kernel k(a: i32[4]) -> i32 { return a[0] + a[3] }"))
    program = compile_kernel(kernel, load_machine("vliw4", {"linked": linked}), Options()).generated.program
    assert [array.address is None for array in program.arrays] == [linked]


@pytest.mark.parametrize(
    ("settings", "classes"),
    [({}, ("d", "r")), ({"convention.data": "r"}, ("r", "r")), ({"convention.address": "d"}, ("d", "d"))],
)
def test_a_stated_class_replaces_the_default(settings, classes):
    info = InstrInfo(load_machine("sc140", settings))
    assert (info.data_class, info.address_class) == classes


@pytest.mark.parametrize(("name", "words"), [("q", "has no class `q`"), ("p", "cannot keep values in `p`")])
@pytest.mark.parametrize("key", ["convention.data", "convention.address"])
def test_a_stated_class_must_hold_words(key, name, words):
    with pytest.raises(Diagnostic, match=words):
        load_machine("hexagon", {key: name})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, [True, True, True]),
        ({"memory.shared_bus": False}, [False, False, False]),
        ({"memory.eager_stores": False}, [True, False, True]),
    ],
)
def test_shared_bus_is_the_default_of_three_keys(settings, expected):
    memory = load_machine("openedge", settings).memory
    assert [getattr(memory, key) for key in BUS_KEYS] == expected


STORE_ABOVE_LOAD = """
.kernel k() -> i32
.argument [8] = 1
.result [16]
{ (0,0) SADD ROUT, ZERO, 8
  (1,0) SADD ROUT, ZERO, 8 }
{ (0,0) SWI ROUT, ROUT
  (1,0) LWI ROUT, ROUT }
(1,0) SWI ROUT, 16
(0,0) EXIT
"""


def store_above_load(without):
    machine = load_machine("openedge", {f"memory.{key}": key != without for key in BUS_KEYS})
    return Simulator(parse_program(Source("k.s", STORE_ABOVE_LOAD), machine)).run({})


def test_each_bus_key_has_an_effect_of_its_own():
    shared, unstalled, deferred = map(store_above_load, (None, "bus_stalls", "eager_stores"))
    assert [run.outputs["return"] for run in (shared, unstalled, deferred)] == [8, 8, 1]
    assert unstalled.cycles < shared.cycles == deferred.cycles
    with pytest.raises(Diagnostic, match="their order is not defined"):
        store_above_load("column_order")


@pytest.mark.parametrize(
    "body",
    [
        "var x = a[j & 3]\n a[1] = 7\n return x",
        "var x = 0\n for i in 0..16 {\n x += a[(i + j) & 15]\n a[i] = 7\n }\n return x",
    ],
)
def test_a_vliw_with_eager_stores_loads_before_it_overwrites(cli, tmp_path, body):
    (tmp_path / "m.toml").write_text('extends = "vliw4"\nmemory.shared_bus = true\nunits.mem = 2\n')
    (tmp_path / "k.k").write_text(f"kernel k(inout a: i32[16], j: i32) -> i32 {{\n{body}\n}}\n")
    status, out, err = cli("run", tmp_path / "k.k", "--target", tmp_path / "m.toml")
    assert status == 0 and "the outputs equal the interpreter's" in out, err


def test_isa_check_says_that_a_forwarded_form_is_never_chosen(cli, tmp_path):
    (tmp_path / "m.toml").write_text(
        'extends = "vliw4"\n[[instruction]]\nsyntax = "take {d}, {a}"\ndoes = "d = a"\ntiming = "alu"\n'
        'operands = { a = { kind = "r", forwarded = true } }\n'
    )
    status, out, _ = cli("isa", "check", tmp_path / "m.toml")
    assert status == 0 and "the compiler never chooses `take {d}, {a}`" in out
