from collections import namedtuple

import pytest

from kc.cli import main

Outcome = namedtuple("Outcome", "status out err")


def pytest_addoption(parser):
    parser.addoption("--update-goldens", action="store_true", help="rewrite the files of tests/golden")


@pytest.fixture
def cli(capsys):
    """Runs a `kc` command in this process: `status, out, err = cli("targets", "--json")`."""

    def run(*words):
        capsys.readouterr()
        status = main([str(word) for word in words])
        return Outcome(status, *capsys.readouterr())

    return run
