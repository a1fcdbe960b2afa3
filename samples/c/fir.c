/* A Q15 filter whose taps are in a struct. `in` has `count + taps - 1` samples. */
#include "dsp.h"

void fir(const fir_filter *filter, const int16_t *in, int16_t *out, uint32_t count)
{
    const int16_t *end = in + count;
    for (; in < end; in++) {
        const int16_t *x = in, *w = filter->weights;
        int32_t sum = 0;
        for (unsigned left = filter->taps; left; left--)
            sum += *x++ * *w++;
        *out++ = saturate16(sum >> 15);
    }
}
