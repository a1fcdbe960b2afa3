"""Generated source as a tree of text templates, which can be made smaller without knowing the language."""

from __future__ import annotations

from collections.abc import Iterator

from attrs import evolve, frozen


@frozen
class Phrase:
    """An expression or a statement: `template` with a `{}` for each part."""

    template: str
    parts: tuple[Phrase | Block, ...] = ()

    def __str__(self) -> str:
        return self.template.format(*self.parts)


@frozen
class Block:
    """Statements, parameters or items, any of which might be dropped."""

    parts: tuple[Phrase, ...]
    separator: str = "\n"
    braces: bool = True

    def __str__(self) -> str:
        inside = self.separator.join(map(str, self.parts))
        return "{\n  " + inside.replace("\n", "\n  ") + "\n}" if self.braces else inside


def phrase(template: str, *parts: Phrase | Block | str | int) -> Phrase:
    """Return a phrase whose parts may also be given as plain text or numbers."""
    return Phrase(template, tuple(p if isinstance(p, Phrase | Block) else Phrase(str(p)) for p in parts))


def without_statements(block: Block) -> Iterator[Block]:
    """Yield the block with one statement dropped or replaced by its own body, outermost first."""
    for k, statement in enumerate(block.parts):
        yield _splice(block, k, ())
        for part in statement.parts:
            if isinstance(part, Block) and block.braces:
                yield _splice(block, k, part.parts)
    for k, statement in enumerate(block.parts):
        for j, part in enumerate(statement.parts):
            if isinstance(part, Block):
                for smaller in without_statements(part):
                    yield _splice(block, k, (_with_part(statement, j, smaller),))


def with_simpler_expressions(block: Block) -> Iterator[Block]:
    """Yield the block with one expression replaced by 1 or by one of its operands."""
    for k, statement in enumerate(block.parts):
        for smaller in _with_simpler_part(statement):
            yield _splice(block, k, (smaller,))


def _with_simpler_part(whole: Phrase) -> Iterator[Phrase]:
    for k, part in enumerate(whole.parts):
        if isinstance(part, Block):
            yield from (_with_part(whole, k, smaller) for smaller in with_simpler_expressions(part))
        elif part.parts:
            for smaller in (Phrase("1"), *part.parts, *_with_simpler_part(part)):
                yield _with_part(whole, k, smaller)


def _splice(block: Block, at: int, statements: tuple[Phrase, ...]) -> Block:
    return evolve(block, parts=(*block.parts[:at], *statements, *block.parts[at + 1 :]))


def _with_part(whole: Phrase, at: int, part: Phrase | Block) -> Phrase:
    return evolve(whole, parts=(*whole.parts[:at], part, *whole.parts[at + 1 :]))
