"""Shows on standard error what a search is doing, once it has run for long enough to make one wonder."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from backend.options import Progress

QUIET_SECONDS = 1.0  # before anything is shown
LOG_INTERVAL = 5.0  # seconds between lines, where standard error is not a terminal


class _Display(threading.Thread):
    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.message = ""
        self.finished = threading.Event()
        self.began = time.monotonic()

    def tell(self, message: str) -> None:
        self.message = message

    def run(self) -> None:
        if self.finished.wait(QUIET_SECONDS):
            return
        if sys.stderr.isatty():
            self._animate()
        else:
            self._log()

    def _line(self) -> str:
        return f"{self.message or 'working'} ({time.monotonic() - self.began:.0f} s)"

    def _animate(self) -> None:
        # rich is imported late, to keep start-up light.
        from rich.console import Console
        from rich.text import Text

        with Console(stderr=True).status(Text(self._line())) as status:
            while not self.finished.wait(0.1):
                status.update(Text(self._line()))

    def _log(self) -> None:
        while True:
            print(self._line(), file=sys.stderr, flush=True)
            if self.finished.wait(LOG_INTERVAL):
                return


@contextmanager
def progress() -> Iterator[Progress]:
    """Give the block a function by which it says what it is doing. The display ends with the block."""
    display = _Display()
    display.start()
    try:
        yield display.tell
    finally:
        display.finished.set()
        display.join()
