/* Requantises bytes by a Q31 multiplier and a rounding shift of 1 to 31. */
#include "dsp.h"

#define CLAMP(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

static int32_t scaled(int32_t x, int32_t multiplier, int shift)
{
    int32_t product = (int32_t)(((int64_t)x * multiplier + (1 << 30)) >> 31);
    return (product + (1 << (shift - 1))) >> shift;
}

void rescale(const int8_t *in, int8_t *out, int count, int32_t multiplier, int shift)
{
    while (count-- > 0) {
        int32_t y = scaled(*in++ * 256, multiplier, shift);
        *out++ = (int8_t)CLAMP(y, INT8_MIN, INT8_MAX);
    }
}
