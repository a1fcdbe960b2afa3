"""What the commands that take assembly or a binary share."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from asm.binary import MAGIC, MAX_BYTES, disassemble
from asm.directives import parse_signature
from asm.gnu.reader import GnuFunction, is_gnu, read_function
from asm.parser import parse_program
from asm.program import Program
from isa.load import load_for_assembly
from lang import files
from lang.diagnostics import Diagnostic, Source, Span
from lang.signature import Signature


def add_arguments(parser: ArgumentParser, what: str, metavar: str = "FILE") -> None:
    """Add the program's file, which `what` describes, and `--target`."""
    parser.add_argument("file", metavar=metavar, help=what)
    parser.add_argument("--target", metavar="T", help="in place of the target that the file names")
    parser.set_defaults(signature=None)


def add_signature(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--signature",
        metavar="HEADER",
        help="of a GNU-style function, as in 'dot(n: i32, a: i16[n], b: i16[n]) -> i32', or a .k file",
    )


def program_from(args: Namespace, to_run: bool = False) -> Program:
    """Read the assembly or binary that the arguments name."""
    code = code_from(args, to_run)
    return code.program if isinstance(code, GnuFunction) else code


def code_from(args: Namespace, to_run: bool = False) -> Program | GnuFunction:
    """Read the file that the arguments name. To be run, a GNU-style function needs a signature."""
    machine = load_for_assembly(args.target) if args.target else None
    data = files.read_bytes(args.file, MAX_BYTES)
    if data.startswith(MAGIC):
        if args.signature:
            raise Diagnostic(f"{args.file} is a binary, which has a signature of its own")
        return disassemble(data, args.file, machine)
    source = files.decode(args.file, data)
    if not (args.signature or is_gnu(source)):
        return parse_program(source, machine)
    function = read_function(source, machine, signature_from(args))
    if to_run and not function.has_signature:
        name = function.program.signature.name
        hint = f"give its header, as in --signature '{name}(n: i32, x: i16[n], out y: i16[n]) -> i32'"
        raise Diagnostic(f"the file does not say what `{name}` takes", Span(source, 1), hint)
    return function


def signature_from(args: Namespace) -> Signature | None:
    if not args.signature:
        return None
    if args.signature.endswith(".k"):
        from lang.check import check  # imported late, since assembly alone does not need the front end

        return check(files.read_source(args.signature)).signature
    return parse_signature(Source("--signature", args.signature))
