"""Design-space sweeps: kernels on variations of one ISA file, each compiled, simulated and checked."""

from kc.packages import import_own_packages

# A worker process enters kc here, and may have started in a folder that holds a user's backend.py.
import_own_packages()
