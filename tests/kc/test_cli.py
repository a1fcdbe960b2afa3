import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from kc.commands import COMMANDS

ROOT = Path(__file__).parents[2]
DOT = ROOT / "samples/dsp/dot.k"
KC = [sys.executable, "-m", "kc"]


def test_help_lists_every_command_and_imports_no_library():
    code = "import sys, kc.cli; kc.cli.main(['--help']); print(*sys.modules)"
    out = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True).stdout
    assert all(f"\n  {command} " in out for command in COMMANDS)
    assert not {"attr", "lark", "rich", "numpy", "lang", "backend"} & set(out.splitlines()[-1].split())


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help(command, cli):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert out.startswith(f"usage: kc {command}")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "usage: kc COMMAND"),
        (["compiel"], "did you mean `compile`?"),
        (["compile", DOT], "--target"),
        (["compile", DOT, "--target", "sc140", "--no-pipe"], "unrecognized arguments"),
        (["compile", DOT, "--target", "sc140", "--unroll", "0"], "at least 1"),
        (["compile", DOT, "--target", "sc140", "-D", "N"], "NAME=VALUE"),
        (["compile", DOT, "--target", "sc140", "-o", DOT], "is also an input"),
        (["compile", DOT, "--target", "sc140", "-o", "same", "--report", "./same"], "is named twice"),
        (["run", DOT, "--input", "x.json", "--set", "n=1"], "cannot go with --input"),
        (["run", DOT, "--emit", "ir"], "needs --target"),
    ],
)
def test_bad_usage_exits_with_2(words, message, cli):
    status, out, err = cli(*words)
    assert (status, out) == (2, "")
    assert message in err


def test_a_mistake_exits_with_1_and_leaves_the_output_alone(cli, tmp_path):
    (kernel := tmp_path / "my kernel.k").write_text("kernel f(count: i32) -> i32 {\n  return cuont\n}")
    (output := tmp_path / "f.s").write_text("precious")
    status, out, err = cli("compile", kernel, "--target", "sc140", "-o", output)
    assert (status, out, output.read_text()) == (1, "", "precious")
    assert f"{kernel}:2:10: error:" in err
    assert "^^^^^" in err
    assert "did you mean `count`?" in err


def test_a_fault_in_kc_exits_with_70(cli, monkeypatch):
    monkeypatch.delenv("KC_TRACEBACK", raising=False)
    monkeypatch.setattr("kc.commands.common.compiling.check_unit", lambda *_: 1 // 0)
    status, _, err = cli("run", DOT)
    assert status == 70
    assert "internal error: ZeroDivisionError" in err
    assert "Traceback" not in err


@pytest.mark.parametrize("colour", ["", "1"])
def test_a_closed_pipe_ends_it_silently(colour):
    reader, writer = os.pipe()
    os.close(reader)
    words = [*KC, "compile", DOT, "--target", "sc140", "--unroll", "1"]
    environment = {**os.environ, "TERM": "xterm", **({"FORCE_COLOR": colour} if colour else {})}
    done = subprocess.run(words, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE, env=environment)
    os.close(writer)
    assert done.returncode == 141
    assert b"rror" not in done.stderr


def test_ctrl_c_stops_it_and_leaves_no_file(tmp_path):
    kernel = tmp_path / "slow.k"
    kernel.write_text("kernel f(n: i32) -> i32 { var s = 1; for i in 0..n { s = s * s + i }; return s }")
    words = [*KC, "compile", kernel, "--target", "sc140", "--set", "n=40000000", "-o", tmp_path / "slow.s"]

    def catch_interrupts():  # which a shell's background jobs ignore
        signal.signal(signal.SIGINT, signal.default_int_handler)

    with subprocess.Popen(words, cwd=ROOT, stderr=subprocess.PIPE, preexec_fn=catch_interrupts) as process:
        assert process.stderr.readline().endswith(b" s)\n")  # the progress display
        process.send_signal(signal.SIGINT)
        assert process.stderr.read().endswith(b"interrupted\n")
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == [kernel]


def test_an_ascii_terminal_gets_an_ascii_listing():
    words = [*KC, "compile", DOT, "--target", "mesh4x4", "--unroll", "1"]
    out = subprocess.check_output(words, cwd=ROOT, env={**os.environ, "PYTHONIOENCODING": "ascii"})
    assert b"+---" in out
    assert b"?" not in out


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("kc comp", {"compile", "completion"}),
        ("kc compile k.k --no-p", {"--no-pipeline"}),
        ("kc run k.k --scheduler s", {"sms", "slack"}),
        ("kc run k.k --target mesh", {"mesh4x4", "mesh8x8"}),
        ("kc completion f", {"fish"}),
        ("kc isa show mesh4", {"mesh4x4"}),
        ("kc compile mi", {"mine.toml"}),
        ("kc run k.k --target mi", {"mine.toml"}),
        ("kc explore k.k --cache mi", {"mine.toml"}),
    ],
)
def test_completion(typed, offered, cli, tmp_path):
    (tmp_path / "mine.toml").touch()
    script = cli("completion", "bash").out
    script += f'COMP_WORDS=({typed}); COMP_CWORD={typed.count(" ")}; _shtab_kc; echo "${{COMPREPLY[@]}}"'
    found = set(subprocess.check_output(["bash", "-c", script], text=True, cwd=tmp_path).split())
    assert found - {"compare"} == offered
