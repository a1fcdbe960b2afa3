"""Design-space sweeps: kernels on variations of one ISA file, each compiled, simulated and checked."""
