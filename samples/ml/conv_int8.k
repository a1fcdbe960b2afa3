# A 3x3 convolution on int8 activations, channels last, with a scale for each output channel.
const SIZE = 6
const IN = 4
const OUT = 8
const ZERO_POINT = -3

kernel conv_int8(
  x: i8[SIZE][SIZE * IN], w: i8[3][OUT][3 * IN], bias: i32[OUT], multiplier: i32[OUT], shift: u8[OUT],
  out y: i8[SIZE - 2][SIZE - 2][OUT],
) {
  for r in 0..SIZE - 2 {
    for c in 0..SIZE - 2 {
      # Three neighbouring pixels lie side by side, so each row of the filter is one matrix-vector product.
      let acc = (
        VLOAD(bias)
        + MMV(MLOAD(w[0]), VLOAD(x[r], c * IN, 3 * IN))
        + MMV(MLOAD(w[1]), VLOAD(x[r + 1], c * IN, 3 * IN))
        + MMV(MLOAD(w[2]), VLOAD(x[r + 2], c * IN, 3 * IN))
      )
      let scaled = qmul31(acc, VLOAD(multiplier)) + (1 << VLOAD(shift) >> 1)
      VSTORE(y[r][c], sat8((scaled >> VLOAD(shift)) + ZERO_POINT))
    }
  }
}
