"""A retargetable software-pipelining compiler and assembler toolchain."""

__version__ = "0.1.0"
