# A cascade of direct form I biquads on Q31 samples.
# A section's coefficients are b0, b1, b2, a1, a2 in Q30, and its state is x[-1], x[-2], y[-1], y[-2].
kernel biquad_q31(
  sections: i32, n: i32, c: i32[sections][5], inout state: i32[sections][4], inout signal: i32[n],
) {
  for s in 0..sections {
    var x1 = state[s][0]; var x2 = state[s][1]
    var y1 = state[s][2]; var y2 = state[s][3]
    for i in 0..n {
      let x = signal[i]
      let forward = qmul31(c[s][0], x) + qmul31(c[s][1], x1) + qmul31(c[s][2], x2)
      let half = forward - qmul31(c[s][4], y2) - qmul31(c[s][3], y1)
      x2 = x1; x1 = x
      y2 = y1; y1 = sadd(half, half)
      signal[i] = y1
    }
    state[s][0] = x1; state[s][1] = x2
    state[s][2] = y1; state[s][3] = y2
  }
}
