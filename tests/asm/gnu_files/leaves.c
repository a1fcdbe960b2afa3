/* Functions that call nothing, in the many styles that make a compiler reach for different instructions.
   Each takes the same parameters, so that one test can run them all. */
#include <stdint.h>

#define LEAF(name) uint32_t name(int n, const uint8_t *b, const int16_t *h, uint32_t *w)

static const uint16_t squares[8] = {0, 1, 4, 9, 16, 25, 36, 49};
static const char *const words[4] = {"nought", "one\n", "t\"wo\\", "thr\377ee"};
uint32_t seed = 12345;
int64_t total = -7;
static int16_t history[8];

LEAF(tables)
{
    uint32_t sum = 0;
    for (int i = 0; i < n; i++) {
        for (const char *c = words[b[i] & 3]; *c; c++)
            sum = sum * 31 + (uint8_t)*c;
        w[i] = squares[h[i] & 7] + "0123456789abcdef"[b[i] >> 4];
    }
    return sum;
}

LEAF(globals)
{
    for (int i = 0; i < n; i++) {
        seed = seed * 1664525 + 1013904223;
        total += h[i];
        w[i] += history[seed >> 29];
        history[i & 7] = h[i];
    }
    return seed ^ (uint32_t)(total >> 3);
}

LEAF(cases)
{
    uint32_t state = 1;
    for (int i = 0; i < n; i++)
        switch (b[i] & 7) {
        case 0: state += w[i]; break;
        case 1: state ^= h[i]; break;
        case 2: w[i] = state; break;
        case 3: state = state << 3 | state >> 29; break;
        case 4: w[0] -= 5; /* falls through */
        case 5: state *= 77; break;
        case 6: if (h[i] > 30000) return state;
        }
    return state;
}

LEAF(double_words)
{
    uint64_t x = 0x9E3779B97F4A7C15u;
    int64_t least = INT64_MAX;
    for (int i = 0; i < n; i++) {
        x = (x ^ x >> 29) * 0xBF58476D1CE4E5B9u + w[i];
        x += x << (b[i] & 63) | (uint64_t)((int64_t)x >> (h[i] & 63));
        least = (int64_t)x < least ? (int64_t)x : least;
        w[i] = x > 0x8000000000000001u ? x >> 40 : ~x & 0xFFF00;
    }
    return (uint32_t)(least >> 17) + (x == 0);
}

LEAF(bits)
{
    uint32_t sum = 0;
    for (int i = 0; i < n; i++) {
        uint32_t x = w[i] | 1u << (b[i] & 31);
        sum += __builtin_popcount(x) + __builtin_ctz(x) * __builtin_clz(x) + (x >> (h[i] & 31) & 1);
        w[i] = (__builtin_bswap32(x) & 0x7FFFFFFF & ~(0xFFu << 9)) | (uint32_t)b[i] << 9;
        sum ^= ((int32_t)(x << 5) >> 20) + (x & 0x30 ? 7 : -3);
    }
    return sum;
}

LEAF(fields)
{
    struct packet { uint32_t kind : 3, length : 11; int32_t level : 9, rest : 9; } *p = (struct packet *)w;
    uint32_t sum = 0;
    for (int i = 0; i < n; i++) {
        sum += p[i].level * p[i].kind;
        p[i].length += b[i];
        if (p[i].kind == 5 || (h[i] < 0 && b[i] > 100))
            p[i].rest = -1;
    }
    return sum;
}

LEAF(sorting)
{
    for (int i = 1; i < n; i++) {
        uint32_t key = w[i];
        int j = i;
        for (; j > 0 && w[j - 1] > key; j--)
            w[j] = w[j - 1];
        w[j] = key;
    }
    int low = 0, high = n;
    while (low < high) {
        int middle = (low + high) / 2;
        if (w[middle] < (uint32_t)h[0] << 16) low = middle + 1; else high = middle;
    }
    return low;
}

LEAF(local_arrays)
{
    uint8_t counts[16];
    uint32_t sums[n + 1];
    for (int i = 0; i < 16; i++)
        counts[i] = i * 3;
    sums[0] = 0;
    for (int i = 0; i < n; i++) {
        counts[b[i] & 15]++;
        sums[i + 1] = sums[i] + counts[h[i] & 15];
    }
    for (int i = 0; i < n; i++)
        w[i] = sums[n - i] / 10 + (int32_t)w[i] % 7;
    return counts[3];
}

LEAF(bytes)
{
    uint8_t *out = (uint8_t *)w;
    uint32_t crc = ~0u;
    for (int i = 0; i + 4 <= n; i += 3) {
        uint32_t word;
        __builtin_memcpy(&word, b + i, 4);
        crc ^= word;
        for (int k = 0; k < 8; k++)
            crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        int8_t low = crc;
        out[i] = low < 0 ? -low : b[i] >= 'a' && b[i] <= 'z' ? b[i] - 32 : 0;
        out[i + 1] |= 4;
        out[i + 2] = h[i] < 0 ? 0 : h[i] > 255 ? 255 : h[i];
    }
    return crc;
}

#ifndef __riscv /* there, floats are calls */
#ifdef __hexagon__
#define FMA(a, b, c) ((a) * (b) + (c)) /* which clang fuses */
#else
#define FMA __builtin_fmaf
#endif
LEAF(floats)
{
    float sum = 0.5f, peak = -1e9f;
    for (int i = 0; i < n; i++) {
        sum = FMA((float)h[i], b[i] * 0.001f, sum);
        peak = peak > __builtin_fabsf(sum) ? peak : __builtin_fabsf(sum);
        w[i] = sum < 0 ? (uint32_t)(int32_t)sum : (uint32_t)((float)w[i] * 0.75f);
    }
    return (uint32_t)(int32_t)peak;
}
#endif

/* Some of these arrive on the stack, and `wide` straddles the last register on RISC-V. */
int64_t many(int a, int64_t first, int c, int d, int e, int f, int64_t wide, int g, int64_t last)
{
    return a + 2 * first + 3 * c + 5 * d + 7 * e + 11 * f + 13 * wide + 17 * g + 19 * last;
}
