#pragma once
#include <stddef.h>
#define EOF (-1)
__KC_BEGIN
typedef struct __kc_file FILE;
extern FILE *stdin, *stdout, *stderr;
/* The brackets let a macro from -D stand in for each. */
int (printf)(const char *, ...);
int (fprintf)(FILE *, const char *, ...);
int (puts)(const char *);
__KC_END
