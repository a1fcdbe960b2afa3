#pragma once
#include <stddef.h>
#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647
__KC_BEGIN
int abs(int);
long labs(long);
long long llabs(long long);
void *malloc(size_t);
void *calloc(size_t, size_t);
void *realloc(void *, size_t);
void free(void *);
void (exit)(int); /* the brackets let a macro from -D stand in for it */
void (abort)(void);
int rand(void);
__KC_END
#ifdef __cplusplus
/* Without these, `abs` would quietly convert its argument to `int`. */
long abs(long);
long long abs(long long);
float abs(float);
#endif
