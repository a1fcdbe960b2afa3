# The kernels that `kc isa check` compiles for a new machine, and runs against the interpreter.

kernel dot(n: i32, x: i16[n], h: i16[n]) -> i32 {
  var acc = 0
  for i in 0..n {
    acc += x[i] * h[i]
  }
  return acc
}

kernel threshold(n: i32, limit: i32, x: i32[n], inout y: i32[n]) {
  for i in 0..n {
    if x[i] > limit {
      y[i] = x[i] >> 2
    }
  }
}

kernel row_sums(n: i32, x: u8[n][n], out y: i16[n]) {
  for row in 0..n {
    var sum = 0
    for column in 0..n {
      sum += x[row][column]
    }
    y[row] = sum
  }
}
