# 2x2 average pooling over 16 channels, rounded to nearest.
const CHANNELS = 16

kernel avgpool(h: i32, w: i32, x: u8[2 * h][2 * w][CHANNELS], out y: u8[h][w][CHANNELS]) {
  for r in 0..h {
    for c in 0..w {
      let upper = VLOAD(x[2 * r][2 * c]) + VLOAD(x[2 * r][2 * c + 1])
      let lower = VLOAD(x[2 * r + 1][2 * c]) + VLOAD(x[2 * r + 1][2 * c + 1])
      VSTORE(y[r][c], (upper + lower + 2) >> 2)
    }
  }
}
