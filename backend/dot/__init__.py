"""Bare graphs in DOT, for `kc map` and `kc schedule`.

`syntax` parses a file. `dataflow` works out what it means, with the help of `dialects`, `opcodes` and
`distances`. `mapping` and `scheduling` turn that into a problem for a machine, whose `instructions` they use.
"""
