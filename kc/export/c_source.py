"""A kernel as plain C, and the header that declares it, written from the checked syntax tree.

The C has no undefined behaviour where the kernel has no error, and makes the promises that compiled kernels
rely on: arrays do not overlap, and each starts on an 8-byte boundary.
"""

from __future__ import annotations

import math
import textwrap

from asm.program import ARRAY_ALIGNMENT
from kc.export.c_runtime import definitions
from kc.export.c_terms import ATOM, SUM, TYPES, literal
from kc.export.c_values import Values, c_type, everything, is_fixed, is_reserved, tables
from lang import typed
from lang.diagnostics import Diagnostic
from lang.limits import deep_recursion
from lang.signature import Element, Parameter, Role


def c_files(kernel: typed.Kernel) -> dict[str, str]:
    name = kernel.function.name
    if is_reserved(name):
        raise Diagnostic(
            f"`{name}` cannot be the name of a C function", kernel.function.span, "rename the kernel"
        )
    with deep_recursion():
        return {f"{name}.h": _header(kernel), f"{name}.c": _source(kernel.function)}


def _header(kernel: typed.Kernel) -> str:
    guard = f"KC_{kernel.function.name}_H"
    arrays = [_described(parameter) for parameter in kernel.signature.parameters if parameter.sizes]
    promise = f"Arrays are row-major, must not overlap, and must start on {ARRAY_ALIGNMENT}-byte boundaries."
    lines = [
        *("/* Written by kc. */", f"#ifndef {guard}", f"#define {guard}", "", "#include <stdint.h>", ""),
        *("#ifdef __cplusplus", 'extern "C" {', "#endif", ""),
        *([f"/* {promise}", " *", *arrays, " */"] if arrays else []),
        _Function({kernel.function: kernel.function.name}).prototype(kernel.function, "__restrict ") + ";",
        *("", "#ifdef __cplusplus", "}", "#endif", "", "#endif", ""),
    ]
    return "\n".join(lines)


def _described(parameter: Parameter) -> str:
    role = {Role.IN: "read", Role.SCRATCH: "working space, zeroed by the caller"}.get(
        parameter.role, "written"
    )
    return f" *   {parameter.name}{typed.bracketed(parameter.sizes)}: {role}".replace("*/", "* /")


def _source(kernel: typed.Function) -> str:
    functions = _with_helpers(kernel, {})
    constants = list(dict.fromkeys(table for function in functions for table in tables(function)))
    namer = Values({kernel: kernel.name})
    outer: list[typed.Array | typed.Function] = [*constants, *functions[:-1]]
    for thing in outer:
        namer.declare(thing.name, thing)
    parts = [_table(table, namer.names[table]) for table in constants]
    parts += [_Function(namer.names).definition(function, function is kernel) for function in functions]
    runtime = "\n".join(definitions(parts))
    opening = f'/* Written by kc. */\n#include "{kernel.name}.h"'
    if any("float" in part for part in parts):
        opening += "\n\n/* Each operation rounds. For GCC, pass -ffp-contract=off. */"
        opening += "\n#ifdef __clang__\n#pragma STDC FP_CONTRACT OFF\n#endif"
    return "\n\n".join(part for part in (opening, runtime, *parts) if part) + "\n"


def _with_helpers(function: typed.Function, found: dict[typed.Function, None]) -> list[typed.Function]:
    """Each function after those that it calls."""
    for node in everything(function):
        if isinstance(node, typed.Invoke) and node.helper not in found:
            _with_helpers(node.helper, found)
    found[function] = None
    return list(found)


def _table(table: typed.Array, name: str) -> str:
    entries = ", ".join(str(literal(entry)) for entry in table.data or (0,))
    wrapped = textwrap.fill(
        entries, 100, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"static const {TYPES[table.element]} {name}[] = {{\n{wrapped}\n}};"


class _Function(Values):
    def prototype(self, function: typed.Function, qualifier: str) -> str:
        parameters = [
            f"{'' if p.role.writable else 'const '}{TYPES[p.element]} *{qualifier}{self.declare(p.name, p)}"
            if isinstance(p, typed.Array)
            else f"{c_type(p.type)} {self.declare(p.name, p)}"
            for p in function.parameters
        ]
        opening = f"{c_type(function.result.type) if function.result else 'void'} {self.names[function]}("
        one_line = len(opening) + sum(len(parameter) + 2 for parameter in parameters) <= 100
        comma = ", " if one_line else ",\n" + " " * len(opening)
        return f"{opening}{comma.join(parameters) or 'void'})"

    def definition(self, function: typed.Function, is_kernel: bool) -> str:
        head = (
            self.prototype(function, "restrict ") if is_kernel else "static " + self.prototype(function, "")
        )
        for parameter in function.parameters:
            if is_kernel and isinstance(parameter, typed.Array):
                name = self.names[parameter]
                self.write(f"{name} = __builtin_assume_aligned({name}, {ARRAY_ALIGNMENT});")
        self.statements(function.body)
        if function.result:
            self.write(f"return {self.scalar(function.result)};")
        return "\n".join([head, "{", *self.lines, "}"])

    def statements(self, block: typed.Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, node: typed.Statement) -> None:
        match node:
            case typed.Let(variable, value) if variable.type.shape:
                elements = self.elements(value)
                self.fill(
                    self.variable(variable.type, variable.name, variable), elements, variable.type.shape
                )
            case typed.Let(variable, value):
                term, qualifier = self.scalar(value), "" if variable.mutable else "const "
                self.write(
                    f"{qualifier}{c_type(variable.type)} {self.declare(variable.name, variable)} = {term};"
                )
            case typed.Assign(variable, value) if variable.type.shape:
                self.fill(
                    self.elements(typed.Read(variable, node.span)), self.elements(value), variable.type.shape
                )
            case typed.Assign(variable, value):
                self.write(f"{self.names[variable]} = {self.scalar(value)};")
            case typed.Zero(array):
                length = max(1, math.prod(typed.constant_shape(array.sizes) or ()))
                self.write(f"{TYPES[array.element]} {self.declare(array.name, array)}[{length}] = {{0}};")
            case typed.Store(target, value):
                self.store(target, value)
            case typed.For():
                self.loop(node)
            case typed.If(condition, then, otherwise):
                with self.block(f"if ({self.scalar(condition)})"):
                    self.statements(then)
                if otherwise:
                    with self.block("else"):
                        self.statements(otherwise)
            case typed.Break():
                self.write("break;")
            case typed.Invoke():
                self.write(f"{self.invocation(node)};")

    def store(self, target: typed.View | typed.Slice, value: typed.Expression) -> None:
        if isinstance(target, typed.Slice):
            window, array = self.window(target), target.view.array
            overlaps = any(isinstance(node, typed.View) and node.array is array for node in typed.walk(value))
            self.fill(window, self.snapshot(value) if overlaps else self.elements(value), target.type.shape)
            return
        ordered = bool(typed.written(target, value))
        offset = self.offset(target, keep=ordered)
        (term,) = self.operands([value], keep=ordered)
        narrow = target.array.element not in (Element.I32, Element.F32)
        stored = f"({TYPES[target.array.element]}){term.within(ATOM)}" if narrow else term
        self.write(f"{self.names[target.array]}[{offset}] = {stored};")

    def loop(self, node: typed.For) -> None:
        low, high = self.positions([node.low, node.high])
        if not is_fixed(node.high):
            high = self.kept(high, typed.I32, "end")
        name, step = self.declare(node.variable.name, node.variable), node.step
        advance = {1: "++", -1: "--"}.get(step, f" += {step}")
        test = f"{name} {'<' if step > 0 else '>'} {high.within(SUM)}"
        with self.block(f"for (int32_t {name} = {low}; {test}; {name}{advance})"):
            self.statements(node.body)
        self.scopes[-1].remove(name)
