# A dot product with a circular buffer of 64 samples, which may start anywhere.
kernel ring(n: i32, start: i32, x: i16[64], h: i16[n]) -> i32 {
  var acc = 0
  for i in 0..n { acc = mac(acc, x[(start + i) & 63], h[i]) }
  return acc
}
