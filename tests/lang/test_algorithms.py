"""The whole-algorithm samples against outside references.

Each reference is applied to the inputs stored beside the sample, and must give the outputs stored with them.
Other tests hold the interpreter and every target to those same outputs.
"""

import hashlib
import itertools
import json
import zlib
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import fft, signal, sparse, special

SAMPLES = Path(__file__).parents[2] / "samples"


def cases(name):
    for line in (SAMPLES / f"{name}.jsonl").read_text().splitlines():
        case = json.loads(line)
        given = SimpleNamespace(**{key: np.array(value) for key, value in case["input"].items()})
        yield given, {key: np.array(value) for key, value in case["outputs"].items()}


def each_case(name):
    return pytest.mark.parametrize(("given", "got"), list(cases(name)))


def patches(image):
    """Every 3x3 neighbourhood, as the last two axes."""
    return sliding_window_view(image, (3, 3), axis=(0, 1))


@each_case("codec/fft")
def test_fft(given, got):
    assert_allclose(got["re"] + 1j * got["im"], np.fft.fft(given.x_re + 1j * given.x_im) / 64, atol=4)


@each_case("codec/dct8x8")
def test_dct(given, got):
    assert_allclose(got["coefficients"], fft.dctn(given.block.astype(float), norm="ortho"), atol=1)


@each_case("codec/biquad_q31")
def test_biquad_cascade(given, got):
    sections = np.insert(given.c / 2**30, 3, 1, axis=1)
    assert_allclose(got["signal"], signal.sosfilt(sections, given.signal.astype(float)), atol=200)


@each_case("codec/viterbi")
def test_viterbi_finds_the_likeliest_of_all_messages(given, got):
    def score(bits):
        sent = [np.convolve(bits, taps)[: given.n] % 2 for taps in ([1, 0, 0, 1, 1], [1, 1, 0, 1, 1])]
        return np.sum((1 - 2 * np.transpose(sent)) * given.soft)

    best = max(score([*message, 0, 0, 0, 0]) for message in itertools.product((0, 1), repeat=given.n - 4))
    assert score(got["bits"]) == got["return"] == best


@each_case("codec/sha256")
def test_sha256(given, got):
    padded = given.blocks.astype(">i4").tobytes()
    message = padded[: int.from_bytes(padded[-8:], "big") // 8]
    assert got["digest"].astype(">i4").tobytes() == hashlib.sha256(message).digest()


def test_chacha20_gives_the_key_streams_of_rfc_8439():
    (zero_key, two_blocks), (counting_key, one_block) = cases("codec/chacha20")
    assert not zero_key.key.any()
    stream = (zero_key.text ^ two_blocks["text"]).astype("<i4")
    assert (
        stream[0]
        .tobytes()
        .hex()
        .startswith("76b8e0ada0f13d90405d6ae55386bd28bdd219b8a08ded1aa836efcc8b770dc7")
    )
    assert (
        stream[1]
        .tobytes()
        .hex()
        .startswith("9f07e7be5551387a98ba977c732d080dcb0f29a048e3656912c6533e32ee7aed")
    )
    assert counting_key.key.astype("<i4").tobytes() == bytes(range(32))
    assert (counting_key.text ^ one_block["text"]).astype("<i4").tobytes().hex() == (
        "10f1e7e4d13b5915500fdd1fa32071c4c7d1f4c733c068030422aa9ac3d46c4e"
        "d2826446079faa0914c2d705d98b02a2b5129cd1de164eb9cbd083e8a2503c4e"
    )


@each_case("codec/crc32")
def test_crc32(given, got):
    assert got["return"] % 2**32 == zlib.crc32(bytes(given.data.tolist()))


@each_case("codec/spmv_csr")
def test_sparse_product(given, got):
    matrix = sparse.csr_array((given.value, given.column, given.row_start), shape=(given.rows, given.columns))
    assert_array_equal(got["y"], matrix @ given.x)


@each_case("ml/conv_int8")
def test_convolution(given, got):
    acc = (
        np.einsum("rckij,iojk->rco", patches(given.x.reshape(6, 6, 4)), given.w.reshape(3, 8, 3, 4))
        + given.bias
    )
    scaled = (acc * given.multiplier + 2**30) >> 31
    assert_array_equal(got["y"], np.clip(np.floor(scaled / 2.0**given.shift + 0.5) - 3, -128, 127))


@each_case("ml/depthwise")
def test_depthwise_convolution(given, got):
    acc = np.einsum("rckij,ijk->rck", patches(given.x)[::2, ::2], given.w) + given.bias
    assert_array_equal(got["y"], np.clip(acc >> 8, 0, 127))


@each_case("ml/avgpool")
def test_average_pooling(given, got):
    assert_array_equal(
        got["y"], np.floor(given.x.reshape(given.h, 2, given.w, 2, 16).mean(axis=(1, 3)) + 0.5)
    )


@each_case("ml/softmax")
def test_softmax(given, got):
    assert_allclose(got["p"], special.softmax(given.scores, axis=1), rtol=1e-5)


@each_case("ml/rnn_cell")
def test_recurrent_cell(given, got):
    h = given.h
    for x in given.x:
        h = np.tanh(given.wx @ x + given.wh @ h + given.b)
    assert_allclose(got["h"], h, atol=1e-5)


@each_case("ml/classifier")
def test_classifier(given, got):
    maps = np.clip((np.einsum("rcij,ijf->rcf", patches(given.image), given.w1) + given.b1) >> 8, 0, 127)
    scores = given.w2 @ maps.reshape(3, 2, 3, 2, 8).max(axis=(1, 3)).ravel() + given.b2
    assert_array_equal(got["scores"], scores)
    assert got["return"] == scores.argmax()
