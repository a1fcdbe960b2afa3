"""The inner loop of negotiated congestion: plain Python over flat arrays, which Cython compiles.

The `.pxd` file beside each module gives the C types. All arithmetic is on whole numbers that are far
from overflow, and nothing negative is divided, so the compiled and the interpreted code agree.
"""
