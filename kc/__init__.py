"""A retargetable software-pipelining compiler and assembler toolchain.

    kernel = kc.compile("fir.k", target="sc140")
    kernel.run(n=100, x=x, h=h).outputs["y"]

The names in `__all__` are the whole Python API. Every module, here and in the other packages, is internal.
"""

TYPE_CHECKING = False  # importing `typing` for this would slow every command's start
if TYPE_CHECKING:
    from kc.api import CompiledKernel, Error, Result, compile

__all__ = ["CompiledKernel", "Error", "Result", "compile"]
__version__ = "0.1.0"

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'kc' has no attribute {name!r}")
        from kc import packages

        packages.refuse_to_hide_modules()
        packages.import_own_packages()
        from kc import api

        return getattr(api, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
