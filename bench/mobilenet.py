"""Writes MobileNet v1 at a quarter of its width, with random weights, and a case for it.

python bench/mobilenet.py OUT.tflite

It has the 31 layers of MLPerf Tiny's visual wake words. The case's outputs are TensorFlow Lite Micro's.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

import numpy as np

from fuzz.model_builder import ModelBuilder
from fuzz.models import reference_outputs

IMAGE = (1, 96, 96, 3)
GAIN = 2.5  # of each layer, so that the image still shows in the last
# Each block's stride, and its output channels.
BLOCKS = ((1, 16), (2, 32), (1, 32), (2, 64), (1, 64), (2, 128), *[(1, 128)] * 5, (2, 256), (1, 256))


def mobilenet() -> bytes:
    net = ModelBuilder()
    x = net.convolution(net.input(*IMAGE), 8, stride=(2, 2), activation="RELU", gain=GAIN)
    for stride, channels in BLOCKS:
        x = net.convolution(
            x, x.shape[3], stride=(stride, stride), activation="RELU", gain=GAIN, depthwise=True
        )
        x = net.convolution(x, channels, (1, 1), activation="RELU", gain=GAIN)
    for layer in net.layers:
        layer.output.zero = -128  # as a converter has it after a ReLU
    x = net.pool("AVERAGE_POOL_2D", x, (3, 3), (3, 3))
    x = net.dense(net.reshape(x, 1, 256), 2)
    return net.finish(net.unary("SOFTMAX", x))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path)
    path, model = parser.parse_args().path, mobilenet()
    image = np.random.default_rng(0).integers(-128, 128, IMAGE, np.int8)
    (output,) = reference_outputs(model, [image])
    case = {"input": {"input": image.tolist()}, "outputs": {"output": output.tolist()}}
    path.write_bytes(model)
    path.with_suffix(".jsonl").write_text(json.dumps(case) + "\n")
