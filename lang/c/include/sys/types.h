#pragma once
#include <stddef.h>
#include <stdint.h>
typedef int ssize_t;
typedef long off_t;
