# The ChaCha20 stream cipher (RFC 8439) over whole blocks of little-endian words.
const SIGMA: i32[4] = [0x61707865, 0x3320646E, 0x79622D32, 0x6B206574]  # "expand 32-byte k"

fn quarter_round(inout s: i32[16], a: i32, b: i32, c: i32, d: i32) {
  s[a] += s[b]; s[d] = rotl(s[d] ^ s[a], 16)
  s[c] += s[d]; s[b] = rotl(s[b] ^ s[c], 12)
  s[a] += s[b]; s[d] = rotl(s[d] ^ s[a], 8)
  s[c] += s[d]; s[b] = rotl(s[b] ^ s[c], 7)
}

kernel chacha20(n: i32, counter: i32, key: i32[8], nonce: i32[3], inout text: i32[n][16]) {
  var start: i32[16]
  VSTORE(start, 0, VLOAD(SIGMA))
  VSTORE(start, 4, VLOAD(key))
  VSTORE(start, 13, VLOAD(nonce))
  for block in 0..n {
    start[12] = counter + block
    var s: i32[16]
    VSTORE(s, VLOAD(start))
    for double_round in 0..10 {
      quarter_round(s, 0, 4, 8, 12)
      quarter_round(s, 1, 5, 9, 13)
      quarter_round(s, 2, 6, 10, 14)
      quarter_round(s, 3, 7, 11, 15)
      quarter_round(s, 0, 5, 10, 15)
      quarter_round(s, 1, 6, 11, 12)
      quarter_round(s, 2, 7, 8, 13)
      quarter_round(s, 3, 4, 9, 14)
    }
    VSTORE(text[block], VLOAD(text[block]) ^ (VLOAD(s) + VLOAD(start)))
  }
}
