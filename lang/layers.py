"""What a kernel that came from a neural network remembers of it, for reports. No pass reads this."""

from __future__ import annotations

from attrs import frozen

from lang.diagnostics import Source, Span


@frozen
class Layer:
    """One operator of the network."""

    number: int  # its position in the model's file, from 0
    operator: str
    name: str  # of its output
    shape: tuple[int, ...]  # of its output
    products: int  # of a weight and an activation

    def __str__(self) -> str:
        return f"layer {self.number} ({self.operator})"


@frozen
class Site:
    """A line of the kernel's source that calls a layer's helper, or declares one of its tables."""

    line: int
    layers: tuple[int, ...]  # by number; in a loop over layers of one shape, one for each iteration


@frozen
class Network:
    """A network's layers, and their places in the source that was written for it."""

    source: Source
    layers: tuple[Layer, ...]
    sites: tuple[Site, ...]

    def layers_at(self, span: Span | None) -> tuple[Layer, ...]:
        """Return the layers that share the code or the table at a place, which may be within a helper."""
        span = span and (span.inlined_at or span)
        if span and span.source.name == self.source.name:
            for site in self.sites:
                if site.line == span.line:
                    return tuple(self.layers[number] for number in site.layers)
        return ()
