"""Print a script that completes kc's commands, flags and their values.

bash    eval "$(kc completion bash)"
zsh     eval "$(kc completion zsh)"
fish    kc completion fish | source
"""

from __future__ import annotations

from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Iterator

from attrs import frozen

from isa.load import builtin_names
from kc.commands import COMMANDS, parser_for


@frozen
class _Vocabulary:
    """What may follow one command."""

    words: tuple[str, ...]  # subcommands, and the choices of positional arguments
    flags: dict[str, tuple[str, ...]]  # each flag with its choices, if it has any


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("shell", choices=["bash", "zsh", "fish"])


def run(args: Namespace) -> int:
    vocabularies = {command: _vocabulary(parser_for(command)) for command in COMMANDS}
    if args.shell == "zsh":
        print("autoload -U +X compinit bashcompinit && compinit && bashcompinit")
    print("\n".join((_fish if args.shell == "fish" else _bash)(vocabularies)))
    return 0


def _vocabulary(parser: ArgumentParser) -> _Vocabulary:
    words: list[str] = []
    flags: dict[str, tuple[str, ...]] = {}
    for action in parser._actions:  # argparse has no public way to list them
        choices = tuple(map(str, action.choices or (builtin_names() if action.dest == "target" else ())))
        if not action.option_strings:
            words += choices
        elif action.help != SUPPRESS:
            flags |= dict.fromkeys(action.option_strings, choices)
        if isinstance(action.choices, dict):
            for inner in action.choices.values():
                if isinstance(inner, ArgumentParser):
                    flags |= _vocabulary(inner).flags
    return _Vocabulary(tuple(words), flags)


def _bash(vocabularies: dict[str, _Vocabulary]) -> Iterator[str]:
    yield "_kc() {"
    yield '  local now="${COMP_WORDS[COMP_CWORD]}" before="${COMP_WORDS[COMP_CWORD-1]}" words=""'
    yield '  case "${COMP_WORDS[1]} $before $now" in'
    yield f'    *\\ kc\\ *|*/kc\\ *) words="{" ".join(vocabularies)} --help --version" ;;'
    for command, vocabulary in vocabularies.items():
        for flag, choices in vocabulary.flags.items():
            if choices:
                yield f'    "{command} {flag} "*) words="{" ".join(choices)}" ;;'
        yield f'    "{command} "*" -"*) words="{" ".join(vocabulary.flags)}" ;;'
        if vocabulary.words:
            yield f'    "{command} {command} "*) words="{" ".join(vocabulary.words)}" ;;'
    yield "  esac"
    yield '  COMPREPLY=($(compgen -W "$words" -- "$now"))'
    yield "}"
    yield "complete -o default -F _kc kc"


def _fish(vocabularies: dict[str, _Vocabulary]) -> Iterator[str]:
    for command, vocabulary in vocabularies.items():
        yield f'complete -c kc -f -n __fish_use_subcommand -a {command} -d "{COMMANDS[command]}"'
        start = f"complete -c kc -n '__fish_seen_subcommand_from {command}'"
        if vocabulary.words:
            yield f"{start} -a '{' '.join(vocabulary.words)}'"
        for flag, choices in vocabulary.flags.items():
            name = f"-l {flag[2:]}" if flag.startswith("--") else f"-s {flag[1:]}"
            yield f"{start} {name}" + (f" -r -a '{' '.join(choices)}'" if choices else "")
