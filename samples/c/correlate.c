/* A dot product with a 64-bit sum. */
#include "dsp.h"

int64_t correlate(const int16_t *a, const int16_t *b, uint32_t count)
{
    int64_t sum = 0;
    while (count--)
        sum += *a++ * *b++;
    return sum;
}
