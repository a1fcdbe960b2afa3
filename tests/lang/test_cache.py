from lang.cache import cached


def test_a_value_is_kept_until_its_key_changes_or_its_file_is_damaged(tmp_path):
    origin = tmp_path / "rules.txt"
    assert cached(origin, "a", lambda: 1) == 1
    assert cached(origin, "a", lambda: 2) == 1
    assert cached(origin, "b", lambda: 3) == 3
    (kept,) = (tmp_path / "__pycache__").iterdir()
    kept.write_bytes(kept.read_bytes()[:-2])
    assert cached(origin, "b", lambda: 4) == 4


def test_a_cache_that_cannot_be_written_is_done_without(tmp_path):
    (tmp_path / "__pycache__").write_text("not a folder")
    assert [cached(tmp_path / "rules.txt", "a", lambda n=n: n) for n in (1, 2)] == [1, 2]
