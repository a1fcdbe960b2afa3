"""The start of the `kc` command, and of `python -m kc`.

Everything of weight is imported inside `main`, so that Ctrl-C is handled from the first moment.
"""

import os
import sys


def main() -> int:
    """Run the command line, and return its exit status."""
    try:
        from kc.packages import import_own_packages

        import_own_packages()
        from kc import cli

        return cli.main()
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return 130


if __name__ == "__main__":
    # `python -m` searches the current folder first, where a user's random.py would hide Python's.
    if sys.path[0] != os.path.dirname(os.path.dirname(__file__)) and not sys.flags.safe_path:
        del sys.path[0]
    sys.exit(main())
