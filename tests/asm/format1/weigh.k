# The source of the assembly in this folder, kept for reference: that is never compiled again.
const WEIGHT: i16[4] = [3, -5, 7, 11]

kernel weigh(n: i32, x: i16[n], out y: i32[n]) -> i32 {
  var total = 0
  for i in 0..n {
    y[i] = x[i] * WEIGHT[i & 3]
    total += abs(x[i] - n)
  }
  return total
}
