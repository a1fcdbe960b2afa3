"""Prints selected code for `--emit`, in the machine's own syntax, with temporaries in place of registers."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import assert_never

from backend.mir import Block, Body, If, Loop, MachineFunction, Operation, Temp
from lang.middle.ir import Array

COMMENT_COLUMN = 44


class _Names(dict[Temp, str]):
    """Numbers the temporaries in the order that they are first printed."""

    def __missing__(self, temp: Temp) -> str:
        self[temp] = f"%{temp.register_class}{len(self)}"
        return self[temp]


def format_mir(code: MachineFunction) -> str:
    """Return selected code as text."""
    names = _Names()
    lines = [f"kernel {code.signature.name}"]
    lines += (f"  &{array.name} = {address}" for array, address in code.fixed.items())
    for temp, given in code.inputs.items():
        what = f"&{given.what.name}" if isinstance(given.what, Array) else given.what
        lines.append(f"  {names[temp]} = input {what}" + (f".{given.half.value}" if given.half else ""))
    lines += _format_body(code.body, names, "  ")
    if code.results:
        lines.append(f"  return {', '.join(names[word] for word in code.results)}")
    return "\n".join(lines) + "\n"


def _format_body(body: Body, names: _Names, indent: str) -> Iterator[str]:
    for part in body:
        match part:
            case Block():
                yield from (indent + _format_operation(operation, names) for operation in part.operations)
            case Loop():
                yield from _format_loop(part, names, indent)
            case If():
                yield from _format_if(part, names, indent)
            case _:
                assert_never(part)


def _format_loop(loop: Loop, names: _Names, indent: str) -> Iterator[str]:
    count = names[loop.count] if isinstance(loop.count, Temp) else loop.count
    how_long = "while its branch is taken" if count is None else count
    yield f"{indent}repeat {how_long}  ; line {loop.info.span.line}"
    for carried in loop.carried:
        after = f", leaving {names[carried.result]}" if carried.result else ""
        yield f"{indent}  {names[carried.value]} = {names[carried.init]}, then {names[carried.next]}{after}"
    yield from _format_body(loop.body, names, indent + "  ")


def _format_if(region: If, names: _Names, indent: str) -> Iterator[str]:
    yield from _format_body((region.test,), names, indent)
    way = "taken" if region.decision.enters else "not taken"
    yield f"{indent}if {way}  ; line {region.decision.span.line}"
    yield from _format_body(region.body, names, indent + "  ")
    for merged in region.merged:
        yield f"{indent}{names[merged.result]} = {names[merged.inside]} if so, else {names[merged.before]}"


def _format_operation(operation: Operation, names: _Names) -> str:
    """Show an operand that is both read and written as `old->new`, and a branch's missing label as `done`."""
    fields: defaultdict[str, list[str]] = defaultdict(list)
    for name, number in operation.immediates.items():
        fields[name].append(str(number))
    for name, temps in (*operation.reads.items(), *operation.writes.items()):
        fields[name].append(":".join(names[temp] for temp in temps))
    text = operation.instruction.text
    implicit = [f"{name}={'->'.join(held)}" for name, held in fields.items() if f"{{{name}}}" not in text]
    for operand in operation.instruction.operands:
        text = text.replace(f"{{{operand.name}}}", "->".join(fields[operand.name]) or "done")
    remarks = [*implicit, *(temp.name for temp in operation.defines if temp.name)]
    return f"{text:{COMMENT_COLUMN}}; {' '.join(remarks)}" if remarks else text
