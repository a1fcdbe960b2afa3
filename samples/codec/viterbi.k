# A soft-decision Viterbi decoder for GSM's rate 1/2 convolutional code, of constraint length 5.
# `soft` is positive for a 0 and negative for a 1. The encoder starts and ends in state 0.
const STATES = 16
const G0 = 0x19  # 1 + D^3 + D^4, with the newest bit lowest
const G1 = 0x1B  # 1 + D + D^3 + D^4

# How well a received value agrees with the bit that the generator makes of the shift register.
fn agreement(received: i32, register: i32, generator: i32) -> i32 {
  return popcount(register & generator) & 1 ? -received : received
}

kernel viterbi(n: i32, soft: i8[n][2], scratch decisions: u16[n], out bits: u8[n]) -> i32 {
  var metric: i32[STATES]
  for s in 1..STATES {
    metric[s] = -1000000
  }
  for t in 0..n {
    var next: i32[STATES]
    var chosen = 0
    # Both generators tap the newest and the oldest bit, so a butterfly's four branches share one gain.
    for j in 0..STATES / 2 {
      let gain = agreement(soft[t][0], 2 * j, G0) + agreement(soft[t][1], 2 * j, G1)
      let low = metric[j]
      let high = metric[j + STATES / 2]
      next[2 * j] = max(low + gain, high - gain)
      next[2 * j + 1] = max(low - gain, high + gain)
      chosen |= ((high - gain > low + gain) | (high + gain > low - gain) << 1) << 2 * j
    }
    decisions[t] = chosen
    VSTORE(metric, VLOAD(next))
  }
  var state = 0
  for t in n - 1..-1 step -1 {
    bits[t] = state & 1
    state = state >> 1 | (decisions[t] >> state & 1) << 3
  }
  return metric[0]
}
