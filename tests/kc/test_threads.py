import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import kc
from lang import files
from lang.limits import deep_recursion

SUM = "kernel k(n: i32, a: i16[n]) -> i32 { var s = 0\n for i in 0..n { s += a[i] }\n return s }"
DEEP = "kernel k(n: i32) -> i32 { return " + "^n+".join(["n"] * 200) + " }"


def test_the_recursion_limit_stays_raised_until_the_last_user_leaves():
    before = sys.getrecursionlimit()
    first, second = deep_recursion(), deep_recursion()
    first.__enter__()
    second.__enter__()
    raised = sys.getrecursionlimit()
    first.__exit__(None, None, None)
    assert sys.getrecursionlimit() == raised > before
    second.__exit__(None, None, None)
    assert sys.getrecursionlimit() == before


def test_a_recursion_limit_set_meanwhile_stands():
    before = sys.getrecursionlimit()
    try:
        with deep_recursion():
            sys.setrecursionlimit(54_321)
        assert sys.getrecursionlimit() == 54_321
    finally:
        sys.setrecursionlimit(before)


def test_threads_get_the_code_that_one_thread_gets():
    jobs = [(SUM, "sc140"), (DEEP, "sc140"), (SUM, "torus4x4"), (SUM, "vliw4")] * 2
    before = sys.getrecursionlimit()

    def assembly(job):
        return kc.compile(*job, effort="low").assembly

    with ThreadPoolExecutor(len(jobs)) as pool:
        together = list(pool.map(assembly, jobs))
    assert together == [assembly(job) for job in jobs[:4]] * 2
    assert sys.getrecursionlimit() == before


def test_threads_may_share_a_compiled_kernel():
    kernel = kc.compile(SUM, "sc140", effort="low")
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: kernel.run(n=n, a=[3] * n).outputs["return"], range(500, 508))
    assert list(results) == [3 * n for n in range(500, 508)]


def test_two_threads_write_one_file_through_separate_drafts(tmp_path, monkeypatch):
    both_drafted = threading.Barrier(2)
    write_bytes = files.Path.write_bytes

    def write_and_wait(path, data):
        write_bytes(path, data)
        both_drafted.wait(60)

    monkeypatch.setattr(files.Path, "write_bytes", write_and_wait)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(files.write_whole, [tmp_path / "out"] * 2, ["short", "much longer"]))
    assert (tmp_path / "out").read_text() in ("short", "much longer")
