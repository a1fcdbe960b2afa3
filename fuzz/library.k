# The file that fuzzed kernels import. Its loops share their line numbers with the importer's.
const LIBRARY_GAIN = 3
const LIBRARY_STEPS: u8[4] = [1, 4, 2, 7]

fn bit_length(a: i32) -> i32 {
  var rest = a; var length = 0
  while rest != 0 { rest >>>= 4; length += 4 }
  return length
}

fn first_above(a: i32) -> i32 {
  for i in 0..4 { if LIBRARY_STEPS[i] > (a & 7) { return i } }
  return -1
}

kernel scaled(a: i32) -> i32 { return sat16(a * LIBRARY_GAIN) }
