# The message expansion of SHA-0, which is SHA-1's without the rotation.
kernel sha(n: i32, inout w: i32[n + 16]) {
  for i in 16..n + 16 {
    w[i] = w[i - 3] ^ w[i - 8] ^ w[i - 14] ^ w[i - 16]
  }
}
