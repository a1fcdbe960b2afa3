"""Prints the IR as text, for `--emit ir`. Each value is its source name, where it has one, and a number."""

from __future__ import annotations

from collections.abc import Iterator

from lang.middle.ir import (
    Barrier,
    Body,
    Const,
    If,
    Intrinsic,
    Kernel,
    Load,
    Loop,
    MachineOp,
    Op,
    Operand,
    Place,
    Store,
    Value,
)


def format_kernel(kernel: Kernel) -> str:
    """Return the kernel as text, with a line for each node."""
    name = _Names((value, spelling) for spelling, value in kernel.scalars.items())
    lines = [f"kernel {kernel.signature.name}({', '.join(kernel.scalars)}) {{"]
    for array in kernel.arrays:
        sizes = "".join(f"[{size}]" for size in array.shape or ["?"] * array.rank)
        lines.append(f"  {array.role.value} {array.name}: {array.element.value}{sizes}")
    lines += _format_body(kernel.body, name, "  ")
    if kernel.result is not None:
        lines.append(f"  return {name(kernel.result)}")
    return "\n".join([*lines, "}", ""])


class _Names(dict[Value, str]):
    """Spells operands, and numbers each value when it is first met."""

    def __call__(self, operand: Operand) -> str:
        if isinstance(operand, Const):
            return str(operand.value)
        return self.setdefault(operand, f"{operand.variable}%{len(self)}")

    def access(self, place: Place) -> str:
        if place.run:
            masks = "".join(f" under {self(mask)}" for mask in place.masks)
            return f"{place.array.name}[{self(place.subscripts[0])}, {place.type.width // 8} bytes]{masks}"
        return place.array.name + "".join(f"[{self(subscript)}]" for subscript in place.subscripts)


def _format_body(body: Body, name: _Names, indent: str) -> Iterator[str]:
    for node in body:
        if isinstance(node, Loop):
            yield from _format_loop(node, name, indent)
        elif isinstance(node, If):
            yield f"{indent}if {name(node.condition)} {{"
            yield from _format_body(node.body, name, indent + "  ")
            for merged in node.merged:
                sides = f"{name(merged.inside)}, else {name(merged.before)}"
                yield f"{indent}  merge {name(merged.result)} = {sides}"
            yield indent + "}"
        elif isinstance(node, Op):
            yield f"{indent}{name(node.result)} = {node.opcode} {', '.join(map(name, node.args))}"
        elif isinstance(node, Intrinsic):
            places = (name.access(region.place) for region in node.regions)
            rest = (f"{operand}={name(value)}" for operand, value in (*node.sizes, *node.scalars))
            yield f"{indent}{node.mnemonic} {', '.join((*places, *rest))}"
        elif isinstance(node, Barrier):
            yield indent + "barrier"
        elif isinstance(node, MachineOp):
            given = [":".join(map(name, values)) for _, values in node.reads]
            given += (str(number) for _, number in node.immediates)
            yield f"{indent}{':'.join(map(name, node.results))} = {node.mnemonic} {', '.join(given)}"
        else:
            yield indent + _format_access(node, name)


def _format_access(node: Load | Store, name: _Names) -> str:
    guard = "" if node.guard is None else f" if {name(node.guard)}"
    if isinstance(node, Load):
        return f"{name(node.result)} = {name.access(node.place)}{guard}"
    return f"{name.access(node.place)} = {name(node.value)}{guard}"


def _format_loop(loop: Loop, name: _Names, indent: str) -> Iterator[str]:
    remarks = [f"line {loop.span.line}"]
    if loop.info.is_remainder:
        remarks.append("remainder")
    remarks += loop.info.notes
    head = "do" if loop.count is None else f"for {name(loop.index)} in 0..{name(loop.count)}"
    yield f"{indent}{head} {{  # {'; '.join(remarks)}"
    for carried in loop.carried:
        yield f"{indent}  carry {name(carried.value)} from {name(carried.init)}"
    yield from _format_body(loop.body, name, indent + "  ")
    for carried in loop.carried:
        yield f"{indent}  next {name(carried.value)} = {name(carried.next)}, finally {name(carried.result)}"
    if loop.keep_going is not None:
        yield f"{indent}  while {name(loop.keep_going)}"
    yield indent + "}"
