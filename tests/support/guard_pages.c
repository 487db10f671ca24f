/* Linked into a library with --wrap, so that every buffer ends where an unreadable page begins.
 * It serves one run at a time. */

#include <stdint.h>
#include <string.h>
#include <sys/mman.h>

#include "run.h"

enum { PAGE = 4096, MOST = 4096 };

typedef struct {
    char *start, *data;
    int64_t capacity, bytes;
} Guarded;

static Guarded slots[MOST], outputs[MOST];
static void *real_outputs[MOST];
static int64_t slot_count, output_count;

/* Keeps what it held, as kiln_reserve does. */
static void *resize(Guarded *block, int64_t bytes) {
    Guarded old = *block;
    if (!old.start || bytes > old.capacity) {
        block->capacity = kiln_round_up(2 * bytes, PAGE);
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        block->start = mmap(NULL, block->capacity + PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
        mprotect(block->start + block->capacity, PAGE, PROT_NONE);
    }
    block->bytes = bytes;
    block->data = block->start + block->capacity - bytes;
    if (old.start) memmove(block->data, old.data, old.bytes < bytes ? old.bytes : bytes);
    if (old.start && old.start != block->start) munmap(old.start, old.capacity + PAGE);
    return block->data;
}

static void release(Guarded *blocks, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (blocks[i].start) munmap(blocks[i].start, blocks[i].capacity + PAGE);
        blocks[i] = (Guarded){0};
    }
}

void *__wrap_kiln_reserve(KilnRun *run, int64_t slot, int64_t bytes) {
    if (bytes < 0 || bytes > (int64_t)1 << 34) return kiln_out_of_memory(run, bytes), NULL;
    if (slot >= slot_count) slot_count = slot + 1;
    if (bytes == 0 && slots[slot].start) return slots[slot].data; /* asks where it lies now */
    return resize(&slots[slot], bytes);
}

void *__real_kiln_output(KilnRun *, int64_t, int64_t, const int64_t *);
void *__wrap_kiln_output(KilnRun *run, int64_t i, int64_t rank, const int64_t *shape) {
    if (!(real_outputs[i] = __real_kiln_output(run, i, rank, shape))) return NULL;
    if (i >= output_count) output_count = i + 1;
    return resize(&outputs[i], omTensorGetBufferSize(run->results[i]));
}

typedef struct {
    KilnTask *task;
    const void *args;
    int64_t scratch_bytes;
} Launch;

static void run_task(const void *argument, int64_t index, void *unguarded) {
    static _Thread_local Guarded scratch;
    const Launch *launch = argument;
    scratch.bytes = 0;
    int64_t *memory = resize(&scratch, launch->scratch_bytes);
    if (launch->scratch_bytes) *memory = 0;
    launch->task(launch->args, index, memory);
}

int64_t __real_kiln_parallel(KilnRun *, KilnTask *, const void *, int64_t, int64_t);
int64_t __wrap_kiln_parallel(KilnRun *run, KilnTask *task, const void *args, int64_t count,
                             int64_t scratch_bytes) {
    return __real_kiln_parallel(run, run_task, &(Launch){task, args, scratch_bytes}, count, 0);
}

/* guard_pages.py puts a page that starts with this mark after each weight. */
static void protect_weights(const char *weights) {
    static const char mark[] = "a guard page follows a weight";
    static bool done;
    for (int64_t at = 0; !done && at < kiln_model.weight_bytes; at += PAGE) {
        if (memcmp(weights + at, mark, sizeof mark) != 0) continue;
        if (mprotect((void *)(weights + at), PAGE, PROT_NONE) != 0) __builtin_trap();
    }
    done = true;
}

int64_t __real_kiln_main(KilnRun *, const char *);
int64_t __wrap_kiln_main(KilnRun *run, const char *weights) {
    protect_weights(weights);
    int64_t status = __real_kiln_main(run, weights);
    for (int64_t i = 0; status == 0 && i < output_count; i++) {
        memcpy(real_outputs[i], outputs[i].data, outputs[i].bytes);
    }
    release(slots, slot_count);
    release(outputs, output_count);
    return status;
}
