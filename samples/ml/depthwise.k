# A 3x3 depthwise convolution with stride 2 and ReLU: each channel has its own filter.
const SIZE = 7
const CHANNELS = 16
const HALF = (SIZE - 1) / 2

kernel depthwise(
  x: i8[SIZE][SIZE][CHANNELS], w: i8[3][3][CHANNELS], bias: i16[CHANNELS], out y: i8[HALF][HALF][CHANNELS],
) {
  for r in 0..HALF {
    for c in 0..HALF {
      var acc = VLOAD(bias)
      for i in 0..3 {
        for j in 0..3 {
          acc = mac(acc, VLOAD(x[2 * r + i][2 * c + j]), VLOAD(w[i][j]))
        }
      }
      VSTORE(y[r][c], clamp(acc >> 8, 0, 127))
    }
  }
}
