"""A sweep shows the figures of the compiler that is installed now, and says what it is waiting for."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from kc.explore import jobs, workers

ROOT = Path(__file__).parents[2]
SWEEP = ["explore", "k.k", "--target", "vliw4", "--vary", "core.branch_penalty=1", "--json"]


@pytest.fixture(autouse=True)
def kernel(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.k").write_text("kernel k(n: i32) -> i32 { return n + 1 }")


def test_the_digest_follows_the_source_and_not_its_place():
    for package in ("lang", "isa", "asm", "backend", "kc"):
        shutil.copytree(ROOT / package, package, ignore=shutil.ignore_patterns("__pycache__", "*.so", "*.c"))

    def digest_of_copy():
        script = "from kc.explore.identity import source_digest; print(source_digest())"
        return subprocess.check_output([sys.executable, "-c", script], text=True).strip()

    assert digest_of_copy() == jobs.source_digest()
    with open("backend/select/prelude.k", "a") as prelude:
        prelude.write("\n")
    assert digest_of_copy() != jobs.source_digest()


@pytest.mark.parametrize("part", ["source_digest", "library_versions"])
def test_another_compiler_does_not_read_the_cache(cli, monkeypatch, part):
    fresh = cli(*SWEEP, "--cache", "cache").out
    (stored,) = Path("cache").iterdir()
    stored.write_text('{"cycles": 98765, "energy_pj": 1, "code_size": 1}')
    assert "98765" in cli(*SWEEP, "--cache", "cache").out
    monkeypatch.setattr(jobs, part, lambda: "another")
    assert cli(*SWEEP, "--cache", "cache").out == fresh


def test_a_worker_with_another_compiler_gives_no_figures():
    assert "different kc" in workers._evaluate_remotely(None, "another")


def test_a_cluster_without_workers_is_named_and_waited_for(cli, monkeypatch):
    distributed = pytest.importorskip("distributed", reason="the cluster extra is not installed")
    settings = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=0, processes=False, protocol="tcp", **settings) as cluster:

        def add_a_worker(_seconds):
            cluster.scale(1)
            time.sleep(0.05)

        monkeypatch.setattr(workers, "time", SimpleNamespace(sleep=add_a_worker))
        address = cluster.scheduler_address
        status, out, err = cli(*SWEEP, "--no-cache", "--cluster", address)
    assert f"{address} has no workers; waiting for one to join" in err
    assert status == 0 and '"cycles"' in out
