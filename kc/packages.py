"""Keeps kc's top-level packages apart from a user's modules of the same names, such as a `backend.py`.

A process has only one module to a name. In its own processes kc takes the names. In a user's program it
takes them only where that hides nothing that the program could import, and otherwise names the file in the
way.
"""

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, module_from_spec

PACKAGES = ("lang", "isa", "asm", "backend")

_ROOT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))


def import_own_packages() -> None:
    """Import the packages that lie beside `kc`, whatever comes before them on the search path."""
    for name in PACKAGES:
        own = PathFinder.find_spec(name, [_ROOT])
        if own is None or own.loader is None:
            continue  # an installation that keeps them elsewhere is left to Python's own search
        fresh = module_from_spec(own)
        module = sys.modules.setdefault(name, fresh)
        if module is fresh:
            own.loader.exec_module(module)
        elif not _same_file(getattr(module, "__file__", None), own.origin):
            raise _in_the_way(name, module.__spec__)


def refuse_to_hide_modules() -> None:
    """Raise `ImportError` if the program has a module of its own that one of kc's packages would hide."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    worker_script = getattr(sys.modules.get("__mp_main__"), "__file__", None)  # under multiprocessing
    for name in PACKAGES:
        own = PathFinder.find_spec(name, [_ROOT])
        found = None if name in sys.modules else find_spec(name)
        # A folder without `__init__.py` has no origin. Python, too, prefers a real package to it.
        if own is None or found is None or found.origin is None:
            continue
        if not any(_same_file(found.origin, harmless) for harmless in (own.origin, script, worker_script)):
            raise _in_the_way(name, found)


def _same_file(first: str | None, second: str | None) -> bool:
    return first is not None and second is not None and os.path.realpath(first) == os.path.realpath(second)


def _in_the_way(name: str, spec: ModuleSpec | None) -> ImportError:
    place = f"the module `{name}`"
    if spec and spec.submodule_search_locations:
        place = next(iter(spec.submodule_search_locations))
    elif spec and spec.origin:
        place = spec.origin
    return ImportError(
        f"{place} is in the way of kc's own package `{name}`: rename it, or move it", name=name
    )
