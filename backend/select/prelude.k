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
fn select_by_product(c: i32, a: i32, b: i32) -> i32 { return b + (a - b) * (c != 0) }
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

# A mask of all ones shifts by 31. That leaves only the sign, from which the limit is one step away.
fn saturated(x: i32, overflows: i32, limit: i32) -> i32 { return (x >> overflows) ^ (overflows & limit) }
fn sat8_by_shifting(x: i32) -> i32 { return saturated(x, -ult(0xFF, x + 0x80), 0x7F) }
fn sat16_by_shifting(x: i32) -> i32 { return saturated(x, -ult(0xFFFF, x + 0x8000), 0x7FFF) }

fn sadd_by_signs(a: i32, b: i32) -> i32 {
  let sum = a + b
  return ((sum ^ a) & (sum ^ b)) >>> 31 ? (b >> 31) ^ 0x7FFFFFFF : sum
}

fn ssub_by_signs(a: i32, b: i32) -> i32 {
  let difference = a - b
  return ((a ^ b) & (difference ^ a)) >>> 31 ? (b >> 31) ^ 0x80000000 : difference
}

fn sadd_by_shifting(a: i32, b: i32) -> i32 {
  let sum = a + b
  return saturated(sum, -(sum < a) ^ (b >> 31), 0x80000000)
}

fn ssub_by_shifting(a: i32, b: i32) -> i32 {
  let difference = a - b
  return saturated(difference, -(a < difference) ^ (b >> 31), 0x80000000)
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

fn qmul_by_order(a: i32, b: i32) -> i32 {
  let product = i16(a) * i16(b)
  return product + product - (0x3FFFFFFF < product)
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

fn qmul31_by_order(a: i32, b: i32) -> i32 {
  let high = mulhi(a, b)
  return ((((a * b) >>> 30) + 1) >> 1) + (high << 1) - (0x3FFFFFFF < high)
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

# Floating point from integers. These helpers take and give the bits of an `f32`.

const INFINITY = 0x7F800000
const NAN = 0x7FC00000
const SIGN = 0x80000000

# A finite number other than zero is its significand, from 2^23 up to 2^24, times 2^(exponent - 150).
fn significand(x: i32) -> i32 {
  let m = x & 0x7FFFFF | (x & INFINITY ? 0x800000 : 0)
  return m << (clz(m) - 8 & 31)
}
fn exponent(x: i32) -> i32 { return x & INFINITY ? x >>> 23 & 255 : 9 - clz(x & 0x7FFFFF) }

# `q` is a significand with two more bits, of which the last is set if anything was lost. Ties go to even.
fn rounded(e: i32, q: i32) -> i32 {
  let down = clamp(1 - e, 0, 27)
  let kept = q >>> down | (q & (1 << down) - 1) != 0
  return e >= 255 ? INFINITY : (max(e, 1) - 1 << 23) + (kept + 1 + (kept >> 2 & 1) >> 2)
}

fn ftoi_by_bits(x: i32) -> i32 {
  let e = x >>> 23 & 255
  let size = e < 127 ? 0 : (x << 8 | SIGN) >>> (158 - e & 31)
  return (x & ~SIGN) > INFINITY ? 0 : e >= 158 ? x >> 31 ^ ~SIGN : x < 0 ? -size : size
}

# Newton's method finds the reciprocal in Q30, and the remainder then corrects the quotient's last bit.
fn fdiv_by_bits(a: i32, b: i32) -> i32 {
  let d = significand(b)
  let is_less = significand(a) < d
  let n = significand(a) << is_less
  var r = 0xB4B4B4B5 - umulhi(0x78787878, d << 8)
  r = umulhi(r, SIGN - umulhi(d << 8, r) << 1) << 1
  r = umulhi(r, SIGN - umulhi(d << 8, r) << 1) << 1
  r = umulhi(r, SIGN - umulhi(d << 8, r) << 1) << 1
  let q = umulhi(n << 7, r) >>> 4
  let rest = (n << 25) - q * d
  let exact = q + (rest >= d) - (rest < 0) | (rest != 0 && rest != d && rest != -d)
  let x = a & ~SIGN; let y = b & ~SIGN
  let finite = rounded(exponent(a) - exponent(b) + 127 - is_less, exact)
  let size = x == INFINITY || y == 0 ? INFINITY : x == 0 || y == INFINITY ? 0 : finite
  return max(x, y) > INFINITY || x == y && (x == 0 || x == INFINITY) ? NAN : size | (a ^ b) & SIGN
}

# This is Newton's step towards 1 / sqrt(x), with `x` in Q30 and `y` in Q31.
fn nearer_root(x: i32, y: i32) -> i32 { return umulhi(y, 0xC0000000 - (umulhi(x, umulhi(y, y)) << 2)) << 1 }
fn sqrt_by_bits(a: i32) -> i32 {
  let e = exponent(a) + 127
  let m = significand(a) << (e & 1)
  let x = m << 7
  let y = nearer_root(x, nearer_root(x, nearer_root(x, nearer_root(x, 0x88700000 - (umulhi(x, 0x4DD00000))))))
  let q = umulhi(x, y) >>> 4
  let rest = (m << 27) - q * q
  let root = q + (rest > 2 * q) - (rest < 0)
  let finite = rounded(e >> 1, root | m << 27 != root * root)
  return (a & ~SIGN) == 0 || a == INFINITY ? a : ult(a, INFINITY) ? finite : NAN
}

# This takes 2 to the power `x / ln 2`, which is in Q23, by the Taylor series of its fraction.
fn exp_by_bits(x: i32) -> i32 {
  let e = x >>> 23 & 255
  let size = umulhi(x << 8 | SIGN, 0xB8AA3B29) >>> clamp(134 - e, 0, 31)
  let t = x < 0 ? -size : size
  let f = t << 9
  let high = 1431680 + umulhi(f, 165394 + umulhi(f, 16377 + umulhi(f, 1419 + umulhi(f, 109))))
  let low = 744261118 + umulhi(f, 257941248 + umulhi(f, 59597083 + umulhi(f, 10327387 + umulhi(f, high))))
  let finite = rounded((t >> 23) + 127, 0x40000000 + umulhi(f, low) >>> 5)
  return (x & ~SIGN) > INFINITY ? NAN : e < 134 ? finite : x < 0 ? 0 : INFINITY
}

# With `x = 2^k * (1 + f)`, a polynomial gives `ln(1 + f) / f`, so that a result near zero keeps its precision.
fn log_by_bits(x: i32) -> i32 {
  let is_high = significand(x) > 0xB504F3
  let k = exponent(x) - 127 + is_high
  let f = (significand(x) << 1 - is_high) - 0x1000000
  let g = f << 8
  let high = -178339138 + mulhi(g, 152257436 + mulhi(g, -142172466 + mulhi(g, 138664848 + mulhi(g, -82018762))))
  let low = -536870786 + mulhi(g, 357913841 + mulhi(g, -268452476 + mulhi(g, 214770609 + mulhi(g, high))))
  let up = clz(abs(f) | 1) - 1
  let near = mulhi(f << up, 1073741824 + mulhi(g, low))
  let fixed = k ? k * 11629080 + (near >> (up - 2 & 31)) : near
  let zeros = clz(abs(fixed) | 1)
  let finite = rounded(158 - zeros - (k ? 24 : 22 + up), abs(fixed) << zeros >>> 6) | fixed & SIGN
  return (x & ~SIGN) == 0 ? INFINITY | SIGN : x == INFINITY ? x : ult(x, INFINITY) ? (fixed ? finite : 0) : NAN
}
