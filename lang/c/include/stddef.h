/* The C library's headers as kc needs them: ILP32, and freestanding. */
#pragma once
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
#ifdef __cplusplus
#define NULL __null
#define __KC_BEGIN extern "C" {
#define __KC_END }
#else
typedef __WCHAR_TYPE__ wchar_t;
#define NULL ((void *)0)
#define __KC_BEGIN
#define __KC_END
#endif
#define offsetof(type, member) __builtin_offsetof(type, member)
