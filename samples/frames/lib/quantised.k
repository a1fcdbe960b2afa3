# What the int8 layers share.
const ZERO = -128  # the zero point of every activation

# Scale a sum by a Q31 factor and a power of two, halves away from zero, then add the zero point and clip to int8.
fn requantise(sum: i32, factor: i32, shift: i32) -> i32 {
  let down = max(-shift, 0)
  let p = qmul31(sum << max(shift, 0), factor)
  let mask = (1 << down) - 1
  return sat8((p >> down) + ((p & mask) > (mask >> 1) + (p < 0)) + ZERO)
}
