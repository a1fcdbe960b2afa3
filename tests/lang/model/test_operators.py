"""Imported networks, interpreted, give TensorFlow Lite Micro's outputs bit for bit."""

import numpy as np
import pytest

from fuzz.model_builder import ModelBuilder, Tensor
from fuzz.models import disagreement, random_model, reference_outputs
from lang.front_ends import check_unit
from lang.inputs import checked_inputs
from lang.interpreter import interpret
from lang.translation import Unit

pytest.importorskip("tflite_micro")

EVERY_BYTE = np.arange(-128, 128, dtype=np.int8)


def assert_agrees_on(model, values):
    kernel = check_unit(Unit("net.tflite", model))
    outputs = interpret(kernel, checked_inputs(kernel.signature, {"input": values}))
    assert outputs["output"] == reference_outputs(model, [values])[0].ravel().tolist()


@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed):
    assert disagreement(random_model(seed)) is None


@pytest.mark.parametrize("kind", ["LOGISTIC", "QUANTIZE", "RELU", "RELU6", "SOFTMAX"])
@pytest.mark.parametrize("scale", [0.0004, 1 / 64, 0.11, 0.7, 9])
def test_every_byte_at_every_scale(kind, scale):
    net = ModelBuilder()
    model = net.finish(net.unary(kind, net.input(1, 256, scale=scale)))
    assert_agrees_on(model, EVERY_BYTE.reshape(1, 256))


@pytest.mark.parametrize("ratio", [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1, 2])
def test_halves_are_rounded_as_the_reference_does(ratio):
    net = ModelBuilder()
    x = net.input(256, scale=ratio, zero=3)
    assert_agrees_on(net.finish(net.layer("QUANTIZE", [x], Tensor((256,), [1.0], -7))), EVERY_BYTE)


@pytest.mark.parametrize("run", [1, 2, 10, 500])
def test_softmax_over_rows_of_any_length(run):
    net = ModelBuilder(run)
    assert disagreement(net.finish(net.unary("SOFTMAX", net.input(3, run)))) is None


@pytest.mark.parametrize(("width", "channels", "copies"), [(24, 8, 1), (7, 3, 2), (22, 16, 1), (13, 16, 1)])
def test_a_narrow_depthwise_layer_whose_columns_are_joined(width, channels, copies):
    net = ModelBuilder()
    x = net.input(1, 63, width, channels)
    y = net.convolution(x, channels * copies, stride=(2, 1), dilation=(1, 2), depthwise=True)
    assert disagreement(net.finish(y)) is None


def test_unsigned_input_and_output():
    net = ModelBuilder()
    x = net.input(1, 3, 3, 2, scale=0.02, zero=120)
    x.type = "UINT8"
    y = net.convolution(net.layer("QUANTIZE", [x], Tensor(x.shape, [0.02], -8)), 3)
    assert disagreement(net.finish(net.layer("QUANTIZE", [y], Tensor(y.shape, [0.05], 100, "UINT8")))) is None


def test_a_channel_that_is_all_bias():
    net = ModelBuilder()
    y = net.convolution(net.input(1, 2, 2, 4), 3, (1, 1))
    _, weights, bias = net.layers[0].inputs
    weights.scales[:2] = 2e-8, 1e-15
    bias.data[:2] = 2**31 - 10**6, -(2**31) + 10**6
    assert disagreement(net.finish(y)) is None


def test_an_output_that_is_an_input_reshaped_or_is_read_again():
    net = ModelBuilder()
    flat = net.reshape(net.input(1, 12), 12)
    hidden = net.dense(flat, 5)
    assert disagreement(net.finish(flat, hidden, net.dense(hidden, 3), hidden)) is None


def test_a_margin_is_filled_again_for_another_zero_point():
    net = ModelBuilder()
    x = net.input(1, 4, 4, 2)
    for zero in (-128, -128, 5, 5, -128, 9, 9):
        x = net.convolution(x, 2)
        x.zero = zero
    assert disagreement(net.finish(x)) is None
