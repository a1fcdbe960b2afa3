"""Compares kc with TensorFlow Lite Micro on random networks, interpreted or compiled."""

from __future__ import annotations

import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from backend.options import Options
from fuzz.model_builder import ModelBuilder, Pair, Tensor
from fuzz.verdicts import Kind, Verdict, run_guarded
from isa.load import load_machine
from kc.build import build
from lang.diagnostics import Diagnostic
from lang.front_ends import check_unit
from lang.inputs import checked_inputs
from lang.interpreter import interpret
from lang.signature import Role
from lang.sizes import shape_of
from lang.translation import Unit

_ACTIVATIONS = ("NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")
_LARGEST = 600  # elements, beyond which a tensor is not made larger


def reference_outputs(model: bytes, inputs: Sequence[NDArray[Any]], count: int = 1) -> list[NDArray[Any]]:
    """Return a model's outputs as TensorFlow Lite Micro computes them."""
    from tflite_micro.python.tflite_micro.runtime import Interpreter

    interpreter = Interpreter.from_bytes(model, arena_size=1 << 22)
    for number, values in enumerate(inputs):
        interpreter.set_input(values, number)
    interpreter.invoke()
    return [np.array(interpreter.get_output(number)) for number in range(count)]


def disagreement(model: bytes, target: str | None = None, options: Options | None = None) -> str | None:
    """Run a model on random inputs, and describe the first output that is not the reference's, if any."""
    kernel = check_unit(Unit("random.tflite", model))
    signature, generator = kernel.signature, np.random.default_rng(len(model))
    built = build(kernel, load_machine(target), options or Options()) if target else None
    names = [parameter.name for parameter in signature.parameters if parameter.role is Role.OUT]
    for _ in range(2):
        arrays = {}
        for parameter in signature.parameters:
            if parameter.role is Role.IN:
                low, high = parameter.element.limits
                dtype = np.int8 if low else np.uint8
                arrays[parameter.name] = generator.integers(low, high + 1, shape_of(parameter, {})).astype(
                    dtype
                )
        inputs = checked_inputs(signature, arrays)
        outputs = built.run_checked(inputs).outputs if built else interpret(kernel, inputs)
        for name, wanted in zip(
            names, reference_outputs(model, list(arrays.values()), len(names)), strict=True
        ):
            if outputs[name] != wanted.ravel().tolist():
                return f"`{name}` is {outputs[name]}, and should be {wanted.ravel().tolist()}"
    return None


def judge(model: bytes, target: str | None) -> Verdict:
    """Return how a model fares in the interpreter, or on all the cores of a target."""

    def attempt() -> Verdict:
        options = Options(cores=load_machine(target).cores, effort="low") if target else None
        try:
            wrong = disagreement(model, target, options)
        except Diagnostic as problem:
            is_too_large = "too large" in problem.message or "at the least" in problem.message
            return Verdict.of(Kind.REFUSED if is_too_large else Kind.STOPPED, problem)
        return Verdict(Kind.WRONG, wrong) if wrong else Verdict(Kind.PASSED)

    return run_guarded(attempt)


def random_model(seed: int) -> bytes:
    """Return a small network with branches. Every tensor that no layer reads is an output."""
    return _Generator(seed).model()


class _Generator:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.net = ModelBuilder(seed)
        self.images: list[Tensor] = []

    def model(self) -> bytes:
        pick = self.random
        shape = (
            pick.choice((1, 1, 1, 2)),
            pick.randint(1, 8),
            pick.randint(1, 8),
            pick.choice((1, 2, 3, 4, 8)),
        )
        self.images.append(self.net.input(*shape))
        steps = [
            self.convolve,
            self.convolve,
            self.repeat,
            self.pool,
            self.combine,
            self.move,
            self.map,
            self.reduce,
        ]
        for _ in range(pick.randint(1, 5)):
            source = self.images[-1] if pick.random() < 0.7 else pick.choice(self.images)
            self.images.append(pick.choice(steps)(source))
        read = {tensor for layer in self.net.layers for tensor in layer.inputs}
        return self.net.finish(*(each for each in self.images[1:] if each not in read or pick.random() < 0.2))

    def pair(self, *choices: int) -> Pair:
        return self.random.choice(choices), self.random.choice(choices)

    def padding(self, x: Tensor, window: Pair, dilation: Pair = (1, 1)) -> str:
        fits = all((window[k] - 1) * dilation[k] < x.shape[1 + k] for k in (0, 1))
        return self.random.choice(("SAME", "VALID")) if fits else "SAME"

    def convolve(self, x: Tensor) -> Tensor:
        pick, depth = self.random, x.shape[3]
        window, stride, dilation = self.pair(1, 2, 3, 3, 5), self.pair(1, 1, 2, 3), self.pair(1, 1, 1, 2, 3)
        depthwise = pick.random() < 0.4 and depth <= 8
        groups = 2 if depth % 2 == 0 and pick.random() < 0.2 else 1
        channels = depth * pick.choice((1, 1, 2, 3)) if depthwise else groups * pick.choice((1, 3, 4, 8))
        padding, activation = self.padding(x, window, dilation), pick.choice(_ACTIVATIONS)
        gain = pick.choice((1, 1, 1, 1, 300, 1e-4))  # the odd ones take the long way through `requantise`
        return self.net.convolution(
            x, channels, window, stride, padding, dilation, activation, depthwise, groups, gain
        )

    def repeat(self, x: Tensor) -> Tensor:
        """Return the output of several blocks of one shape."""
        activation, is_residual = self.random.choice(_ACTIVATIONS), self.random.random() < 0.5
        for _ in range(self.random.randint(2, 5)):
            y = self.net.convolution(x, x.shape[3], activation=activation, depthwise=True)
            y = self.net.convolution(y, x.shape[3], (1, 1), activation=activation)
            x = self.net.binary("ADD", x, y) if is_residual else y
        return x

    def pool(self, x: Tensor) -> Tensor:
        kind, window = self.random.choice(("AVERAGE_POOL_2D", "MAX_POOL_2D")), self.pair(1, 2, 3, 4)
        return self.net.pool(
            kind, x, window, self.pair(1, 2, 3), self.padding(x, window), self.random.choice(_ACTIVATIONS)
        )

    def combine(self, x: Tensor) -> Tensor:
        pick = self.random
        broadcast = [size if pick.random() < 0.6 else 1 for size in x.shape][pick.randrange(4) :]
        alike = pick.choice([each for each in self.images if each.shape == x.shape])
        other = pick.choice((self.net.constant, self.net.input))(*broadcast) if pick.random() < 0.6 else alike
        a, b = pick.sample([x, other], 2)
        return self.net.binary(pick.choice(("ADD", "MUL")), a, b, pick.choice(_ACTIVATIONS))

    def move(self, x: Tensor) -> Tensor:
        pick = self.random
        way = pick.randrange(3) if math.prod(x.shape) < _LARGEST else 0
        if way == 0:
            return self.net.reshape(x, x.shape[0], *pick.sample(x.shape[1:], 3))
        if way == 1:
            amounts = [(0, 0), *(self.pair(0, 0, 1, 2) for _ in range(3))]
            return self.net.pad(x, amounts, pick.choice((None, pick.randint(-128, 127))))
        alike = [each for each in self.images if each.shape == x.shape]
        return self.net.concatenate([x, *pick.choices(alike, k=pick.randint(1, 2))], pick.randint(-3, 3))

    def map(self, x: Tensor) -> Tensor:
        kinds = ["LOGISTIC", "QUANTIZE", "RELU", "RELU6", *(["SOFTMAX"] if x.shape[3] < 256 else [])]
        return self.net.unary(self.random.choice(kinds), x)

    def reduce(self, x: Tensor) -> Tensor:
        pick = self.random
        if pick.random() < 0.5:
            y = self.net.mean(x, pick.sample(range(-1, 3), pick.randint(1, 3)), keep=pick.random() < 0.5)
        else:
            y = self.net.dense(
                x, pick.randint(1, 9), pick.choice(_ACTIVATIONS), pick.random() < 0.5, pick.random() < 0.8
            )
        return y if len(y.shape) == 4 else self.net.reshape(y, *(1,) * (4 - len(y.shape)), *y.shape)
