"""Describes a kernel's arrays and inputs in the terms of the assembly program."""

from __future__ import annotations

import math

from asm.program import AddressOf, Scalar, Storage
from backend.mir import Input, MachineFunction
from isa.model import ARRAY_ALIGNMENT
from lang.middle.ir import Array
from lang.signature import Role

ArgumentValue = Scalar | AddressOf | int


def align(size: int, alignment: int = ARRAY_ALIGNMENT) -> int:
    """Round a size or an address up to a multiple of `alignment`."""
    return -(-size // alignment) * alignment


def element_count(array: Array) -> int | None:
    """Return how many elements an array has, or None if that depends on a parameter."""
    return None if array.shape is None else math.prod(array.shape)


def array_storage(function: MachineFunction, array: Array, banks: tuple[int, ...] = (0,)) -> Storage:
    """Return the declaration of one of a kernel's arrays."""
    length = element_count(array) if array.role in (Role.TABLE, Role.LOCAL) else None
    address = function.fixed.get(array)
    # A parameter keeps the element that the caller sees, such as `u32`, which the code moves as `i32`.
    declared = {parameter.name: parameter.element for parameter in function.signature.parameters}
    element = (
        array.element
        if length is not None
        else declared.get(array.part.whole if array.part else array.name, array.element)
    )
    return Storage(array.name, element, array.role, banks, address, length, array.data or (), part=array.part)


def unused_name(function: MachineFunction, name: str) -> str:
    """Return a name with enough underscores after it to differ from every array and parameter."""
    taken = {array.name for array in function.arrays} | {p.name for p in function.signature.parameters}
    while name in taken:
        name += "_"
    return name


def argument_value(supplied: Input) -> ArgumentValue:
    """Return what the caller must pass for an input."""
    if isinstance(supplied.what, Array):
        return AddressOf(supplied.what.name)
    return Scalar(supplied.what, supplied.half) if isinstance(supplied.what, str) else supplied.what
