# SHA-256 (FIPS 180-4) of a message that is already padded, as big-endian words.

# The fractional parts of the square roots of the first 8 primes, and of the cube roots of the first 64.
const START: i32[8] = [
  0x6A09E667, 0xBB67AE85, 0x3C6EF372, 0xA54FF53A, 0x510E527F, 0x9B05688C, 0x1F83D9AB, 0x5BE0CD19,
]
const K: i32[64] = [
  0x428A2F98, 0x71374491, 0xB5C0FBCF, 0xE9B5DBA5, 0x3956C25B, 0x59F111F1, 0x923F82A4, 0xAB1C5ED5,
  0xD807AA98, 0x12835B01, 0x243185BE, 0x550C7DC3, 0x72BE5D74, 0x80DEB1FE, 0x9BDC06A7, 0xC19BF174,
  0xE49B69C1, 0xEFBE4786, 0x0FC19DC6, 0x240CA1CC, 0x2DE92C6F, 0x4A7484AA, 0x5CB0A9DC, 0x76F988DA,
  0x983E5152, 0xA831C66D, 0xB00327C8, 0xBF597FC7, 0xC6E00BF3, 0xD5A79147, 0x06CA6351, 0x14292967,
  0x27B70A85, 0x2E1B2138, 0x4D2C6DFC, 0x53380D13, 0x650A7354, 0x766A0ABB, 0x81C2C92E, 0x92722C85,
  0xA2BFE8A1, 0xA81A664B, 0xC24B8B70, 0xC76C51A3, 0xD192E819, 0xD6990624, 0xF40E3585, 0x106AA070,
  0x19A4C116, 0x1E376C08, 0x2748774C, 0x34B0BCB5, 0x391C0CB3, 0x4ED8AA4A, 0x5B9CCA4F, 0x682E6FF3,
  0x748F82EE, 0x78A5636F, 0x84C87814, 0x8CC70208, 0x90BEFFFA, 0xA4506CEB, 0xBEF9A3F7, 0xC67178F2,
]

fn rotr(x: i32, k: i32) -> i32 {
  return rotl(x, 32 - k)
}

fn schedule(block: i32[16], out w: i32[64]) {
  VSTORE(w, 0, VLOAD(block))
  for t in 16..64 {
    let s0 = rotr(w[t - 15], 7) ^ rotr(w[t - 15], 18) ^ w[t - 15] >>> 3
    let s1 = rotr(w[t - 2], 17) ^ rotr(w[t - 2], 19) ^ w[t - 2] >>> 10
    w[t] = w[t - 16] + s0 + w[t - 7] + s1
  }
}

fn compress(w: i32[64], inout hash: i32[8]) {
  var a = hash[0]; var b = hash[1]; var c = hash[2]; var d = hash[3]
  var e = hash[4]; var f = hash[5]; var g = hash[6]; var h = hash[7]
  for t in 0..64 {
    let t1 = h + K[t] + w[t] + (g ^ e & (f ^ g)) + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25))
    let t2 = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + (a & (b | c) | b & c)
    h = g; g = f; f = e; e = d + t1
    d = c; c = b; b = a; a = t1 + t2
  }
  hash[0] += a; hash[1] += b; hash[2] += c; hash[3] += d
  hash[4] += e; hash[5] += f; hash[6] += g; hash[7] += h
}

kernel sha256(n: i32, blocks: i32[n][16], scratch w: i32[64], out digest: i32[8]) {
  VSTORE(digest, VLOAD(START))
  for i in 0..n {
    schedule(blocks[i], w)
    compress(w, digest)
  }
}
