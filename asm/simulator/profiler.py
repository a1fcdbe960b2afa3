"""Charges a run's cycles to its bundles, along the critical path through the cores."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from asm.counters import Counters
from asm.simulator.core import Core
from asm.simulator.sequencer import ENERGY


class Profiler:
    """Counts for each core from one barrier to the next, and then keeps the counts of the slowest."""

    def __init__(self, cores: Sequence[Core]) -> None:
        self._cores = cores
        self._issues: Counter[int] = Counter()
        self._stalls: Counter[int] = Counter()
        self._since_barrier = [(defaultdict[int, int](int), defaultdict[int, int](int)) for _ in cores]
        self._energy: defaultdict[int, float] = defaultdict(float)
        self._energy_charged = [0.0] * len(cores)

    def record(self, core: int, bundle: int, cycles: int, times: int = 1) -> None:
        """Note that a core has run a bundle so many times, which took so many cycles in all."""
        issues, stalls = self._since_barrier[core]
        issues[bundle] += times
        stalls[bundle] += cycles - times

    def charge_energy(self, core: int, bundle: int) -> None:
        """Charge a bundle that a core has just run with the energy that its guards and sizes decided."""
        spent = self._cores[core].state[ENERGY]
        self._energy[bundle] += spent - self._energy_charged[core]
        self._energy_charged[core] = spent

    def keep_slowest(self, arrivals: Sequence[int]) -> None:
        """End a stretch at a barrier or at the halt, which each core has reached in the cycle given."""
        issues, stalls = self._since_barrier[arrivals.index(max(arrivals))]
        self._issues.update(issues)
        self._stalls.update(stalls)
        for issues, stalls in self._since_barrier:
            issues.clear()
            stalls.clear()

    def counters(self, runs: Sequence[int], prices: Sequence[float]) -> Counters:
        """Return the counts of a finished run, in which the cores together ran each bundle `runs` times.

        `prices` has the energy that each bundle takes whenever it runs.
        """
        vector_work: Counter[str] = Counter()
        for core in self._cores:
            if "vectors" in core.scope:
                vector_work.update(core.scope["vectors"].busy)
        units = self._cores[0].scope.get("vectors")
        waits = units.waits if units and len(self._cores) == 1 else {}  # those of several are not on one path
        issues = tuple(self._issues[bundle] for bundle in range(len(runs)))
        stalls = tuple(self._stalls[bundle] for bundle in range(len(runs)))
        energy = tuple(times * prices[bundle] + self._energy[bundle] for bundle, times in enumerate(runs))
        return Counters(issues, stalls, tuple(runs), vector_work, energy, waits)
