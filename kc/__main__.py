"""`python -m kc`."""

import sys

from kc.cli import main

if __name__ == "__main__":
    sys.exit(main())
