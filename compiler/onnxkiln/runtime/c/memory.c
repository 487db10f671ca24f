#include "memory.h"

#include <string.h>

#include "system.h"
#include "tensor.h"

static KilnBlock allocate(int64_t bytes) {
    int64_t capacity = kiln_round_up(bytes ?: 1, KILN_ALIGNMENT);
    char *data = kiln_allocate_aligned(&capacity);
    return (KilnBlock){data, capacity, 0};
}

void kiln_free_block(KilnBlock *block) {
    kiln_free_aligned(block->data, block->capacity);
    *block = (KilnBlock){0};
}

bool kiln_grow(KilnBlock *block, int64_t bytes) {
    if (bytes < 0 || bytes > KILN_MAX_BYTES) return false;
    if (block->data && bytes <= block->capacity) return true;
    /* A size that creeps up, within a run or from one to the next, must not allocate each time. */
    int64_t generous = block->capacity + block->capacity / 2;
    int64_t used = block->used;
    if (used == 0) kiln_free_block(block);
    KilnBlock grown = bytes < generous ? allocate(generous) : (KilnBlock){0};
    if (!grown.data) grown = allocate(bytes);
    if (!grown.data) return false;
    if (used) memcpy(grown.data, block->data, used);
    kiln_free_block(block);
    *block = (KilnBlock){grown.data, grown.capacity, used};
    return true;
}
