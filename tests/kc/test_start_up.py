"""Starting kc beside a user's own modules, and interrupting it while it starts."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
KERNEL = "kernel k(n: i32) -> i32 { return n + 1 }"
SCRIPT = f"import kc\nprint(kc.compile({KERNEL!r}, 'vliw4').run(n=1).outputs['return'])\n"


@pytest.fixture
def python(tmp_path):
    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        command = [sys.executable, *words]
        return subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("imports", ["", "import {name}\n"])
@pytest.mark.parametrize("module", ["backend.py", "isa.py", "asm.py", "lang/__init__.py"])
def test_a_script_is_told_which_module_is_in_the_way(python, tmp_path, module, imports):
    (tmp_path / module).parent.mkdir(exist_ok=True)
    (tmp_path / module).write_text("")
    place = module.removesuffix("/__init__.py")
    (tmp_path / "script.py").write_text(imports.format(name=place.removesuffix(".py")) + SCRIPT)
    assert f"ImportError: {tmp_path / place} is in the way" in python("script.py").stderr


def test_the_script_itself_and_plain_folders_are_not_in_the_way(python, tmp_path):
    (tmp_path / "asm").mkdir()
    (tmp_path / "backend.py").write_text(SCRIPT)
    assert python("backend.py").stdout == "2\n"


def test_the_command_and_its_workers_ignore_the_current_folder(python, tmp_path):
    for name in ("backend", "isa", "asm", "lang", "lark"):
        (tmp_path / f"{name}.py").write_text("open('imported', 'w')")
    (tmp_path / "k.k").write_text(KERNEL)
    sweep = ["k.k", "--target", "vliw4", "--vary", "core.branch_penalty=1", "--no-cache", "--json"]
    done = python("-m", "kc", "explore", *sweep)
    assert json.loads(done.stdout)["cycles"] > 0
    assert not (tmp_path / "imported").exists()


@pytest.mark.parametrize("module", ["kc.packages", "argparse", "kc.commands", "attrs"])
def test_an_interrupt_during_an_import_gives_no_traceback(python, module):
    script = f"""
import runpy, sys
class Interrupter:
    def find_spec(self, name, *_):
        if name == {module!r}:
            raise KeyboardInterrupt
sys.meta_path.insert(0, Interrupter())
runpy.run_module("kc", run_name="__main__")
"""
    done = python("-c", script, "targets")
    assert (done.returncode, done.stderr) == (130, "interrupted\n")


def test_a_valid_isa_file_is_loaded_without_tree_sitter(python):
    target = str(ROOT / "isa/targets/vliw4.toml")
    script = (
        f"import kc, sys\nkc.compile({KERNEL!r}, {target!r}).listing\nprint('tree_sitter' in sys.modules)"
    )
    assert python("-c", script).stdout == "False\n"
