from pathlib import Path

import pytest

TABLES = """.target sc140
.kernel f(n: i32, x: i16[n])
.table h: i16[3] at 16
    .data 1, -2, 300
.table g: f32[1] at 32
    .data 1.5
.table loose: u8[2]
    .data 255, 7
.argument [8] = -2
.argument [12] = &loose
.argument r0 = &x
    stop
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def loaded(text):
    """What `$readmemh` makes of an image, by address."""
    memory, address = {}, 0
    for line in text.splitlines():
        for word in line.partition("//")[0].split():
            if word.startswith("@"):
                address = int(word[1:], 16)
            else:
                memory[address] = int(word, 16)
                address += 1
    return memory


def test_tables_and_constant_words_are_written_beside_the_code(cli):
    Path("a.s").write_text(TABLES)
    assert "a.data.hex" in cli("asm", "a.s", "-o", "a.hex").err
    expected = dict(enumerate(bytes.fromhex("feffffff 30000000 0100feff2c01"), 8))
    expected |= dict(enumerate(bytes.fromhex("0000c03f"), 32)) | {48: 255, 49: 7}
    assert loaded(Path("a.data.hex").read_text()) == expected


def test_standard_output_shows_the_data_and_still_loads_as_code(cli):
    Path("a.s").write_text(TABLES)
    cli("asm", "a.s", "-o", "a.hex")
    printed = cli("asm", "a.s", "--hex").out
    assert "// @00000010\n// 01 00 fe ff 2c 01\n" in printed
    assert loaded(printed) == loaded(Path("a.hex").read_text())


@pytest.mark.parametrize(("target", "data"), [("mesh4x4", "0b00 eaff"), ("openedge", "0b000000 eaffffff")])
def test_a_compiled_table_is_in_the_width_that_the_machine_stores(cli, target, data):
    Path("k.k").write_text("const T: i16[2] = [11, -22]\nkernel k(i: i32) -> i32 { return T[i & 1] }")
    assert cli("compile", "k.k", "--target", target, "-o", "k.s").status == 0
    cli("asm", "k.s", "-o", "k.hex")
    images = [bytes(loaded(path.read_text()).values()) for path in Path().glob("k.data*.hex")]
    assert any(bytes.fromhex(data) in image for image in images)


def test_code_without_data_gets_no_image(cli):
    Path("a.s").write_text(".target sc140\nstop\n")
    assert cli("asm", "a.s", "-o", "a.hex") == (0, "", "")
    assert sorted(path.name for path in Path().iterdir()) == ["a.hex", "a.s"]


def test_an_image_never_replaces_the_input(cli):
    Path("a.data.hex").write_text(TABLES)
    assert "is also an input" in cli("asm", "a.data.hex", "-o", "a.hex").err
    assert Path("a.data.hex").read_text() == TABLES
