/* A module imports nothing, so it has one thread, no clock and no environment. */

#include <stdlib.h>

#include "../run.h"

int64_t kiln_usable_cpus(void) { return 1; }

bool kiln_start_thread(uintptr_t *thread, intptr_t number) {
    (void)thread, (void)number;
    return false;
}

void kiln_join_thread(uintptr_t thread) { (void)thread; }
void kiln_yield(void) {}
void kiln_sleep_on(atomic_uint *word, unsigned seen) { (void)word, (void)seen; }
void kiln_wake_all(atomic_uint *word) { (void)word; }

void *kiln_allocate_aligned(int64_t *bytes) { return aligned_alloc(KILN_ALIGNMENT, *bytes); }

void kiln_free_aligned(void *data, int64_t bytes) {
    (void)bytes;
    free(data);
}

void kiln_prefer_huge_pages(const void *start, int64_t bytes) { (void)start, (void)bytes; }
void kiln_release_pages(const void *start, int64_t bytes) { (void)start, (void)bytes; }
void kiln_expect_allocations(int64_t bytes) { (void)bytes; }

int64_t kiln_nanoseconds(void) { return 0; }

/* Private, for model.mjs: without it, every instance would draw the same random numbers. */
static uint64_t seed;
KILN_EXPORT void kiln_seed(uint64_t value) { seed = value; }
uint64_t kiln_process_number(void) { return seed; }

/* The C library's would import WASI. */
char *getenv(const char *name) {
    (void)name;
    return NULL;
}

void *kiln_enter_c_locale(void) { return &seed; /* there is no other locale */ }
void kiln_leave_c_locale(void *previous) { (void)previous; }
