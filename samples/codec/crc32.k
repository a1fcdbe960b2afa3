# The CRC-32 of zip, PNG and Ethernet, a byte at a time, from a table that it builds first.
const POLYNOMIAL = 0xEDB88320  # with the lowest power in the highest bit

kernel crc32(n: i32, data: u8[n], scratch table: i32[256]) -> i32 {
  for byte in 0..256 {
    var remainder = byte
    for bit in 0..8 {
      remainder = remainder >>> 1 ^ (remainder & 1 ? POLYNOMIAL : 0)
    }
    table[byte] = remainder
  }
  var crc = ~0
  for i in 0..n {
    crc = table[u8(crc ^ data[i])] ^ crc >>> 8
  }
  return ~crc
}
