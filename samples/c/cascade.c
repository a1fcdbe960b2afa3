/* Q30 biquads in series. The first reads `in`, and the others work in place. */
#include "dsp.h"

void cascade(section *sections, int count, const int32_t *in, int32_t *out, int length)
{
    for (section *s = sections; s < sections + count; s++) {
        section now = *s;
        for (int i = 0; i < length; i++) {
            int64_t sum = (int64_t)now.b[0] * in[i] + (int64_t)now.b[1] * now.x1 + (int64_t)now.b[2] * now.x2;
            sum += (int64_t)now.a[0] * now.y1 + (int64_t)now.a[1] * now.y2;
            now.x2 = now.x1, now.x1 = in[i];
            now.y2 = now.y1, now.y1 = out[i] = (int32_t)(sum >> 30);
        }
        s->x1 = now.x1, s->x2 = now.x2, s->y1 = now.y1, s->y2 = now.y2;
        in = out;
    }
}
