"""The figures of a whole call: its cycles, its lower bound, and what holds it back."""

from __future__ import annotations

from collections.abc import Iterator

from backend.result import LoopReport
from kc.analysis.call import Call
from kc.analysis.call_bound import CallBound
from kc.analysis.loops import assumed_dependence, lower_bound
from kc.analysis.profile import Kind, LoopProfile, Part, Profile, name_loops, total_cycles
from kc.views.results import format_scalars
from kc.views.text import FAINT, Lines, count, decimal, fact, facts, percent
from kc.views.verdict import describe_bound

PART_NAMES = {
    Part.SETUP: "set-up",
    Part.PROLOG: "prolog",
    Part.KERNEL: "kernel",
    Part.EPILOG: "epilog",
    Part.STALLS: "stalls",
}
_MOST_REASONS = 4
_LEAST_SHARE = 0.05  # of the call, for a reason to be worth its line
_MOST_MNEMONICS = 5


def render_call(call: Call) -> Lines:
    """Yield the call's cycles, and how they were found."""
    arguments = f" with {format_scalars(call.scalars)}" if call.scalars else ""
    if call.measured:
        yield from fact("one call", f"{count(call.cycles, 'cycle')}, simulated{arguments}", "bold")
    else:
        yield from fact("one call", f"about {count(call.cycles, 'cycle')}, estimated{arguments}", "bold")
        yield from fact("", "all these figures follow from trip counts; --profile simulates the call", FAINT)
    if call.made_up:
        example = f"--typical {call.made_up[0]}={call.scalars[call.made_up[0]]}"
        names = f"{' and '.join(call.made_up)} {'is' if len(call.made_up) == 1 else 'are'}"
        words = f"{names} made up: give your own sizes, as in {example}"
        yield from fact("", words, FAINT)


def render_explanation(call: Call) -> Lines:
    """Yield the call's lower bound, and the largest reasons why it is no faster."""
    about = "" if call.measured else "about "
    bound = call.bound
    headline = f"{about}{count(bound.cycles, 'cycle')} for any schedule of these instructions"
    yield from fact("lower bound", f"{headline}; the call takes {call.cycles / bound.cycles:.2f} times that")
    yield from facts("set by", _describe_causes(bound))
    if products := bound.products:
        work = f"{count(products.products, 'product')}, at {decimal(products.rate)} a cycle"
        yield from fact(
            "other code", f"at least {count(products.cycles, 'cycle')} if it does the same {work}"
        )
    spent = call.profile.cycles
    parts = [f"{PART_NAMES[part]} {spent[part]:,}" for part in Part if spent[part]]
    yield from fact("spent on", ", ".join(parts))
    reasons = sorted(_reasons(call.profile), key=lambda reason: -reason[0])
    shown = [reason for reason in reasons[:_MOST_REASONS] if reason[0] >= _LEAST_SHARE * call.cycles]
    yield from facts("held back by", [f"{percent(n, call.cycles):>4}  {words}" for n, words in shown], hang=6)


def _describe_causes(bound: CallBound) -> list[str]:
    causes = []
    if bound.recurrence:
        causes.append(f"the recurrence of the loop at {bound.recurrence.loop.loop.info.span.place}")
    if resource := bound.resource:
        demand = resource.demand
        words = f"{demand.name}: {count(demand.uses, 'use')}, and room for {demand.capacity} a cycle"
        if bound.recurrence:
            return [*causes, f"resources alone would allow {count(resource.cycles, 'cycle')} ({words})"]
        users = [f"{uses:,} {name}" for name, uses in resource.users[:_MOST_MNEMONICS]]
        if others := sum(uses for _, uses in resource.users[_MOST_MNEMONICS:]):
            users.append(f"{others:,} others")
        causes.append(f"{words} ({', '.join(users)})")
    return causes


def _reasons(profile: Profile) -> Iterator[tuple[int, str]]:
    """Yield each thing that the call spends cycles on, with those cycles. No cycle is in two of them."""
    spent = profile.cycles
    names = name_loops(profile)
    leftovers = []
    for row in profile.loops:
        if row.kind is Kind.INNER and row.report:
            yield row.cycles[Part.KERNEL], f"the kernel at {names[row]}, {_pace(row.report)}"
        elif row.kind is not Kind.INNER:
            leftovers.append(row)
    words = "iterations that an unrolled loop leaves over, or too few to fill a pipeline"
    yield total_cycles(leftovers)[Part.KERNEL], words

    filling = _most(profile, Part.PROLOG, Part.EPILOG)
    words = "filling and draining pipelines"
    if filling.report:
        words += f": the loop at {names[filling]} has {count(filling.report.stages, 'stage')}"
    if filling.entries > 1:
        words += f", and starts {filling.entries:,} times"
    yield spent[Part.PROLOG] + spent[Part.EPILOG], words

    has_loops = any(row.report for row in profile.loops)
    for part, words in ((Part.SETUP, "set-up and other straight-line code"), (Part.STALLS, "stalls")):
        row = _most(profile, part)
        where = "outside the loops" if row.kind is Kind.OUTSIDE else f"in the loop at {row.place}"
        if has_loops:
            words += f", {where}" if row.cycles[part] == spent[part] else f", most of all {where}"
        yield spent[part], words


def _most(profile: Profile, *parts: Part) -> LoopProfile:
    """Return the loop that spends the most on these parts."""
    return max(profile.loops, key=lambda row: sum(row.cycles[part] for part in parts))


def _pace(report: LoopReport) -> str:
    """Return why a loop's II is what it is."""
    if array := assumed_dependence(report):
        return f"whose II of {report.ii} rests on a dependence through `{array}` that is only assumed"
    if not report.pipelined:
        return f"which is not pipelined, and takes {count(report.ii, 'cycle')} a pass"
    cause = f"(set by {describe_bound(report)})"
    if report.ii > lower_bound(report):
        return f"whose II of {report.ii} has a bound of {lower_bound(report)} {cause}"
    return f"whose II of {report.ii} is the lowest for its body {cause}"
