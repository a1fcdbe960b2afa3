/* What C has and the kernel language lacks, written in the C that kc does translate.
 * Every file is read after this one. A call of `__builtin_NAME` or `NAME` finds `__kc_NAME` here.
 */
#pragma once

/* Conversions. A lost bit is kept in the lowest one, so that the result is rounded only once. */

static inline float __kc_u32_to_float(unsigned x) {
    return (int)x >= 0 ? (float)(int)x : 2.0f * (float)(int)(x >> 1 | (x & 1));
}

static inline float __kc_u64_to_float(unsigned long long x) {
    int drop = 34 - __builtin_clzll(x | 1u << 29);
    int kept = (int)(x >> drop) | ((x & ((1ULL << drop) - 1)) != 0);
    return (float)kept * (float)(1 << (drop >> 1)) * (float)(1 << (drop - (drop >> 1)));
}

static inline float __kc_i64_to_float(long long x) {
    float magnitude = __kc_u64_to_float(x < 0 ? -x : x);
    return x < 0 ? -magnitude : magnitude;
}

static inline unsigned __kc_float_to_u32(float x) {
    return x < 2147483648.0f ? (unsigned)(int)x : (unsigned)(int)(x - 2147483648.0f) + 0x80000000u;
}

static inline unsigned long long __kc_float_to_u64(float x) {
    unsigned high = __kc_float_to_u32(x * (1.0f / 4294967296.0f));
    return (unsigned long long)high << 32 | __kc_float_to_u32(x - __kc_u32_to_float(high) * 4294967296.0f);
}

static inline long long __kc_float_to_i64(float x) {
    long long magnitude = __kc_float_to_u64(__builtin_fabsf(x));
    return x < 0 ? -magnitude : magnitude;
}

/* Unsigned division by signed (Warren, Hacker's Delight, section 9-3). */

static inline unsigned long long __kc_udiv64(unsigned long long a, unsigned long long b) {
    unsigned long long estimate = (long long)b < 0 ? 0 : (long long)(a >> 1) / (long long)b << 1;
    return estimate + (a - estimate * b >= b);
}

static inline unsigned long long __kc_umod64(unsigned long long a, unsigned long long b) {
    return a - __kc_udiv64(a, b) * b;
}

/* Bits */

static inline int __kc_popcountll(unsigned long long x) {
    return __builtin_popcount((unsigned)x) + __builtin_popcount((unsigned)(x >> 32));
}

static inline int __kc_ctz(unsigned x) { return 32 - __builtin_clz(~x & (x - 1)); }
static inline int __kc_ctzll(unsigned long long x) { return 64 - __builtin_clzll(~x & (x - 1)); }
static inline int __kc_ffs(int x) { return 32 - __builtin_clz(x & -x); }
static inline int __kc_ffsll(long long x) { return 64 - __builtin_clzll(x & -x); }
static inline int __kc_clrsb(int x) { return __builtin_clz(x ^ x >> 31) - 1; }
static inline int __kc_clrsbll(long long x) { return __builtin_clzll(x ^ x >> 63) - 1; }
static inline int __kc_parity(unsigned x) { return __builtin_popcount(x) & 1; }
static inline int __kc_parityll(unsigned long long x) { return __kc_parity((unsigned)(x ^ x >> 32)); }
static inline unsigned short __kc_bswap16(unsigned short x) { return x << 8 | x >> 8; }

static inline unsigned __kc_bswap32(unsigned x) {
    return __builtin_rotateleft32(x & 0xFF00FF00u, 8) | __builtin_rotateleft32(x & 0x00FF00FFu, 24);
}

static inline unsigned long long __kc_bswap64(unsigned long long x) {
    return (unsigned long long)__kc_bswap32((unsigned)x) << 32 | __kc_bswap32((unsigned)(x >> 32));
}

static inline unsigned __kc_rotateright32(unsigned x, unsigned k) { return __builtin_rotateleft32(x, -k); }

/* <math.h>. From 2 to the 23rd on, every float is whole. */

static inline int __kc_isnan(float x) { return x != x; }
static inline int __kc_isinf(float x) { return __builtin_fabsf(x) > __FLT_MAX__; }
static inline float __kc_fminf(float a, float b) { return b != b ? a : a < b ? a : b; }
static inline float __kc_fmaxf(float a, float b) { return b != b ? a : a > b ? a : b; }
static inline float __kc_truncf(float x) { return __builtin_fabsf(x) < 8388608.0f ? (float)(int)x : x; }

static inline float __kc_floorf(float x) {
    float whole = __kc_truncf(x);
    return whole > x ? whole - 1.0f : whole;
}

static inline float __kc_ceilf(float x) { return -__kc_floorf(-x); }

static inline float __kc_roundf(float x) {
    float whole = __kc_truncf(x);
    return __builtin_fabsf(x - whole) >= 0.5f ? whole + (x < 0 ? -1.0f : 1.0f) : whole;
}
