"""Write a C function or a model as kernel source, to read and edit, with its tables beside it."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace

from kc import flags
from kc.commands.common import sources
from kc.commands.common.outputs import write_folder
from lang.front_ends import translate_unit


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a .c or .tflite file")
    sources.add_more_files(parser)
    parser.add_argument("-o", dest="output", required=True, metavar="DIR", help="the folder to write to")
    flags.add_source_flags(parser)


def run(args: Namespace) -> int:
    files = translate_unit(sources.unit_from(args, args.file))
    write_folder(args.output, files, inputs=[args.file, *args.more])
    return 0
