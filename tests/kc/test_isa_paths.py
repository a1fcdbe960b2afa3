"""Assembly and binaries name a user's ISA file by its path from themselves."""

from pathlib import Path

import pytest

import kc

LOOP = """.target "machines/mine.toml"
.kernel f() -> i32
.result d0
doen0 #9   clr d0
loopstart0
add #1,d0,d0
loopend0
stop
"""


@pytest.fixture
def project(tmp_path, monkeypatch):
    def enter(owner):
        for folder in ("machines", "out"):
            (tmp_path / owner / folder).mkdir(parents=True)
        monkeypatch.chdir(tmp_path / owner)
        Path("machines/mine.toml").write_text('format = 1\nextends = "sc140"\n')
        Path("k.k").write_text("kernel k() -> i32 { return 42 }")
        Path("loop.s").write_text(LOOP)
        return ["k.k", "--target", Path("machines/mine.toml").absolute()]

    return enter


def test_the_bytes_do_not_depend_on_whose_folder_it_is(cli, project, tmp_path, monkeypatch):
    written = []
    for owner in ("first", "second"):
        kernel = project(owner)
        cli("compile", *kernel, "-o", "out/compiled.s")
        cli("asm", "out/compiled.s", "-o", "out/compiled.bin")
        cli("disasm", "out/compiled.bin", "-o", "out/disassembled.s")
        cli("pipeline", "loop.s", "-o", "out/pipelined.s")
        cli("export", *kernel, "-o", "out")
        written.append({p.name: p.read_bytes() for p in Path("out").iterdir() if p.suffix in (".s", ".bin")})
    assert written[0] == written[1] and len(written[0]) == 5
    monkeypatch.chdir(tmp_path)
    Path("first").rename("moved")
    for name, content in written[0].items():
        assert b'.target "../machines/mine.toml"' in content
        assert cli("asm", f"moved/out/{name}").status == 0


def test_text_with_no_file_counts_from_the_current_folder(project, cli):
    text = kc.compile("k.k", project("first")[2]).assembly
    assert '.target "machines/mine.toml"' in text
    Path("out/saved.s").write_text(text)
    assert "42" in cli("sim", "out/saved.s").out


def test_links_are_followed(project, cli, tmp_path):
    kernel = project("first")
    (tmp_path / "far/away").mkdir(parents=True)
    Path("link").symlink_to(tmp_path / "far/away")
    cli("compile", *kernel, "-o", "link/k.s")
    Path("alias.s").symlink_to("link/k.s")
    assert "42" in cli("sim", "link/k.s").out
    assert "42" in cli("sim", "alias.s").out


def test_an_absolute_path_still_opens(project, cli):
    target = project("first")[2]
    Path("out/old.s").write_text(LOOP.replace("machines/mine.toml", target.as_posix()))
    assert '"return": 9' in cli("sim", "out/old.s", "--json").out


def test_a_file_named_like_a_built_in_target_stays_a_file(project):
    project("first")
    Path("machines/mine.toml").rename("vliw4")
    assert '.target "./vliw4"' in kc.compile("k.k", "./vliw4").assembly
