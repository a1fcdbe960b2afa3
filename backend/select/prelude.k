# These helpers build the operations that a machine lacks from those that it may have.
#
# A helper is named `OPCODE_by_METHOD`. Of an opcode's helpers, the one that costs the machine least is inlined.
# Like the opcodes, helpers may be speculated, so none may fault or fail to end, whatever its operands.

# Signs and bits

fn neg_by_sub(x: i32) -> i32 { return 0 - x }
fn neg_by_not(x: i32) -> i32 { return ~x + 1 }
fn not_by_sub(x: i32) -> i32 { return -1 - x }
fn sub_by_neg(a: i32, b: i32) -> i32 { return a + -b }
fn and_by_or(a: i32, b: i32) -> i32 { return ~(~a | ~b) }
fn or_by_and(a: i32, b: i32) -> i32 { return a + b - (a & b) }
fn xor_by_or(a: i32, b: i32) -> i32 { return (a | b) - (a & b) }

fn shl_by_doubling(x: i32, k: i32) -> i32 {
  var shifted = x
  for i in 0..k & 31 { shifted += shifted }
  return shifted
}

fn shr_by_sar(x: i32, k: i32) -> i32 { return (x >> k) & ~((0x80000000 >> k) << 1) }

fn shr_by_halving(x: i32, k: i32) -> i32 {
  var shifted = x
  for i in 0..k & 31 { shifted = shifted >>> 1 }
  return shifted
}

fn sar_by_shr(x: i32, k: i32) -> i32 {
  let sign = 0x80000000 >>> k
  return ((x >>> k) ^ sign) - sign
}

fn sar_by_halving(x: i32, k: i32) -> i32 {
  var shifted = x
  for i in 0..k & 31 { shifted >>= 1 }
  return shifted
}

fn rotl_by_shifts(x: i32, k: i32) -> i32 { return x << (k & 31) | x >>> (-k & 31) }

# Comparisons and choices

fn eq_by_ne(a: i32, b: i32) -> i32 { return (a != b) ^ 1 }
fn ne_by_eq(a: i32, b: i32) -> i32 { return (a == b) ^ 1 }

fn ne_by_sign(a: i32, b: i32) -> i32 {
  let different = a ^ b
  return (different | -different) >>> 31
}

fn le_by_gt(a: i32, b: i32) -> i32 { return (a > b) ^ 1 }
fn lt_by_ge(a: i32, b: i32) -> i32 { return (a >= b) ^ 1 }

# This takes the sign of the difference, and corrects it where the subtraction overflowed.
fn lt_by_sign(a: i32, b: i32) -> i32 {
  let difference = a - b
  return (difference ^ ((a ^ b) & (difference ^ a))) >>> 31
}

fn ult_by_lt(a: i32, b: i32) -> i32 { return (a ^ 0x80000000) < (b ^ 0x80000000) }
fn select_by_mask(c: i32, a: i32, b: i32) -> i32 { return b ^ ((a ^ b) & -(c != 0)) }
fn min_by_select(a: i32, b: i32) -> i32 { return a < b ? a : b }
fn max_by_select(a: i32, b: i32) -> i32 { return a > b ? a : b }
fn abs_by_max(x: i32) -> i32 { return max(x, -x) }
fn abs_by_sign(x: i32) -> i32 { return (x ^ (x >> 31)) - (x >> 31) }

# Narrowing and saturation

fn i8_by_shifts(x: i32) -> i32 { return x << 24 >> 24 }
fn i16_by_shifts(x: i32) -> i32 { return x << 16 >> 16 }
fn u8_by_mask(x: i32) -> i32 { return x & 0xFF }
fn u16_by_mask(x: i32) -> i32 { return x & 0xFFFF }
fn sat8_by_clamp(x: i32) -> i32 { return clamp(x, -128, 127) }
fn sat16_by_clamp(x: i32) -> i32 { return clamp(x, -32768, 32767) }

fn sadd_by_signs(a: i32, b: i32) -> i32 {
  let sum = a + b
  return ((sum ^ a) & (sum ^ b)) >>> 31 ? (b >> 31) ^ 0x7FFFFFFF : sum
}

fn ssub_by_signs(a: i32, b: i32) -> i32 {
  let difference = a - b
  return ((a ^ b) & (difference ^ a)) >>> 31 ? (b >> 31) ^ 0x80000000 : difference
}

# Products and quotients

fn mul_by_halves(a: i32, b: i32) -> i32 {
  let a_low = i16(a); let a_high = (a - a_low) >> 16
  let b_low = i16(b); let b_high = (b - b_low) >> 16
  return a_low * b_low + ((a_low * b_high + a_high * b_low) << 16)
}

fn mul_by_adding(a: i32, b: i32) -> i32 {
  var product = 0; var addend = a; var rest = b
  for i in 0..32 {
    product += addend & -(rest & 1)
    addend += addend
    rest >>= 1
  }
  return product
}

# Only -32768 squared overflows.
fn qmul_by_sadd(a: i32, b: i32) -> i32 {
  let product = i16(a) * i16(b)
  return sadd(product, product)
}

fn qmul_by_mul(a: i32, b: i32) -> i32 {
  let product = i16(a) * i16(b)
  return product + product - (product == 0x40000000)
}

fn mulhi_by_halves(a: i32, b: i32) -> i32 {
  let a_low = a & 0xFFFF; let a_high = a >> 16
  let b_low = b & 0xFFFF; let b_high = b >> 16
  let middle = a_high * b_low + ((a_low * b_low) >>> 16)
  return a_high * b_high + (middle >> 16) + ((a_low * b_high + (middle & 0xFFFF)) >> 16)
}

# Bits 31 and 30 of the low word round to 0, 1 or 2. Only the most negative number squared overflows.
fn qmul31_by_sadd(a: i32, b: i32) -> i32 {
  let high = mulhi(a, b)
  return sadd(high, high + ((((a * b) >>> 30) + 1) >> 1))
}

# This is restoring division of the magnitudes. It shifts the quotient in as it shifts the dividend out.
fn div_by_subtracting(a: i32, b: i32) -> i32 {
  let divisor = abs(b)
  var quotient = abs(a); var rest = 0
  for i in 0..32 {
    let trial = rest + rest + (quotient >>> 31) - divisor
    let short = trial >> 31
    rest = trial + (divisor & short)
    quotient = quotient + quotient + 1 + short
  }
  let sign = (a ^ b) >> 31
  return b ? (quotient ^ sign) - sign : 0
}

fn rem_by_div(a: i32, b: i32) -> i32 { return b ? a - a / b * b : 0 }

fn umulhi_by_mulhi(a: i32, b: i32) -> i32 { return mulhi(a, b) + (a & (b >> 31)) + (b & (a >> 31)) }

# Half the dividend is not negative, and twice its quotient is at most one short.
fn udiv_by_div(a: i32, b: i32) -> i32 {
  let estimate = (((a >>> 1) / b) << 1) & ~(b >> 31)
  return b ? estimate + (ult(a - estimate * b, b) ^ 1) : 0
}

fn urem_by_udiv(a: i32, b: i32) -> i32 { return b ? a - udiv(a, b) * b : 0 }

# Counting and reversing bits

fn popcount_by_fields(x: i32) -> i32 {
  let pairs = x - ((x >>> 1) & 0x55555555)
  let nibbles = (pairs & 0x33333333) + ((pairs >>> 2) & 0x33333333)
  let bytes = (nibbles + (nibbles >>> 4)) & 0x0F0F0F0F
  let halves = bytes + (bytes >>> 8)
  return (halves + (halves >>> 16)) & 63
}

fn clz_by_popcount(x: i32) -> i32 {
  var filled = x | x >>> 1
  filled |= filled >>> 2
  filled |= filled >>> 4
  filled |= filled >>> 8
  return popcount(~(filled | filled >>> 16))
}

fn popcount_by_counting(x: i32) -> i32 {
  var count = 0; var rest = x
  for i in 0..32 { count += rest >>> 31; rest += rest }
  return count
}

fn clz_by_counting(x: i32) -> i32 {
  var count = 32; var rest = x
  for i in 0..32 { count -= rest != 0; rest = rest >>> 1 }
  return count
}

fn bitrev_by_shifting(x: i32) -> i32 {
  var reversed = 0; var rest = x
  for i in 0..32 { reversed += reversed + (rest & 1); rest >>= 1 }
  return reversed
}

fn swap(x: i32, mask: i32, k: i32) -> i32 { return (x >>> k) & mask | (x & mask) << k }

fn bitrev_by_swaps(x: i32) -> i32 {
  return rotl(swap(swap(swap(swap(x, 0x55555555, 1), 0x33333333, 2), 0x0F0F0F0F, 4), 0x00FF00FF, 8), 16)
}

# Floating point

fn fneg_by_mul(x: f32) -> f32 { return x * -1.0 }
fn fsub_by_neg(a: f32, b: f32) -> f32 { return a + -b }
fn fabs_by_select(x: f32) -> f32 { return (x < 0.0 ? -x : x) + 0.0 }
fn fmin_by_select(a: f32, b: f32) -> f32 { return a < b ? a : b }
fn fmax_by_select(a: f32, b: f32) -> f32 { return a > b ? a : b }
fn fne_by_eq(a: f32, b: f32) -> i32 { return (a == b) ^ 1 }
fn feq_by_le(a: f32, b: f32) -> i32 { return (a <= b) & (b <= a) }
fn fle_by_lt(a: f32, b: f32) -> i32 { return (a < b) | (a == b) }
fn flt_by_le(a: f32, b: f32) -> i32 { return (a <= b) & ((b <= a) ^ 1) }
