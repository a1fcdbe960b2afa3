# The softmax of each row. Taking away the greatest score first keeps `exp` from overflowing.
const CLASSES = 10

kernel softmax(n: i32, scores: f32[n][CLASSES], out p: f32[n][CLASSES]) {
  for i in 0..n {
    let row = VLOAD(scores[i])
    let e = exp(row - VMAX(row))
    VSTORE(p[i], e / VSUM(e))
  }
}
