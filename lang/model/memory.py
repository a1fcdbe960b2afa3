"""Gives every tensor its storage. Activations whose lifetimes do not overlap share a buffer.

Tensors take the first free buffer, in order of size (Pisarchyk and Lee, 2020) or of time, whichever needs
less. The buffers are separate arrays, and not parts of one arena, so a layer's input is known not to overlap
its output and may lie in another bank.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from attrs import define, field, frozen

from lang.limits import MAX_ELEMENTS
from lang.model.graph import Graph, Tensor
from lang.model.layouts import RESHAPES, Layouts, layout_of


@define(eq=False)
class Buffer:
    """A flat array of `i8`: a local one, or the only row of a parameter."""

    name: str
    size: int
    tenants: list[Tensor] = field(factory=list)


@frozen
class Parameter:
    """An input or an output of the network."""

    name: str
    tensor: Tensor
    is_output: bool
    is_direct: bool  # whether the layers work on it in place; otherwise it is copied from or to a buffer


@frozen
class MemoryPlan:
    """Where each tensor is."""

    parameters: tuple[Parameter, ...]
    buffers: tuple[Buffer, ...]  # the local arrays
    homes: Mapping[Tensor, Buffer | Tensor]  # a constant is at home in the tensor that has its elements


def plan_memory(graph: Graph, layouts: Layouts) -> MemoryPlan:
    """Return the storage of every tensor that is a parameter, or that a layer reads or writes."""
    owners = _owners(graph)
    homes: dict[Tensor, Buffer | Tensor] = {each: each for each in owners.values() if each.data is not None}
    parameters = []
    for stem, tensors in (("input", graph.inputs), ("output", graph.outputs)):
        for number, tensor in enumerate(tensors):
            name = stem if len(tensors) == 1 else f"{stem}{number}"
            is_direct = owners[tensor] not in homes and _is_one_row(tensor, layouts)
            if is_direct:
                homes[owners[tensor]] = Buffer(name + "[0]" * (len(tensor.shape) - 1), tensor.size)
            parameters.append(Parameter(name, tensor, stem == "output", is_direct))

    lifetimes = _lifetimes(graph, owners)
    by_time = [tensor for tensor in lifetimes if tensor not in homes]
    by_size = sorted(by_time, key=lambda tensor: -layouts[tensor].size)
    choices = [_fill_buffers(order, layouts, lifetimes) for order in (by_time, by_size)]
    buffers = min(choices, key=lambda choice: sum(buffer.size for buffer in choice))
    for buffer in buffers:
        homes.update(dict.fromkeys(buffer.tenants, buffer))
    return MemoryPlan(tuple(parameters), tuple(buffers), {each: homes[owners[each]] for each in owners})


def _owners(graph: Graph) -> dict[Tensor, Tensor]:
    """Return the tensor whose storage each one uses, which is itself unless it comes from a reshape."""
    owners = {tensor: tensor for tensor in graph.inputs}
    for operator in graph.operators:
        for tensor in filter(None, operator.inputs):
            owners.setdefault(tensor, tensor)
        owners[operator.output] = owners[operator.input(0)] if operator.kind in RESHAPES else operator.output
    return owners


def check_sizes(graph: Graph, layouts: Layouts) -> None:
    """Refuse an input whose margins take it beyond the limit on an array."""
    for operator in graph.operators:
        if (size := layouts[operator.input(0)].size) > MAX_ELEMENTS:
            raise operator.error(f"its padded input has {size:,} elements, and the limit is {MAX_ELEMENTS:,}")


def _is_one_row(tensor: Tensor, layouts: Layouts) -> bool:
    is_row = tensor.shape[-1:] == (tensor.size,)
    return is_row and tensor.type == "int8" and layouts[tensor] == layout_of(tensor.shape)


def _lifetimes(graph: Graph, owners: Mapping[Tensor, Tensor]) -> dict[Tensor, range]:
    """Return the steps through which each owner's storage is in use. Inputs and outputs have one each."""
    steps: list[Sequence[Tensor | None]] = [graph.inputs]
    steps += [(*operator.inputs, operator.output) for operator in graph.operators]
    steps.append(graph.outputs)
    lifetimes: dict[Tensor, range] = {}
    for step, tensors in enumerate(steps):
        for tensor in filter(None, tensors):
            owner = owners[tensor]
            lifetimes[owner] = range(lifetimes[owner].start if owner in lifetimes else step, step + 1)
    return lifetimes


def _fill_buffers(
    order: Sequence[Tensor], layouts: Layouts, lifetimes: Mapping[Tensor, range]
) -> list[Buffer]:
    """Give each tensor in turn the first buffer that is free for its lifetime, or else a new one."""
    buffers: list[Buffer] = []
    for tensor in order:
        for buffer in buffers:
            if not any(_overlap(lifetimes[tensor], lifetimes[other]) for other in buffer.tenants):
                break
        else:
            buffer = Buffer(f"buffer{len(buffers)}", 0)
            buffers.append(buffer)
        buffer.size = max(buffer.size, layouts[tensor].size)
        buffer.tenants.append(tensor)
    return buffers


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop
