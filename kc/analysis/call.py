"""One call of a compiled kernel: its cycles, where they go, and how few they could be."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING

from attrs import evolve, frozen

from asm.counters import Counters
from asm.program import Bundle
from isa.meaning import Assign, Packed
from kc.analysis.call_bound import CallBound, bound_call
from kc.analysis.estimate import estimate_counters, estimate_runs
from kc.analysis.layers import NetworkProfile, profile_network
from kc.analysis.profile import Profile, profile_call
from kc.build import Build
from kc.measurement import Measurement, measurement
from lang.diagnostics import Diagnostic
from lang.random_inputs import seeded_case, seeded_scalars
from lang.signature import Values
from lang.sizes import sizing_scalars
from lang.types import Number

if TYPE_CHECKING:
    from asm.simulator import RunResult

# The most to simulate when the user has not asked for it, which takes about a second.
MAX_UNREQUESTED_OPERATIONS = 1_000_000
MAX_UNREQUESTED_CYCLES = 500_000  # for loops whose length only the data decides
LANES_PER_OPERATION = 4


@frozen(eq=False)
class Call:
    """The figures of a call with these scalar arguments."""

    scalars: Mapping[str, Number]
    profile: Profile
    bound: CallBound
    measured: Measurement | None  # None if the figures are estimates
    network: NetworkProfile | None = None  # if the kernel came from a model
    given: tuple[str, ...] = ()  # the scalars to which `--set` or `--typical` gave a value
    made_up: tuple[str, ...] = ()  # the others that size arrays

    @property
    def cycles(self) -> int:
        return self.profile.cycles.total()


def simulated_call(built: Build, inputs: Values, outcome: RunResult) -> Call:
    """Return the figures of a run that was profiled."""
    assert outcome.counters
    measured = measurement(built.program, inputs, outcome.cycles, outcome.energy_pj)
    return _call(built, measured.scalars, outcome.counters, measured)


def typical_call(built: Build, settings: Mapping[str, str], must_simulate: bool = False) -> Call:
    """Return the figures of a call on made-up data, with the scalars of `settings` and of `--typical`.

    Unless it must be simulated, a call is estimated if it is long, or if no data can be made up for it.
    """
    settings = built.with_typical(settings)
    if must_simulate:
        inputs = built.random_inputs(settings)
        call = simulated_call(built, inputs, built.simulator.run(inputs, profile=True))
    else:
        call = _quick_call(built, settings)
    sizes = [parameter.name for parameter in sizing_scalars(built.kernel.signature)]
    return evolve(call, given=tuple(settings), made_up=tuple(name for name in sizes if name not in settings))


def _quick_call(built: Build, settings: Mapping[str, str]) -> Call:
    compilation = built.compilation
    scalars = seeded_scalars(built.kernel.signature, settings, compilation.options.seed)
    runs = estimate_runs(compilation, scalars)
    operations = sum(n * _effort(bundle) for n, bundle in zip(runs, built.program.bundles, strict=True))
    if operations * built.program.cores <= MAX_UNREQUESTED_OPERATIONS:
        with suppress(Diagnostic):
            built.check_fit(scalars)
            return _simulate_briefly(built, settings)
    return _call(built, scalars, estimate_counters(compilation, runs), None)


def _effort(bundle: Bundle) -> float:
    """Return as how many scalar operations a bundle counts in the simulator, which works lane by lane."""
    effort = 0.0
    for operation in bundle.operations:
        values = (effect.value for effect in operation.instruction.effects if isinstance(effect, Assign))
        lanes = (value.meaning.result.count for value in values if isinstance(value, Packed))
        effort += max(1, max(lanes, default=0) / LANES_PER_OPERATION)
    return effort


def _simulate_briefly(built: Build, settings: Mapping[str, str]) -> Call:
    """Simulate the first made-up data that the simulator accepts. The interpreter would take far longer."""
    outcomes = []

    def attempt(inputs: Values) -> None:
        outcomes.append(built.simulator.run(inputs, MAX_UNREQUESTED_CYCLES, profile=True))

    case = seeded_case(built.kernel.signature, settings, built.compilation.options.seed, attempt)
    return simulated_call(built, case.inputs, outcomes[-1])


def _call(
    built: Build, scalars: Mapping[str, Number], counters: Counters, measured: Measurement | None
) -> Call:
    compilation, network = built.compilation, built.kernel.network
    profile = profile_call(compilation, counters, network)
    by_layer = profile_network(network, compilation, counters) if network else None
    return Call(scalars, profile, bound_call(compilation, counters), measured, by_layer)
