"""Writes `stripes.tflite`, and cases for it with TensorFlow Lite Micro's outputs.

    python -m samples.models.build

The network says which way the stripes of a 16 x 16 image run: across, down, rising or falling. Its
weights are set by hand: line detectors of both signs, a blur, a sum of each pair, the mean, a contest, and
softmax.
"""

import json
from pathlib import Path

import numpy as np

from fuzz.model_builder import ModelBuilder
from fuzz.models import reference_outputs

SIZE = 16


def set_weights(net, weights, output_scale):
    """Give the last layer these real weights, no bias, and an output that starts from zero."""
    layer = net.layers[-1]
    source, stored, bias = layer.inputs
    scale = float(np.abs(weights).max() / 127)
    stored.data = np.round(weights / scale).astype(np.int8).reshape(stored.shape)
    stored.scales = [scale] * len(stored.scales)
    bias.data, bias.scales = np.zeros_like(bias.data), [source.scale * scale] * len(bias.scales)
    layer.output.scales, layer.output.zero = [output_scale], -128


def network():
    across = np.array([[0, 0, 0], [1, 1, 1], [0, 0, 0]])
    lines = [3 * line - 1 for line in (across, across.T, np.eye(3)[::-1], np.eye(3))]
    net = ModelBuilder()
    x = net.convolution(net.input(1, SIZE, SIZE, 1, scale=1 / 128, zero=0), 8, activation="RELU")
    set_weights(net, np.array([sign * line for line in lines for sign in (1, -1)]) / 6, 1 / 128)
    x = net.convolution(x, 8, stride=(2, 2), activation="RELU", depthwise=True)
    set_weights(net, np.outer([1, 2, 1], [1, 2, 1]).repeat(8) / 16, 1 / 256)
    x = net.convolution(x, 4, (1, 1), activation="RELU")
    set_weights(net, np.eye(4).repeat(2, axis=1), 1 / 256)
    x = net.mean(x, [1, 2])
    x.scales, x.zero = [1 / 256], -128
    x = net.dense(x, 4)
    set_weights(net, 10 * np.eye(4) - 2.5, 1 / 16)
    x.zero = 0
    x = net.unary("SOFTMAX", x)
    net.layers[-1].options = {"Beta": 1.0}
    return net.finish(x)


def images():
    """Yield noisy stripes in each of the four directions."""
    row, column = np.indices((SIZE, SIZE))
    noise = np.random.default_rng(0)
    for phase in (row, column, row + column, row - column):
        image = 80 * np.cos(2 * np.pi * phase / 3) + noise.integers(-40, 41, phase.shape)
        yield image.astype(np.int8).reshape(1, SIZE, SIZE, 1)


def main():
    model, lines = network(), []
    for image in images():
        (output,) = reference_outputs(model, [image])
        case = {"input": {"input": image.tolist()}, "outputs": {"output": output.tolist()}}
        lines.append(json.dumps(case, separators=(",", ":")) + "\n")
    Path(__file__).with_name("stripes.tflite").write_bytes(model)
    Path(__file__).with_name("stripes.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
