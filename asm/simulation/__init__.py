"""The inside of `asm.simulator`: bundles translated into Python, and the cores that run them."""
