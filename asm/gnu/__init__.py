"""Reads assembly as the GNU assembler and LLVM take it: one function of a file, with the file's data."""
