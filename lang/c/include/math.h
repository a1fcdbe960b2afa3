#pragma once
#include <stddef.h>
typedef float float_t;
typedef double double_t;
#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")
#define HUGE_VALF __builtin_inff()
#define HUGE_VAL __builtin_inf()
#define M_E 2.718281828459045
#define M_LOG2E 1.4426950408889634
#define M_LOG10E 0.43429448190325176
#define M_LN2 0.6931471805599453
#define M_LN10 2.302585092994046
#define M_PI 3.141592653589793
#define M_PI_2 1.5707963267948966
#define M_PI_4 0.7853981633974483
#define M_1_PI 0.3183098861837907
#define M_2_PI 0.6366197723675814
#define M_SQRT2 1.4142135623730951
#define M_SQRT1_2 0.7071067811865476
#ifndef __cplusplus
#define isnan(x) __builtin_isnan(x)
#define isinf(x) __builtin_isinf(x)
#endif

__KC_BEGIN
#define __KC_ONE(name) double name(double); float name##f(float);
#define __KC_TWO(name) double name(double, double); float name##f(float, float);
__KC_ONE(sqrt) __KC_ONE(exp) __KC_ONE(log) __KC_ONE(fabs) __KC_TWO(fmin) __KC_TWO(fmax)
__KC_ONE(floor) __KC_ONE(ceil) __KC_ONE(trunc) __KC_ONE(round)
/* These are declared so that a call is refused by its name. */
__KC_ONE(sin) __KC_ONE(cos) __KC_ONE(tan) __KC_ONE(asin) __KC_ONE(acos) __KC_ONE(atan) __KC_ONE(tanh)
__KC_ONE(log2) __KC_ONE(log10) __KC_ONE(exp2) __KC_ONE(rint) __KC_TWO(pow) __KC_TWO(atan2) __KC_TWO(fmod)
__KC_END
