# The orthonormal 8x8 DCT-II of image codecs, for samples of up to 9 bits: rows, then columns.

# Ck is cos(k pi / 16) / 2 in Q13.
const C1 = 4017
const C2 = 3784
const C3 = 3406
const C4 = 2896
const C5 = 2276
const C6 = 1567
const C7 = 799

fn rounded(x: i32, shift: i32) -> i32 {
  return (x + (1 << (shift - 1))) >> shift
}

# Transforms each row of `x` into a column of `y`.
# Even outputs need only the sums of mirrored inputs, and odd ones the differences.
fn rows_to_columns(x: i16[8][8], out y: i16[8][8], shift: i32) {
  for r in 0..8 {
    let s0 = x[r][0] + x[r][7]; let d0 = x[r][0] - x[r][7]
    let s1 = x[r][1] + x[r][6]; let d1 = x[r][1] - x[r][6]
    let s2 = x[r][2] + x[r][5]; let d2 = x[r][2] - x[r][5]
    let s3 = x[r][3] + x[r][4]; let d3 = x[r][3] - x[r][4]
    y[0][r] = rounded(C4 * ((s0 + s3) + (s1 + s2)), shift)
    y[4][r] = rounded(C4 * ((s0 + s3) - (s1 + s2)), shift)
    y[2][r] = rounded(C2 * (s0 - s3) + C6 * (s1 - s2), shift)
    y[6][r] = rounded(C6 * (s0 - s3) - C2 * (s1 - s2), shift)
    y[1][r] = rounded(C1 * d0 + C3 * d1 + C5 * d2 + C7 * d3, shift)
    y[3][r] = rounded(C3 * d0 - C7 * d1 - C1 * d2 - C5 * d3, shift)
    y[5][r] = rounded(C5 * d0 - C1 * d1 + C7 * d2 + C3 * d3, shift)
    y[7][r] = rounded(C7 * d0 - C5 * d1 + C3 * d2 - C1 * d3, shift)
  }
}

kernel dct8x8(block: i16[8][8], out coefficients: i16[8][8]) {
  var halfway: i16[8][8]  # keeps three fractional bits
  rows_to_columns(block, halfway, 10)
  rows_to_columns(halfway, coefficients, 16)
}
