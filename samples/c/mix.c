/* A saturating sum, unrolled by hand. */
#include "dsp.h"

void mix(const int16_t *a, const int16_t *b, int16_t *out, uint32_t count)
{
    for (uint32_t fours = count >> 2; fours > 0; fours--) {
        *out++ = saturate16(*a++ + *b++);
        *out++ = saturate16(*a++ + *b++);
        *out++ = saturate16(*a++ + *b++);
        *out++ = saturate16(*a++ + *b++);
    }
    for (uint32_t left = count & 3; left > 0; left--)
        *out++ = saturate16(*a++ + *b++);
}
