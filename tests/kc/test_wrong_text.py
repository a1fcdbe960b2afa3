"""Files with characters that mislead the eye, and files of the wrong kind."""

import zipfile
from pathlib import Path

import numpy as np
import pytest

from isa import document
from lang.diagnostics import Source
from lang.files import decode

KERNEL = "kernel k(n: i32, x: i16[n]) -> i32 { return x[0] }"
COMMANDS = {
    "a.toml": ["compile", "k.k", "--target"],
    "a.json": ["run", "k.k", "--input"],
    "a.s": ["asm"],
    "a.k": ["run"],
    "a.dot": ["schedule"],
}
VARIANT = 'format = 1\nextends = "vliw4"\n'


@pytest.fixture(autouse=True)
def kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.k").write_text(KERNEL)


@pytest.mark.parametrize(
    ("name", "text", "place", "cause"),
    [
        ("a.toml", "# mine\nformat =\u00a01\n", "2:9", "U+00A0 NO-BREAK SPACE only looks like a space"),
        ("a.toml", VARIANT + "name = \u201ca\u201d\n", "3:8", 'MARK only looks like `"`'),
        ("a.toml", VARIANT + 'name = "a\u201d # mine\n', "3:10", 'MARK only looks like `"`'),
        ("a.toml", VARIANT + 'name = "a\u201d\n', "3:10", 'MARK only looks like `"`'),
        ("a.toml", VARIANT + "[c\u043ere]\n", "3:3", "CYRILLIC SMALL LETTER O is not a Latin letter"),
        ("a.toml", 'format = 1\nextends = "vliw4\u200b"\n', "2:17", "ZERO WIDTH SPACE is invisible"),
        ("a.json", '{"n": 1,\n "x": [\u22121]}', "2:8", "MINUS SIGN only looks like `-`"),
        ("a.json", '{"n":\u00a01}', "1:6", "NO-BREAK SPACE"),
        ("a.json", '{"n\u200b": 1, "x": [1]}', "1:8", "`n<U+200B>`"),
        ("a.s", ".target sc140\n add #\u20131,d0,d0\n", "2:7", "EN DASH only looks like `-`"),
        ("a.s", ".target sc140\n cl\u00adr d0\n", "2:4", "SOFT HYPHEN is invisible"),
        ("a.s", ".target sc140\n add #1\uff0cd0,d0\n", "2:8", "FULLWIDTH COMMA only looks like `,`"),
        ("a.k", "kernel k(n: i32) -> i32 {\n return n \u00d7 2 }", "2:11", "only looks like `*`"),
        ("a.dot", "digraph {\n a \u2013> b }", "2:4", "EN DASH only looks like `-`"),
    ],
)
def test_a_misleading_character_is_named_at_its_place(cli, name, text, place, cause):
    Path(name).write_text(text, encoding="utf-8")
    status, _, err = cli(*COMMANDS[name], name)
    assert status == 1
    assert any(line.startswith(f"{name}:{place}:") and cause in line for line in err.splitlines()), err


def test_words_in_another_alphabet_are_not_blamed(cli):
    Path("a.toml").write_text('format = 1\nextends = "\u044f\u0434\u0440\u043e"\n', encoding="utf-8")
    err = cli(*COMMANDS["a.toml"], "a.toml").err
    assert "neither a built-in target nor a file" in err and "U+" not in err


def test_toml_columns_count_characters_and_keys_may_be_escaped():
    root = document.parse(Source("x", 'a = { "\u00e9\u00e9" = 1, "\\u0062" = 23 }\n'))
    assert (root["a"]["b"].span.column, root["a"]["b"].span.text) == (28, "23")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"])
def test_every_unicode_encoding_gives_the_same_text(encoding):
    assert decode("a", "# \u00e9\r\nb".encode(encoding)).text == "# \u00e9\nb"


def test_a_bad_byte_is_placed_after_a_byte_order_mark(cli):
    Path("a.k").write_bytes(b"\xef\xbb\xbf\n# caf\xe9\n")
    assert cli("run", "a.k").err.startswith("a.k:2:6: error: byte 0xE9 is not UTF-8")


def test_the_wrong_kind_of_file_is_called_what_it_is(cli):
    np.save("x.npy", np.arange(4))
    np.savez("unnamed.npz", np.arange(4))
    Path("x.csv").write_text("n,x\n1,2\n")
    Path("x.raw").write_bytes(b"\x01\x00\xff\xff\x00\x93\x05")
    with zipfile.ZipFile("x.xlsx", "w") as archive:
        archive.writestr("xl/workbook.xml", "<workbook/>")
    causes = {
        "x.npy": 'numpy.savez("inputs.npz", n=n, x=x)',
        "unnamed.npz": "saved without names",
        "x.csv": "x.csv is not a .json, .jsonl or .npz file",
        "x.raw": "x.raw is not a .json, .jsonl or .npz file",
        "k.k": "k.k is not a .json, .jsonl or .npz file",
        "x.xlsx": "a zip archive that holds `xl/workbook.xml`",
    }
    for name, cause in causes.items():
        assert cause in cli("run", "k.k", "--input", name).err
    assert "x.npy is a binary file, where text is expected" in cli("run", "x.npy").err


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.toml", f"```toml\n{VARIANT}```\n", "Markdown code fence"),
        ("a.json", '```json\n{"n": 0, "x": []}\n```\n', "Markdown code fence"),
        ("a.s", "```asm\n.target sc140\nstop\n```\n", "Markdown code fence"),
        ("a.k", f"```\n{KERNEL}\n```\n", "Markdown code fence"),
        ("a.k", f"\x1b[32m{KERNEL}", "colour code"),
        ("a.toml", "# nothing yet\n", "this ISA file is empty"),
    ],
)
def test_what_pasting_left_is_named(cli, name, text, cause):
    Path(name).write_text(text)
    assert cause in cli(*COMMANDS[name], name).err
