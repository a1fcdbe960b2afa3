"""The flags that several commands share, and the values that they stand for."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from typing import Any, get_args

from attrs import fields_dict

from backend.options import Effort, Objective, Options, Placer, Scheduler
from lang.signature import Signature


def whole_number(least: int) -> Callable[[str], int]:
    def convert(word: str) -> int:
        if not (word.isascii() and word.isdigit() and len(word) < 19 and int(word) >= least):
            raise ArgumentTypeError(f"expected a whole number of at least {least}, not `{word}`")
        return int(word)

    return convert


def assignment(word: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in word.partition("="))
    if not name or not value:
        raise ArgumentTypeError(f"expected NAME=VALUE, not `{word}`")
    return name, value


def _unroll(word: str) -> int | None:
    return None if word == "auto" else whole_number(1)(word)


def _off(name: str, meaning: str) -> tuple[str, dict[str, Any]]:
    return f"--no-{name}", {"action": "store_false", "help": meaning}


def _one_of(name: str, choices: Any, meaning: str) -> tuple[str, dict[str, Any]]:
    return f"--{name}", {"choices": get_args(choices), "help": f"{meaning} (default: %(default)s)"}


# Keyed by the field of `Options` that each flag sets.
_FLAGS: dict[str, tuple[str, dict[str, Any]]] = {
    "scheduler": _one_of("scheduler", Scheduler, "the modulo scheduler"),
    "placer": _one_of("placer", Placer, "how loads, stores and arrays are placed on a mesh"),
    "objective": _one_of("objective", Objective, "what to minimise"),
    "unroll": ("--unroll", {"type": _unroll, "metavar": "auto|N", "help": "the factor for inner loops"}),
    "split": _off("split", "do not split recurrences: each value keeps one register"),
    "expand": _off("expand", "do not use modulo variable expansion"),
    "pipeline": _off("pipeline", "finish each iteration before the next starts"),
    "cores": ("--cores", {"type": whole_number(1), "metavar": "N", "help": "divide loops among N cores"}),
    "fast_math": ("--fast-math", {"action": "store_true", "help": "allow f32 arithmetic to be reassociated"}),
    "effort": _one_of("effort", Effort, "how long to search"),
    "seed": ("--seed", {"type": whole_number(0), "metavar": "N", "help": "seeds every search (default: 0)"}),
}


def add_target(parser: ArgumentParser, *, required: bool = True) -> None:
    parser.add_argument(
        "--target",
        required=required,
        metavar="T",
        help="a name from `kc targets`, or the path of an ISA file",
    )


def add_flags(parser: ArgumentParser, *names: str) -> None:
    """Only some of the compilation flags, named by their fields in `Options`."""
    group = parser.add_argument_group("compilation")
    for name in names:
        flag, details = _FLAGS[name]
        group.add_argument(flag, dest=name, default=getattr(Options(), name), **details)


def add_compilation_flags(parser: ArgumentParser) -> None:
    parser.add_argument("--kernel", metavar="NAME", help="the kernel to take from a file that has several")
    parser.add_argument(
        "-D",
        dest="defines",
        action="append",
        default=[],
        type=assignment,
        metavar="NAME=VALUE",
        help="override a constant",
    )
    add_flags(parser, *_FLAGS)


def options_from(args: Namespace) -> Options:
    return Options(**{name: value for name, value in vars(args).items() if name in fields_dict(Options)})


def defines_from(args: Namespace) -> dict[str, str]:
    return dict(args.defines)


def check_options(options: Options) -> None:
    """Holds options that did not come through the flags to the same rules."""
    for name, (_, details) in _FLAGS.items():
        value = getattr(options, name)
        if "choices" in details and value not in details["choices"]:
            raise ValueError(f"{name} must be one of {', '.join(details['choices'])}, not {value!r}")
        if "type" in details and value is not getattr(Options(), name):
            try:
                details["type"](repr(value))
            except ArgumentTypeError as problem:
                raise ValueError(f"{name}: {problem}") from None


def words_for(options: Options) -> list[str]:
    """The flags that give these options."""
    words = []
    for name, (flag, details) in _FLAGS.items():
        if (value := getattr(options, name)) != getattr(Options(), name):
            words += [flag] if "action" in details else [flag, str(value)]
    return words


def add_settings(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        dest="settings",
        action="append",
        default=[],
        type=assignment,
        metavar="NAME=VALUE",
        help="fix a scalar parameter of the made-up data, as in n=100",
    )


def settings_for(signatures: Sequence[Signature], args: Namespace) -> list[dict[str, str]]:
    """Each kernel's share of `--set`. A name that none has goes to all, to be refused with a suggestion."""
    names = [{parameter.name for parameter in signature.parameters} for signature in signatures]
    known = set[str]().union(*names)
    return [
        {name: value for name, value in args.settings if name in own or name not in known} for own in names
    ]
