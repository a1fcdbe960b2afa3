"""A model that cannot be imported gets a message with the layer and the cause."""

import random
import sys

import pytest

from fuzz.model_builder import ModelBuilder, Tensor
from lang.diagnostics import Diagnostic
from lang.front_ends import check_unit
from lang.translation import Unit


def small_network():
    net = ModelBuilder()
    x = net.convolution(net.input(1, 4, 4, 2), 3)
    x = net.pool("MAX_POOL_2D", x, (2, 2), (2, 2))
    net.unary("SOFTMAX", net.dense(net.reshape(x, 1, 12), 3))
    return net


def finished(net):
    return net.finish(net.layers[-1].output)


def refusal(model):
    with pytest.raises(Diagnostic) as caught:
        check_unit(Unit("net.tflite", model))
    return str(caught.value)


def test_an_unsupported_operator():
    net = small_network()
    net.unary("TANH", net.layers[-1].output)
    message = refusal(finished(net))
    assert "net.tflite: layer 5 (TANH): this operator is not supported" in message
    assert "kc imports ADD, AVERAGE_POOL_2D" in message


def test_a_float_model():
    net = small_network()
    net.inputs[0].type, net.inputs[0].scales, net.inputs[0].name = "FLOAT32", (), "image"
    message = refusal(finished(net))
    assert "layer 0 (CONV_2D): `image` is float32, and only int8 is supported" in message
    assert "representative data set" in message


def test_a_float_output():
    net = small_network()
    net.layer("DEQUANTIZE", [net.layers[-1].output], Tensor((1, 3), type="FLOAT32"))
    assert "layer 5 (DEQUANTIZE): it gives floating-point numbers" in refusal(finished(net))


@pytest.mark.parametrize(
    ("layer", "tensor", "attribute", "value", "cause"),
    [
        (0, 1, "zero", 3, "its weights must have a zero point of 0"),
        (0, 1, "scales", [1, 2], "it has 3 output channels, but its weights have 2 scales"),
        (0, 1, "data", None, "which no layer before it writes"),
        (0, 2, "shape", (4,), "is 4 of int32, but has 12 bytes"),
        (0, 0, "shape", (1, 4, 4, 5), "weights of 3x3x3x2 do not suit an input of 1x4x4x5"),
        (0, 0, "shape", (-1, 4, 4, 2), "has the shape -1x4x4x2"),
        (0, 0, "shape", (1, 5, 4, 2), "its inputs give an output of 1x5x4x3, but it has 1x4x4x3"),
        (0, 0, "shape", (1, 9999, 9999, 2), "the limit is 16,777,216 elements"),
        (0, 0, "scales", [0], "needs a positive scale"),
        (0, 0, "scales", [1e20], "overflows"),
        (0, 0, "zero", 200, "has the zero point 200"),
        (3, 1, "type", "INT4", "is int4, and only int8 is supported"),
    ],
)
def test_a_tensor_that_does_not_suit_its_layer(layer, tensor, attribute, value, cause):
    net = small_network()
    setattr(net.layers[layer].inputs[tensor], attribute, value)
    message = refusal(finished(net))
    assert f"layer {layer} ({net.layers[layer].kind}): " in message
    assert cause in message


@pytest.mark.parametrize(
    ("option", "value", "cause"),
    [
        ("StrideH", 0, "must be at least 1"),
        ("FusedActivationFunction", 4, "activation TANH is not supported"),
    ],
)
def test_an_option_that_is_not_supported(option, value, cause):
    net = small_network()
    net.layers[1].options[option] = value
    assert cause in refusal(finished(net)).partition("layer 1 (MAX_POOL_2D)")[2]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (b"PK\3\4....", "archive"),
    ],
)
def test_a_file_that_is_no_model(data, cause):
    assert cause in refusal(data)


def test_every_truncation():
    model = finished(small_network())
    messages = [refusal(model[:length]) for length in range(8, len(model) - 8, 13)]
    assert all("truncated or damaged" in message for message in messages)
    assert any("layer 0 (CONV_2D) cannot be read" in message for message in messages)


def test_damage_never_gives_a_traceback():
    model, pick, refused = finished(small_network()), random.Random(0), 0
    for _ in range(200):
        damaged = bytearray(model)
        for _ in range(3):
            damaged[pick.randrange(len(model))] = pick.choice((0, 1, 2, 127, 255))
        try:
            check_unit(Unit("net.tflite", bytes(damaged)))
        except Diagnostic:
            refused += 1
    assert 50 < refused < 200


def test_the_missing_extra_is_named(monkeypatch):
    model = finished(small_network())
    monkeypatch.setitem(sys.modules, "tflite", None)
    assert "pip install tflite" in refusal(model)
