"""Remembers the toolbox's answers.

A back end asks for the same spill at every attempt, and renaming is far cheaper than selecting again.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import Any, ParamSpec, TypeVar

from attrs import evolve

from backend.mir import Operation, Temp

P = ParamSpec("P")
R = TypeVar("R", bound=list[Operation] | tuple[list[Operation], Temp])


def remembered(method: Callable[P, R]) -> Callable[P, R]:
    """For a method that is given temporaries by position, and whose answer depends only on their classes."""
    selected: Callable[..., Any] = lru_cache(maxsize=4096)(method)

    @wraps(method)
    def renamed(*args: P.args, **options: P.kwargs) -> Any:
        temps = dict.fromkeys(arg for arg in args if isinstance(arg, Temp))
        stand_ins = {temp: _stand_in(number, temp.register_class) for number, temp in enumerate(temps)}
        answer = selected(*(stand_ins[arg] if isinstance(arg, Temp) else arg for arg in args), **options)
        new = _Renaming({stand_in: temp for temp, stand_in in stand_ins.items()})
        return (
            (new.operations(answer[0]), new[answer[1]])
            if isinstance(answer, tuple)
            else new.operations(answer)
        )

    return renamed


@lru_cache(maxsize=256)
def _stand_in(number: int, register_class: str) -> Temp:
    return Temp(register_class, f"${number}")


class _Renaming(dict[Temp, Temp]):
    def __missing__(self, temp: Temp) -> Temp:
        namesakes = (new.name for old, new in self.items() if old.name == temp.name)
        return self.setdefault(temp, Temp(temp.register_class, next(namesakes, temp.name)))

    def operations(self, operations: list[Operation]) -> list[Operation]:
        return [
            evolve(each, reads=self._held(each.reads), writes=self._held(each.writes)) for each in operations
        ]

    def _held(self, operands: Mapping[str, tuple[Temp, ...]]) -> dict[str, tuple[Temp, ...]]:
        return {name: tuple(self[temp] for temp in temps) for name, temps in operands.items()}
