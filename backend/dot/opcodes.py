"""The many spellings of an operation, and where among a node's attributes to find one.

An opcode is a name from `lang.middle.opcodes`, or one of the few more that data-flow graphs need: `load`,
`store`, `phi`, `br`, `cmp`, `fcmp`, `mac`, and the three in `BOUNDARY`.
"""

from __future__ import annotations

import html
import re

from attrs import frozen

from backend.dot.syntax import DotNode, text_of
from lang.middle.opcodes import OPCODES

BOUNDARY = ("const", "input", "output")  # these only name a value, and take no slot

_SPELLINGS = {
    "load": "ld lod ldr ldw ldh ldb lw lh lb lhu lbu lwd lwi loadb loadh loadw loadcl vload fload memr "
    "memread memload read",
    "store": "st str sto stw sth stb sw sh sb swd swi storeb storeh storew vstore fstore memw memwrite "
    "memstore write",
    "const": "constant constint constfp imm immediate literal",
    "input": "in imp livein liveinarg liveinconst liveinconstbr liveininst arg argument param",
    "output": "out liveout",
    "phi": "φ ϕ selectphi",
    "br": "branch jump jmp jumpl beq bne blt ble bgt bge",
    "cmp": "icmp cmpi compare eq ne lt le gt ge ult slt sgt clt cgt les == != < <= > >= ≤ ≥ ≠",
    "fcmp": "cmpf feq fne flt fle fgt fge",
    "mac": "madd muladd",
    # Morpher's `oload` and `ostore` move a live-in or a live-out, and need no memory port.
    "copy": "mov move movc reg route cmerge zext sext trunc bitcast ptrtoint inttoptr freeze "
    "oload oloadb oloadh ostore ostoreb ostoreh outloopload outloopstore",
    "select": "sel mux ?: ?",
    "add": "iadd addi vadd plus getelementptr gep addrcal + ++ +=",
    "sub": "isub subi vsub minus - -= \N{MINUS SIGN}",
    "mul": "mult imul imult muli vmul smul mpy multiply * *= × ·",
    "div": "sdiv udiv divide / ÷",
    "rem": "srem urem mod %",
    "and": "& &&",
    "or": "| ||",
    "xor": "^ ⊕",
    "not": "~",
    "shl": "sl ls lsl sll shift <<",
    "shr": "sr rs lsr srl lshr >> >>>",
    "sar": "sra asr ars ashr",
    "fadd": "addf",
    "fsub": "subf",
    "fmul": "mulf",
    "fdiv": "divf",
    "itof": "sitofp uitofp",
    "ftoi": "fptosi fptoui",
}


def _vocabulary() -> dict[str, str]:
    # `i8` and its like are left out: in a graph they are types, or the names of nodes.
    vocabulary = {name: name for name in OPCODES if not re.fullmatch(r"[iu]\d+", name)}
    for opcode, spellings in _SPELLINGS.items():
        vocabulary.update(dict.fromkeys([opcode, *spellings.split()], opcode))
    return vocabulary


VOCABULARY = _vocabulary()

_MARKUP = re.compile(r"</?[A-Za-z][^<>]{0,200}>|\\[nlrN]")  # HTML tags, record ports and line breaks
_LLVM_IR = re.compile(r"%[-\w.$]+\s*=\s*(?:tail\s+)?([a-z]\w*)")
_WORD = re.compile(r"[^\W\d_]+")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SUBSCRIPT = re.compile(r"\[[^\[\]]*\]")
_OPERATOR = re.compile(r"(?<![^\w\s)])([-+*/&^~<>=!?×÷·⊕≤≥≠\N{MINUS SIGN}]{1,3})(?![^\w\s(])")


@frozen
class Reading:
    """What a node was taken to be."""

    opcode: str  # in lower case as the file has it, if it is not in the vocabulary
    origin: str  # where it was found, in words
    spelling: str = ""  # as written, which may be one of a machine's mnemonics


def read_opcode(spelling: str, origin: str) -> Reading:
    """Return the reading of a text that is meant as an opcode, whether or not it is a known one."""
    opcodes = opcodes_in(spelling)
    return Reading(opcodes[0] if opcodes else spelling.lower(), origin, spelling.lower())


def readings(name: str, node: DotNode) -> list[Reading]:
    """Return what a node may be, the likeliest first. An attribute meant for the opcode settles it."""
    for key in ("opcode", "op", "operation"):
        if spelling := text_of(node.attributes, key):
            return [read_opcode(spelling, f"`{key}`")]
    label = label_of(node)
    if instruction := _LLVM_IR.search(label):
        return [read_opcode(instruction[1], "labels")]
    found = []
    for text, origin in ((text_of(node.attributes, "type"), "`type`"), (label, "labels"), (name, "names")):
        found += [Reading(opcode, origin) for opcode in opcodes_in(text)]
    return found


def label_of(node: DotNode) -> str:
    """Return the text that a node shows, without its markup."""
    label = text_of(node.attributes, "label")
    if label.startswith("{"):
        label = re.sub(r"(?<!\\)[{|}]", " ", label)  # the fields of a record
    return html.unescape(_MARKUP.sub(" ", label)).replace("\\", "").strip()


def opcodes_in(text: str) -> list[str]:
    """Return the opcodes in a text such as `MUL_6`, `(4) load` or `t = a * b`, the likeliest first."""
    if text.lower() in VOCABULARY:
        return [VOCABULARY[text.lower()]]
    # What stands left of an assignment is only a name, and a subscript is only an address.
    target, assigns, value = _SUBSCRIPT.sub(" ", text).partition(" = ")
    if assigns and "store" not in _mentioned_opcodes(target):
        return _mentioned_opcodes(value) or _mentioned_opcodes(target)
    return _mentioned_opcodes(target)


def _mentioned_opcodes(text: str) -> list[str]:
    words = []
    for word in _WORD.findall(text):
        words += [word] if word.lower() in VOCABULARY else _CAMEL_HUMP.split(word)
    # A hyphen inside a name is not a subtraction.
    operators = _OPERATOR.findall(re.sub(r"(?<=\w)-(?=\w)|-(?=\d)", " ", text))
    opcodes = [VOCABULARY[word.lower()] for word in (*words, *operators) if word.lower() in VOCABULARY]
    # `input_load` is a load.
    return sorted(opcodes, key=lambda opcode: opcode in BOUNDARY)
