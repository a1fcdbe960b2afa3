# The largest saturated magnitude in a frame, as the GSM codec finds it before scaling.
kernel gsm(n: i32, x: i16[n]) -> i32 {
  var peak = 0
  for i in 0..n {
    peak = max(peak, min(abs(x[i]), 32767))
  }
  return peak
}
