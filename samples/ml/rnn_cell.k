# An Elman cell run over a sequence: h = tanh(wx x + wh h + b).
const INPUTS = 6
const HIDDEN = 8

kernel rnn_cell(
  n: i32, x: f32[n][INPUTS], wx: f32[HIDDEN][INPUTS], wh: f32[HIDDEN][HIDDEN], b: f32[HIDDEN],
  inout h: f32[HIDDEN],
) {
  for t in 0..n {
    let sum = MMV(MLOAD(wx), VLOAD(x[t])) + MMV(MLOAD(wh), VLOAD(h)) + VLOAD(b)
    VSTORE(h, 1 - 2 / (exp(2 * sum) + 1))
  }
}
