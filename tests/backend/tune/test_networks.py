"""What the tuner does for the nests of neural networks: tiles, wider tables, and tables spread over banks."""

import numpy as np
import pytest

import kc

WINDOWS = """kernel windows(x: i8[3][72], w: i8[3][24][8], out y: i32[8][8]) {
  for q in 0..8 {
    for o in 0..8 {
      var sum = 0
      for i in 0..3 { for k in 0..24 { sum += x[i][6 * q + k] * w[i][k][o] } }
      y[q][o] = sum
    }
  }
}"""


def random_bytes(*shape):
    return np.random.default_rng(0).integers(-128, 128, shape)


@pytest.fixture
def product(tmp_path):
    """A kernel that multiplies rows by a table of 4 KiB."""
    np.save(tmp_path / "w.npy", random_bytes(128, 32))
    path = tmp_path / "product.k"
    path.write_text("""const W: i8[128][32] = file("w.npy")
    kernel product(x: i8[1][128], out y: i32[32]) {
      for o in 0..32 {
        var sum = 0
        for k in 0..128 { sum += x[0][k] * W[k][o] }
        y[o] = sum
      }
    }""")
    return path


def test_pixels_and_channels_are_jammed_across_the_lines_of_a_window():
    result = kc.compile(WINDOWS, "vliw4").run(x=random_bytes(3, 72), w=random_bytes(3, 24, 8))
    products = 8 * 8 * 3 * 24
    assert result.cycles < 1.25 * products  # one load a cycle: jamming one loop alone cannot reach this


def test_a_table_of_bytes_is_widened_for_wide_loads(product):
    compiled = kc.compile(product, "sc140")
    assert ".table W: i16[4096]" in compiled.assembly
    assert compiled.run(x=random_bytes(1, 128)).cycles < 4096 / 3
    assert ".table W: i8[4096]" in kc.compile(product, "vliw4", effort="low").assembly


def test_a_table_with_no_room_for_copies_is_spread_over_the_banks(product, tmp_path):
    small = tmp_path / "small.toml"
    small.write_text('extends = "mesh4x4"\nmemory.size = 4160\n')
    product.write_text(product.read_text().replace("x: i8[1][128]", "x: i8[4][128]"))
    compiled = kc.compile(product, small)
    assert any("`W` are dealt out" in note for note in compiled.report["notes"])
    assert compiled.run(x=random_bytes(4, 128)).cycles < 4096 / 2
