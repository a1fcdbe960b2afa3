"""A Pygments lexer for kernel files, which Pygments finds by the name `kc` or the suffix `.k`."""

from __future__ import annotations

from pygments.lexer import RegexLexer, bygroups, words
from pygments.token import Comment, Keyword, Name, Number, Operator, Punctuation, String, Whitespace

from lang.signature import Element

_KEYWORDS = ["for", "in", "step", "unroll", "if", "else", "while", "break", "continue", "return"]
_DECLARATIONS = ["const", "let", "var", "out", "inout", "scratch"]


class KernelLexer(RegexLexer):
    """Splits a kernel's text into tokens for highlighting."""

    name = "kc kernel"
    aliases = ["kc"]  # noqa: RUF012
    filenames = ["*.k"]  # noqa: RUF012

    tokens = {  # noqa: RUF012
        "root": [
            (r"\s+", Whitespace),
            (r"(#|//).*", Comment.Single),
            (r'"[^"\n]*"', String.Double),
            (r'import(?=\s*")', Keyword.Namespace),
            (r"assume(?=\s*\()", Keyword),
            (r"(kernel|fn)(\s+)(\w+)", bygroups(Keyword.Declaration, Whitespace, Name.Function)),
            (words(_KEYWORDS, suffix=r"\b"), Keyword),
            (words(_DECLARATIONS, suffix=r"\b"), Keyword.Declaration),
            (words([element.value for element in Element], suffix=r"\b"), Keyword.Type),
            (r"[A-Za-z_]\w*(?=\()", Name.Function),
            (r"[A-Za-z_]\w*", Name),
            (r"0[xX][0-9A-Fa-f]+", Number.Hex),
            (r"\d+(\.\d+([eE][+-]?\d+)?|[eE][+-]?\d+)", Number.Float),
            (r"\d+", Number.Integer),
            (r"->|[(){}\[\],;:]", Punctuation),
            (r"\.\.|[-+*/%&|^~!<>=?]+", Operator),
        ]
    }
