/* Signal-processing functions in the styles of vendors' libraries: walked pointers, down-counters, structs. */
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint16_t taps;
    const int16_t *weights;
} fir_filter;

typedef struct {
    int32_t b[3], a[2];
    int32_t x1, x2, y1, y2;
} section;

void mix(const int16_t *a, const int16_t *b, int16_t *out, uint32_t count);
int64_t correlate(const int16_t *a, const int16_t *b, uint32_t count);
void fir(const fir_filter *filter, const int16_t *in, int16_t *out, uint32_t count);
void cascade(section *sections, int count, const int32_t *in, int32_t *out, int length);
void peak(const int16_t *x, uint32_t count, int16_t *value, uint32_t *position);
void rescale(const int8_t *in, int8_t *out, int count, int32_t multiplier, int shift);
uint32_t checksum(const uint8_t *data, size_t length);

static inline int16_t saturate16(int32_t x)
{
    if (x > INT16_MAX)
        return INT16_MAX;
    if (x < INT16_MIN)
        return INT16_MIN;
    return (int16_t)x;
}
