/* Aligned blocks of memory that can grow. */

#pragma once

#include <stdbool.h>
#include <stdint.h>

/* More than any machine can give at once, and small enough that a sum of two fits a size_t. */
#define KILN_MAX_BYTES (SIZE_MAX > UINT32_MAX ? (int64_t)1 << 56 : (int64_t)INT32_MAX - 4096)
#define KILN_HUGE_PAGE ((int64_t)2 << 20)

typedef struct {
    char *data;
    int64_t capacity;
    int64_t used; /* the bytes that must be kept when it grows */
} KilnBlock;

/* Makes `block` hold at least `bytes`. On failure it holds what it must keep. */
bool kiln_grow(KilnBlock *block, int64_t bytes);
void kiln_free_block(KilnBlock *block);
