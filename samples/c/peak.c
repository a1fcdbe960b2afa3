/* The first greatest sample, and where it is. There must be one. */
#include "dsp.h"

void peak(const int16_t *x, uint32_t count, int16_t *value, uint32_t *position)
{
    int16_t best = *x++;
    uint32_t where = 0;
    for (uint32_t left = count - 1; left > 0; left--, x++) {
        if (*x > best) {
            best = *x;
            where = count - left;
        }
    }
    *value = best;
    *position = where;
}
