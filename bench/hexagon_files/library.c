/* The library functions that clang's code may call. Their cycles count towards the caller's. */

void *memset(void *p, int c, unsigned n) {
  if (!c && !(((unsigned)p | n) & 7))
    for (unsigned i = 0; i < n / 8; i++) ((long long *)p)[i] = 0;
  else
    for (unsigned i = 0; i < n; i++) ((char *)p)[i] = c;
  return p;
}

void *memcpy(void *p, const void *q, unsigned n) {
  for (unsigned i = 0; i < n; i++) ((char *)p)[i] = ((char *)q)[i];
  return p;
}

int __hexagon_divsi3(int a, int b) {
  unsigned x = a < 0 ? -a : a, y = b < 0 ? -b : b, q = 0;
  for (int k = __builtin_clz(y) - __builtin_clz(x | 1); k >= 0; k--)
    if (x >= y << k) x -= y << k, q |= 1u << k;
  return (a ^ b) < 0 ? -q : q;
}
