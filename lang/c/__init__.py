"""The C front end: users' C, unchanged, to the typed tree.

| Step | Gives | Where |
|---|---|---|
| read | the syntax of the functions that the kernel reaches | `read/` |
| translate | a tree without pointers, calls or jumps | `translate/` |
| recover | counted loops with affine subscripts | `recover/` |
| version | for a linked function, versions for overlapping and unaligned arrays | `versions.py` |
| describe | the parameters | `interface.py` |
| finish | the typed tree, or kernel source | `to_typed.py`, `to_source.py` |
"""
