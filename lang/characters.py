"""Characters that cannot be seen, or that pass for ASCII, as word processors and web pages leave them."""

from __future__ import annotations

import re
import unicodedata

_WORD = re.compile(r"\w+")

# Unicode has no compatibility form for these, so normalising does not reveal what they resemble.
_RESEMBLES = {
    **dict.fromkeys("\u201c\u201d\u201e\u201f\u2033\u00ab\u00bb", '"'),
    **dict.fromkeys("\u2018\u2019\u201a\u201b\u2032\u00b4", "'"),
    **dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2015\u2212", "-"),
    **dict.fromkeys("\u00d7\u2217", "*"),
    **dict.fromkeys("\u00a6\u2223", "|"),
    **dict.fromkeys("\u2044\u2215", "/"),
    "\u2016": "||",
    "\u2192": "->",
    "\u2260": "!=",
    "\u2264": "<=",
    "\u2265": ">=",
}


def find_misleading(line: str, start: int, end: int) -> tuple[int, str] | None:
    """Return the index of the first misleading character in `line[start:end]`, and what to say of it."""
    for index in range(max(start, 0), min(end, len(line))):
        if explanation := _explain(line, index):
            character = line[index]
            name = f"{_code_point(character)} {unicodedata.name(character, '')}".rstrip()
            return index, f"{name} {explanation}"
    return None


def reveal_invisible(text: str) -> str:
    """Return the text with each invisible character written as its code point."""
    return "".join(f"<{_code_point(c)}>" if _is_invisible(c) else c for c in text)


def _explain(line: str, index: int) -> str | None:
    """Return what is misleading about the character at this index, if anything is."""
    character = line[index]
    if character == "\x1b":
        return "starts a terminal's colour code: save the text without colours"
    if _is_invisible(character):
        return "is invisible: delete it"
    if character.isascii():
        return None
    if character.isspace():
        return "only looks like a space: type a plain one"
    plain = _RESEMBLES.get(character) or unicodedata.normalize("NFKC", character)
    if plain.isascii():
        return f"only looks like `{plain}`: type that instead"
    # A whole word in another alphabet is meant, but one such letter among Latin ones is a slip.
    if unicodedata.name(character, "").startswith(("CYRILLIC", "GREEK")):
        word = next((found[0] for found in _WORD.finditer(line) if found.end() > index), "")
        if any(letter.isascii() for letter in word):
            return "is not a Latin letter: type the word again"
    return None


def _is_invisible(character: str) -> bool:
    return unicodedata.category(character) in ("Cc", "Cf") and character not in "\t\n"


def _code_point(character: str) -> str:
    return f"U+{ord(character):04X}"
