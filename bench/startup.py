"""How long `kc --help` and `import kc` take, against a Python process that does nothing."""

from __future__ import annotations

from statistics import median

from common import run_python, table

RUNS = 21
PROCESSES = {
    "python -c pass": ["-c", "pass"],
    "import kc": ["-c", "import kc"],
    "kc --help": ["-m", "kc", "--help"],
}

if __name__ == "__main__":
    rounds = [[run_python(*words).seconds for words in PROCESSES.values()] for _ in range(RUNS)]
    medians = [median(column) for column in zip(*rounds, strict=True)]
    rows = ([name, 1000 * took, took / medians[0]] for name, took in zip(PROCESSES, medians, strict=True))
    table(["process", "median ms", "times the empty one"], rows)
