"""A kernel as plain C that is also C++, and the header that declares it, written from the checked tree.

The C has no undefined behaviour where the kernel has no error, and makes the promises that compiled kernels
rely on: arrays do not overlap, and each starts on an 8-byte boundary.
"""

from __future__ import annotations

import math
import textwrap

from isa.model import ARRAY_ALIGNMENT
from kc.export.c_names import escape_name, is_library_name, is_reserved, may_be_macro
from kc.export.c_ranges import INT32
from kc.export.c_runtime import runtime_definitions
from kc.export.c_terms import ATOM, SUM, TYPES, Term, call, literal
from kc.export.c_values import (
    Elements,
    Entity,
    ExpressionWriter,
    c_type,
    is_fixed,
    tables_used,
    variable_elements,
)
from lang import typed
from lang.diagnostics import Diagnostic
from lang.limits import deep_recursion
from lang.signature import Parameter, Role
from lang.types import I32

_LINE_WIDTH = 100
_USES = {
    Role.IN: "read",
    Role.OUT: "written",
    Role.INOUT: "read and written",
    Role.SCRATCH: "working space, zeroed by the caller",
}


def c_files(kernel: typed.Kernel, alignment: int = ARRAY_ALIGNMENT) -> dict[str, str]:
    """Return the text of the kernel's header and source, by file name. Its arrays have this alignment."""
    name = kernel.function.name
    if is_reserved(name) or is_library_name(name):
        owner = "C or C++ reserves it" if is_reserved(name) else "the C or C++ library has that name"
        message = f"`{name}` cannot be the name of a C function: {owner}"
        raise Diagnostic(message, kernel.function.span, "rename the kernel")
    with deep_recursion():
        return {f"{name}.h": _header(kernel, alignment), f"{name}.c": _source(kernel.function, alignment)}


def _header(kernel: typed.Kernel, alignment: int) -> str:
    guard = f"KC_{kernel.function.name}_H"
    arrays = [_describe_array(parameter) for parameter in kernel.signature.parameters if parameter.sizes]
    promises = [f" *   {promise.condition}" for promise in kernel.signature.promises]
    promise = f"Arrays are row-major, must not overlap, and must start on {alignment}-byte boundaries."
    if alignment == 1:
        promise = "Arrays are row-major, and must not overlap."
    lines = [
        *("/* Written by kc. */", f"#ifndef {guard}", f"#define {guard}", "", "#include <stdint.h>", ""),
        *("#ifdef __cplusplus", 'extern "C" {', "#endif", ""),
        *([f"/* {promise}", " *", *arrays, " */"] if arrays else []),
        *(["/* The caller promises:", *promises, " */"] if promises else []),
        _FunctionWriter({kernel.function: kernel.function.name}).declaration(kernel.function),
        *("", "#ifdef __cplusplus", "}", "#endif", "", "#endif", ""),
    ]
    return "\n".join(lines)


def _describe_array(parameter: Parameter) -> str:
    use = _USES[parameter.role]
    return f" *   {parameter.name}{typed.bracketed(parameter.sizes)}: {use}".replace("*/", "* /")


def _source(kernel: typed.Function, alignment: int) -> str:
    functions = _callees_first(kernel, {})
    constants: dict[typed.Array, None] = {}  # in order of first use
    for function in functions:
        constants |= dict.fromkeys(tables_used(function))
    namer = ExpressionWriter({kernel: kernel.name})
    outer: list[typed.Array | typed.Function] = [*constants, *functions[:-1]]
    for entity in outer:
        namer.declare(escape_name(entity.name) if is_library_name(entity.name) else entity.name, entity)
    parts = [_table(table, namer.names[table]) for table in constants]
    may_alias = any(map(_passes_an_array_twice, functions))
    for function in functions[:-1]:
        parts.append(_FunctionWriter(namer.names, may_alias).definition(function, is_kernel=False))
    parts.append(_FunctionWriter(namer.names, alignment=alignment).definition(kernel, is_kernel=True))
    runtime = "\n".join(runtime_definitions(parts))
    opening = f'/* Written by kc. */\n#include "{kernel.name}.h"'
    if any("float" in part for part in parts):
        opening += "\n\n/* Each operation rounds. For GCC, pass -ffp-contract=off. */"
        opening += "\n#ifdef __clang__\n#pragma STDC FP_CONTRACT OFF\n#endif"
    return "\n\n".join(part for part in (opening, runtime, *parts) if part) + "\n"


def _callees_first(function: typed.Function, found: dict[typed.Function, None]) -> list[typed.Function]:
    """Return the function and the helpers that it uses, each after those that it calls."""
    for node in typed.walk(*function.nodes):
        if isinstance(node, typed.Invoke) and node.helper not in found:
            _callees_first(node.helper, found)
    found[function] = None
    return list(found)


def _passes_an_array_twice(function: typed.Function) -> bool:
    """Return whether some call gives a helper two rows of one array, which may be the same row."""
    for node in typed.walk(*function.nodes):
        if isinstance(node, typed.Invoke) and typed.written(node):
            rows = [arg.array for arg in node.args if isinstance(arg, typed.View) and arg.sizes]
            if len(set(rows)) < len(rows):
                return True
    return False


def _table(table: typed.Array, name: str) -> str:
    entries = ", ".join(str(literal(entry)) for entry in table.data or (0,))
    wrapped = textwrap.fill(
        entries, _LINE_WIDTH, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False
    )
    return f"static const {TYPES[table.element]} {name}[] = {{\n{wrapped}\n}};"


class _FunctionWriter(ExpressionWriter):
    """Writes one kernel or helper as a C function."""

    def __init__(self, outer: dict[Entity, str], may_alias: bool = False, alignment: int = 1) -> None:
        super().__init__(outer)
        self.alignment = alignment  # of array parameters
        self.may_alias = may_alias  # whether two array parameters can be the same memory
        self.result: Elements | None = None  # where a helper puts the vector or matrix that it returns

    def declaration(self, kernel: typed.Function) -> str:
        """Return the header's line. It follows other headers, so a name that may be a macro is a comment."""
        parameters = []
        for parameter in kernel.parameters:
            name = parameter.name
            if is_reserved(name) or may_be_macro(name):
                name = f"/* {name} */"
            parameters.append(_parameter(parameter, "__restrict ", name))
        return self.prototype(kernel, parameters) + ";"

    def prototype(self, function: typed.Function, parameters: list[str]) -> str:
        """Return the head of the function, with a parameter to a line if it is too long for one."""
        result = function.result
        opening = (
            f"{c_type(result.type) if result and not result.type.shape else 'void'} {self.names[function]}("
        )
        one_line = len(opening) + sum(len(parameter) + 2 for parameter in parameters) <= _LINE_WIDTH
        comma = ", " if one_line else ",\n" + " " * len(opening)
        return f"{opening}{comma.join(parameters) or 'void'})"

    def definition(self, function: typed.Function, is_kernel: bool) -> str:
        """Return the whole function. Only the kernel's arrays are promised to be apart and aligned."""
        qualifier = "__restrict " if is_kernel else ""
        parameters = [_parameter(p, qualifier, self.declare(p.name, p)) for p in function.parameters]
        if function.result and function.result.type.shape:
            name = self.declare("result")
            self.result = variable_elements(name, function.result.type)
            parameters.append(f"{c_type(function.result.type)} *{name}")
        head = ("" if is_kernel else "static ") + self.prototype(function, parameters)
        for array in function.parameters:
            if not isinstance(array, typed.Array):
                continue
            for size in array.sizes:
                self.intervals.learn_size(size)
            if self.alignment > 1:
                name = self.names[array]
                aligned = f"__builtin_assume_aligned({name}, {self.alignment})"
                self.write(f"{name} = ({_pointer(array)}){aligned};")
        self.statements(function.body)
        if function.result:
            self.statement(typed.Return(function.result, function.span))
        return "\n".join([head, "{", *self.lines, "}"])

    def statements(self, block: typed.Block) -> None:
        for statement in block:
            self.statement(statement)

    def statement(self, node: typed.Statement) -> None:
        match node:
            case typed.Let(variable, value) if variable.type.shape:
                elements = self.elements(value)
                target = self.variable(variable.type, variable.name, variable)
                self.fill(target, elements, variable.type.shape)
            case typed.Let(variable, value):
                self.intervals.learn_value(variable, value)
                term = self.scalar(value)
                qualifier = "" if variable.mutable else "const "
                name = self.declare(variable.name, variable)
                self.write(f"{qualifier}{c_type(variable.type)} {name} = {term};")
            case typed.Assign(variable, value) if variable.type.shape:
                target = self.elements(typed.Read(variable, node.span))
                self.fill(target, self.elements(value), variable.type.shape)
            case typed.Assign(variable, value):
                self.write(f"{self.names[variable]} = {self.scalar(value)};")
            case typed.DeclareArray(array):
                length = max(1, math.prod(typed.constant_shape(array.sizes) or ()))
                self.write(f"{TYPES[array.element]} {self.declare(array.name, array)}[{length}] = {{0}};")
            case typed.Store():
                self.store(node.target, node.value)
            case typed.For():
                self.loop(node)
            case typed.If(condition, then, otherwise):
                with self.block(f"if ({self.scalar(condition)})"):
                    self.statements(then)
                if otherwise:
                    with self.block("else"):
                        self.statements(otherwise)
            case typed.While():
                # The condition may need statements of its own, so it is tested inside the loop.
                with self.block("for (;;)"):
                    with self.block(f"if (!{self.scalar(node.condition).within(ATOM)})"):
                        self.write("break;")
                    self.statements(node.body)
            case typed.Continue():
                self.write("continue;")
            case typed.Return(result) if result and self.result:
                self.fill(self.result, self.elements(result), result.type.shape)
                self.write("return;")
            case typed.Return(result):
                self.write(f"return {self.scalar(result)};" if result else "return;")
            case typed.Break():
                self.write("break;")
            case typed.Invoke() if node.type.shape:
                self.vector_from_helper(node)
            case typed.Invoke():
                self.write(f"{self.helper_call(node.helper, self.arguments(node))};")
            case typed.Assume(condition):
                with self.block(f"if (!{self.scalar(condition).within(ATOM)})"):
                    self.write("__builtin_unreachable();")

    def store(self, target: typed.View | typed.Slice, value: typed.Expression) -> None:
        """Write a store. A vector that may overlap its target is copied first."""
        if isinstance(target, typed.Slice):
            window = self.window(target)
            array = target.view.array
            arrays_read = [node.array for node in typed.walk(value) if isinstance(node, typed.View)]
            overlaps = array in arrays_read or (self.may_alias and bool(arrays_read))
            self.fill(window, self.snapshot(value) if overlaps else self.elements(value), target.type.shape)
            return
        ordered = bool(typed.written(target, value))
        offset = self.offset(target, keep=ordered)
        (term,) = self.operands([value], keep=ordered)
        element = target.array.element
        stored = term if element.is_scalar else f"({TYPES[element]}){term.within(ATOM)}"
        self.write(f"{self.names[target.array]}[{offset}] = {stored};")

    def stepped_loop(self, node: typed.For, stride: typed.Expression) -> None:
        """Write a loop with a run-time step. Its last step stops at the end, so that it cannot overflow."""
        low, high, step = [
            self.keep_in_variable(self.scalar(part), node.variable.type, label)
            for part, label in ((node.low, "start"), (node.high, "end"), (stride, "step"))
        ]
        self.intervals.learn_loop(node)
        name = self.declare(node.variable.name, node.variable)
        advance = (
            f"{name} = (uint32_t){step} < (uint32_t){high} - (uint32_t){name} ? {name} + {step} : {high}"
        )
        with self.block(f"for (int32_t {name} = {low}; {step} > 0 && {name} < {high}; {advance})"):
            self.statements(node.body)
        self.scopes[-1].discard(name)

    def loop(self, node: typed.For) -> None:
        if not isinstance(node.step, int):
            self.stepped_loop(node, node.step)
            return
        low, high = self.positions([node.low, node.high], within=INT32)
        if not is_fixed(node.high):
            high = self.keep_in_variable(high, node.variable.type, "end")
        self.intervals.learn_loop(node)
        name = self.declare(node.variable.name, node.variable)
        step = literal(node.step)
        declared = [name]
        if self.intervals.step_cannot_overflow(node):
            advance = {1: "++", -1: "--"}.get(node.step, f" += {step}")
            test = f"{name} {'<' if node.step > 0 else '>'} {high.within(SUM)}"
            head = f"int32_t {name} = {low}; {test}; {name}{advance}"
        else:
            # The last step may wrap, and come back below the end, so the iterations are counted instead.
            left = self.declare("left")
            declared.append(left)
            ends = [Term(name), high] if node.step > 0 else [high, Term(name)]
            trips = call("trips", [*ends, literal(I32.wrap(abs(node.step)))])
            advance = f"{name} = {call('add', [Term(name), step])}"
            countdown = f"{left} = {call('sub', [Term(left), literal(1)])}"
            head = f"int32_t {name} = {low}, {left} = {trips}; {left}; {advance}, {countdown}"
        with self.block(f"for ({head})"):
            self.statements(node.body)
        self.scopes[-1].difference_update(declared)


def _pointer(array: typed.Array) -> str:
    return f"{'' if array.role.writable else 'const '}{TYPES[array.element]} *"


def _parameter(parameter: typed.Variable | typed.Array, qualifier: str, name: str) -> str:
    if isinstance(parameter, typed.Array):
        return f"{_pointer(parameter)}{qualifier}{name}"
    return f"{c_type(parameter.type)} {name}"
