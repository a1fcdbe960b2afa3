# Block FIR in Q15 with an exact sum. The promise keeps that within 40 bits, since a product is at most 2^30.
kernel fir40(n: i32, taps: i32, x: i16[n], h: i16[taps], inout line: i16[taps - 1 + n], out y: i16[n]) {
  assume(taps <= 256)
  for i in 0..n { line[taps - 1 + i] = x[i] }
  for i in 0..n {
    var acc: i64 = 0
    for k in 0..taps { acc += line[i + k] * h[k] }
    y[i] = sat16(i32(acc >> 15))
  }
  for k in 0..taps - 1 { line[k] = line[n + k] }
}
