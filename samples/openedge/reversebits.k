# The low n bits of a word, in reverse order.
kernel reversebits(n: i32, word: i32) -> i32 {
  var rest = word
  var reversed = 0
  for i in 0..n {
    reversed = reversed << 1 | rest & 1
    rest = rest >>> 1
  }
  return reversed
}
