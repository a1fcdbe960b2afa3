"""Programs of several files: imports, and tables in NumPy files."""

import os

import numpy as np
import pytest

from lang.check import check
from lang.diagnostics import Diagnostic
from lang.files import read_source
from lang.interpreter import interpret


@pytest.fixture
def program(tmp_path):
    """Writes the files, and checks the first."""

    def write_and_check(files, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return check(read_source(tmp_path / next(iter(files))), **options)

    return write_and_check


def returning(expression, *imports):
    return "".join(f'import "{path}"\n' for path in imports) + f"kernel k() -> i32 {{ return {expression} }}"


def result(kernel):
    return interpret(kernel, {})["return"]


def places(problem):
    spans = [problem.span, *(note.span for note in problem.notes)]
    return [(os.path.basename(span.source.name), span.line) for span in spans]


DIAMOND = {
    "main.k": returning("left() + right() + BASE", "lib/left.k", "right.k"),
    "lib/left.k": 'import "../base.k"\nfn left() -> i32 { return BASE * 10 }',
    "right.k": 'import "./base.k"\nfn right() -> i32 { return T[1] * 100 }',
    "base.k": "const BASE = 2\nconst T: i8[2] = [0, BASE + 1]",
}


def test_a_file_reached_by_two_paths_is_one_file(program):
    assert result(program(DIAMOND)) == 322


def test_a_define_overrides_an_imported_constant(program):
    assert result(program(DIAMOND, defines={"BASE": "4"})) == 544


def test_a_second_check_needs_nothing_on_disk(program, tmp_path):
    first = program(DIAMOND)
    (tmp_path / "base.k").unlink()
    assert result(check(first.function.span.source, files=first.files)) == 322


def test_a_library_does_not_see_its_importer(program):
    own_min = "\nfn min(a: i32, b: i32) -> i32 { return 100 }\nconst N = 1"
    files = {"main.k": returning("f() + min(1, 2)", "f.k") + own_min}
    assert result(program(files | {"f.k": "fn f() -> i32 { return min(1, 2) }"})) == 101
    with pytest.raises(Diagnostic, match="`N` is not defined"):
        program(files | {"f.k": "fn f() -> i32 { return N }"})


def test_an_imported_kernel_can_be_called_but_clashes_with_nothing(program):
    library = "kernel k() { }\nkernel seven() -> i32 { return 7 }"
    files = {"main.k": returning("seven()", "a.k"), "a.k": library, "b.k": library}
    assert result(program(files)) == 7
    with pytest.raises(Diagnostic, match="several imported files") as caught:
        program(files | {"main.k": returning("seven()", "a.k", "b.k")})
    assert places(caught.value) == [("main.k", 3), ("a.k", 2), ("b.k", 2)]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_library_may_be_saved_on_windows(program, encoding):
    library = "# é\r\nconst A = 1\r\nconst B = 2\r\n".encode(encoding)
    assert result(program({"main.k": returning("A + B", "my lib #1.k"), "my lib #1.k": library})) == 3


@pytest.mark.parametrize(
    ("files", "message", "where"),
    [
        ({"a.k": '\nimport "main.k"'}, "cannot import itself", [("a.k", 2), ("main.k", 1)]),
        ({"a.k": 'import "a.k"'}, "cannot import itself", [("a.k", 1)]),
        ({"a.k": "\n\nfn k() { }"}, "`k` is declared twice", [("main.k", 2), ("a.k", 3)]),
        ({"a.k": 'const N = 1\nimport "b.k"', "b.k": "\nconst N = 1"}, "twice", [("b.k", 2), ("a.k", 1)]),
        ({}, "No such file", [("main.k", 1)]),
        ({"a.k/inside": ""}, "not a regular file", [("main.k", 1)]),
        ({"a.k": b"\x93NUMPY\0"}, "binary file", [("main.k", 1)]),
        ({"a.k": '\nimport ""'}, "empty", [("a.k", 2)]),
        ({"a.k": "\nfn f( {"}, "expected", [("a.k", 2)]),
    ],
)
def test_a_mistake_is_shown_in_its_own_file(program, files, message, where):
    with pytest.raises(Diagnostic, match=message) as caught:
        program({"main.k": returning("0", "a.k"), **files})
    assert places(caught.value) == where


def test_a_fault_at_run_time_names_the_library(program):
    kernel = program({"main.k": returning("f(0)", "a.k"), "a.k": "\nfn f(d: i32) -> i32 { return 1 / d }"})
    with pytest.raises(Diagnostic, match="division by zero") as caught:
        result(kernel)
    assert caught.value.span.place == "line 2 of a.k"


@pytest.fixture
def table(program, tmp_path):
    """Saves an array, and returns its entries as a table of this type."""

    def save_and_read(declared, array):
        if isinstance(array, bytes):
            (tmp_path / "w.npy").write_bytes(array)
        else:
            np.save(tmp_path / "w.npy", array)
        first = "W" + "[i]" * declared.count("[")
        text = f'const W: {declared} = file("w.npy")\nkernel k(i: i32) {{ let w = {first} }}'
        return program({"main.k": text}).function.body[0].value.array.data

    return save_and_read


@pytest.mark.parametrize(
    ("declared", "array", "entries"),
    [
        ("i8[2][2]", np.array([[1, -128], [127, 4]]), (1, -128, 127, 4)),
        ("i16[2][2]", np.array([[1, 2], [3, 4]], ">i2").T, (1, 3, 2, 4)),
        ("u8[2]", np.array([3.0, 255.0]), (3, 255)),
        ("u8[2]", np.array([True, False]), (1, 0)),
        ("u32[1]", np.array([2**32 - 1], "u4"), (2**32 - 1,)),
        ("i64[2]", np.array([-(2**63), 2**63 - 1]), (-(2**63), 2**63 - 1)),
        ("f32[3]", np.array([0.1, 2, -np.inf]), (float(np.float32(0.1)), 2.0, -np.inf)),
        ("i8[0]", np.zeros(0), ()),
    ],
)
def test_a_table_holds_its_file_in_row_major_order(table, declared, array, entries):
    found = table(declared, array)
    assert found == entries
    assert list(map(type, found)) == list(map(type, entries))


def test_a_table_is_not_counted_in_tokens(table):
    assert len(table("i8[512][512]", np.ones((512, 512), "i1"))) == 512 * 512


@pytest.mark.parametrize(
    ("declared", "array", "message"),
    [
        ("i8[2][3]", np.zeros((3, 2)), r"has shape \[2\]\[3\], but .* holds shape \[3\]\[2\]"),
        ("i8[1]", np.array(1), "one number"),
        ("i8[2][2]", np.array([[0, 0], [128, 0]]), r"`W\[1\]\[0\]` is 128 .* from -128 to 127"),
        ("u32[1]", np.array([-1], "i4"), "is -1"),
        ("i64[1]", np.array([2**63], "u8"), "must be i64"),
        ("i64[1]", np.array([2.0**63]), "must be i64"),
        ("i8[1]", np.array([0.5]), "whole number"),
        ("i8[1]", np.array([np.nan]), "is nan"),
        ("f32[1]", np.array([1e39]), "3.4e38"),
        ("i8[1]", np.array([{}], object), "allow_pickle"),
        ("i8[1]", np.array(["a"]), "not real numbers"),
        ("i8[1]", np.array([1j]), "not real numbers"),
        ("i8[1]", b"PK\3\4", ".npz"),
        ("i8[1]", b"1,2,3", "not a .npy file"),
        ("i8[1]", b"\x93NUMPY\1\0\x76\0{", "not a readable"),
    ],
)
def test_a_wrong_table_is_refused_at_its_path(table, declared, array, message):
    with pytest.raises(Diagnostic, match=message) as caught:
        table(declared, array)
    assert caught.value.span.text == '"w.npy"'
