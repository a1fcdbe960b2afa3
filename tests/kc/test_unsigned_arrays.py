"""`u32` arrays through the whole compiler, by the Python API."""

import numpy as np
import pytest

import kc

KERNEL = """
const T: u32[2] = [4000000000, 7]
kernel k(n: i32, x: u32[n], out y: u32[n]) -> i32 {
  var negative = 0
  for i in 0..n {
    y[i] = (x[i] >> 1) + T[i & 1]
    negative += x[i] < 0
  }
  return negative
}"""


@pytest.mark.parametrize("target", ["vliw4", "openedge"])
def test_a_u32_is_signed_in_the_kernel_and_unsigned_outside(target):
    outputs = kc.compile(KERNEL, target).run(n=3, x=np.array([2, 2**31, 2**32 - 1], np.uint32)).outputs
    assert outputs["return"] == 2
    assert outputs["y"].dtype == np.uint32
    assert outputs["y"].tolist() == [4000000001, 3 * 2**30 + 7, 3999999999]
