/* Aligned blocks of memory that can grow. */

#pragma once

#include <stdbool.h>
#include <stdint.h>

/* More than any machine has, and small enough that sums of a few cannot overflow. */
#define KILN_MAX_BYTES ((int64_t)1 << 56)

typedef struct {
    char *data;
    int64_t capacity;
    int64_t used; /* the bytes that must be kept when it grows */
} KilnBlock;

/* Makes `block` hold at least `bytes`. On failure it holds what it must keep. */
bool kiln_grow(KilnBlock *block, int64_t bytes);
void kiln_free_block(KilnBlock *block);

void kiln_prefer_huge_pages(const void *start, int64_t bytes);
/* Tells malloc that about this much will be allocated and freed again and again. */
void kiln_expect_allocations(int64_t bytes);
