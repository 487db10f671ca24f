#include "memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tensor.h"

#define HUGE_PAGE ((int64_t)2 << 20)
/* From this size on, a block takes whole huge pages: one fault and one TLB entry for 2 MiB. */
#define MAPPED_SIZE (HUGE_PAGE / 4)
#define LARGEST_HEAP_BLOCK (31 << 20) /* glibc always maps larger ones */

void kiln_prefer_huge_pages(const void *start, int64_t bytes) {
    int64_t first = kiln_round_up((uintptr_t)start, HUGE_PAGE);
    int64_t end = ((uintptr_t)start + bytes) / HUGE_PAGE * HUGE_PAGE;
    if (first < end) madvise((void *)first, end - first, MADV_HUGEPAGE);
}

/* glibc gives freed memory back to the system, so each run's outputs would fault in anew, unless
 * it has once seen a block larger than all of them freed. */
void kiln_expect_allocations(int64_t bytes) {
    static _Atomic int64_t expected = 128 << 10;
    if (bytes <= expected) return;
    expected = 2 * bytes;
    void *volatile block = malloc(2 * bytes < LARGEST_HEAP_BLOCK ? 2 * bytes : LARGEST_HEAP_BLOCK);
    free(block);
}

static char *map_huge_pages(int64_t bytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *mapping = mmap(NULL, bytes + HUGE_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    int64_t skipped = -(uintptr_t)mapping & (HUGE_PAGE - 1);
    if (skipped) munmap(mapping, skipped);
    munmap(mapping + skipped + bytes, HUGE_PAGE - skipped);
    kiln_prefer_huge_pages(mapping + skipped, bytes);
    return mapping + skipped;
}

static KilnBlock allocate(int64_t bytes) {
    int64_t capacity = kiln_round_up(bytes ?: 1, KILN_ALIGNMENT);
    if (capacity < MAPPED_SIZE) {
        return (KilnBlock){aligned_alloc(KILN_ALIGNMENT, capacity), capacity, 0};
    }
    capacity = kiln_round_up(capacity, HUGE_PAGE);
    return (KilnBlock){map_huge_pages(capacity), capacity, 0};
}

void kiln_free_block(KilnBlock *block) {
    if (block->capacity < MAPPED_SIZE) free(block->data);
    else munmap(block->data, block->capacity);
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
