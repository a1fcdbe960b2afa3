"""The source that is written for a network: its names, its buffers, and its shared code."""

import re

import pytest

from fuzz.model_builder import ModelBuilder
from lang.front_ends import check_unit, translate_unit
from lang.translation import Unit


def source_of(model):
    return translate_unit(Unit("net.tflite", model))["net.k"]


def blocks(count):
    net = ModelBuilder()
    x = net.input(1, 6, 6, 4)
    for _ in range(count):
        x = net.convolution(net.convolution(x, 4, depthwise=True), 4, (1, 1))
    return net.finish(x)


def test_a_chain_of_layers_needs_two_buffers():
    assert re.findall(r"var buffer\d+: i8\[(\d+)\]", source_of(blocks(6))) == ["228", "144"]


def test_layers_of_one_shape_share_a_call():
    source = source_of(blocks(6))
    assert "for block in 0..6" in source
    assert "# Layers 1, 3, 5, 7, 9, 11: CONV_2D, 1x6x6x4 to 1x6x6x4" in source
    assert source.count("depthwise(") == source.count("convolution(") == 1


def test_parameters_have_the_model_s_shapes_and_are_numbered_if_several():
    net = ModelBuilder()
    model = net.finish(net.binary("MUL", net.input(1, 2, 3, 4), net.input(4)))
    assert "kernel net(input0: i8[1][2][3][4], input1: i8[4], out output: i8[1][2][3][4])" in source_of(model)


@pytest.mark.parametrize(
    ("file", "name"),
    [
        ("my model-v2.int8.tflite", "my_model_v2_int8"),
        ("2d.tflite", "model_2d"),
        ("for.tflite", "model_for"),
        ("softmax.tflite", "model_softmax"),
        ("Layers.TFLITE", "model_Layers"),
        ("L0_BIAS.tflite", "model_L0_BIAS"),
        ("модель.tflite", "model"),
        ("input.tflite", "input"),
    ],
)
def test_any_file_name_gives_a_kernel_name(file, name):
    assert check_unit(Unit(f"some folder/{file}", blocks(1))).signature.name == name


def test_a_tensor_s_name_stays_text():
    net = ModelBuilder()
    y = net.dense(net.input(1, 4), 2)
    y.name = "scores\n}\x1b[2J"
    assert check_unit(Unit("net.tflite", net.finish(y))).network.layers[0].name == "scores } [2J"
