"""Selected code as text, for `--emit`: the machine's own syntax, with temporaries where registers will be."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from backend.mir import Block, Body, MachineFunction, Operation, Temp
from lang.middle.ir import Array


class _Names(dict[Temp, str]):
    def __missing__(self, temp: Temp) -> str:
        self[temp] = f"%{temp.register_class}{len(self)}"
        return self[temp]


def format_mir(code: MachineFunction) -> str:
    names = _Names()
    lines = [f"kernel {code.signature.name}"]
    lines += (f"  &{array.name} = {address}" for array, address in code.fixed.items())
    for temp, given in code.inputs.items():
        what = f"&{given.what.name}" if isinstance(given.what, Array) else given.what
        lines.append(f"  {names[temp]} = input {what}")
    lines += _body(code.body, names, "  ")
    if code.result:
        lines.append(f"  return {names[code.result]}")
    return "\n".join(lines) + "\n"


def _body(body: Body, names: _Names, indent: str) -> Iterator[str]:
    for part in body:
        if isinstance(part, Block):
            yield from (indent + _operation(operation, names) for operation in part.operations)
            continue
        count = names[part.count] if isinstance(part.count, Temp) else part.count
        yield f"{indent}repeat {count}  ; line {part.info.span.line}"
        for carried in part.carried:
            after = f", leaving {names[carried.result]}" if carried.result else ""
            value, init, following = (names[temp] for temp in (carried.value, carried.init, carried.next))
            yield f"{indent}  {value} = {init}, then {following}{after}"
        yield from _body(part.body, names, indent + "  ")


def _operation(operation: Operation, names: _Names) -> str:
    fields: defaultdict[str, list[str]] = defaultdict(list)
    for name, number in operation.immediates.items():
        fields[name].append(str(number))
    for name, temps in (*operation.reads.items(), *operation.writes.items()):
        fields[name].append(":".join(names[temp] for temp in temps))
    text = operation.instruction.text
    unspelt = [f"{name}={'->'.join(held)}" for name, held in fields.items() if f"{{{name}}}" not in text]
    for operand in operation.instruction.operands:
        text = text.replace(f"{{{operand.name}}}", "->".join(fields[operand.name]) or "done")
    remarks = [*unspelt, *(temp.name for temp in operation.defines if temp.name)]
    return f"{text:44}; {' '.join(remarks)}" if remarks else text
