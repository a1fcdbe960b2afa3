/* Fletcher's two running sums, for up to 4,096 bytes. */
#include "dsp.h"

uint32_t checksum(const uint8_t *data, size_t length)
{
    uint32_t low = 0, high = 0;
    for (; length; --length, ++data) {
        low += *data;
        high += low;
    }
    return (high % 255) << 8 | low % 255;
}
