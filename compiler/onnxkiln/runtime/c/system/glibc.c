/* For glibc, the one C library here that really unloads a library. */

#include <limits.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "../system.h"

#define LARGEST_HEAP_BLOCK (31 << 20) /* glibc always maps larger ones */

void kiln_sleep_on(atomic_uint *word, unsigned seen) {
    syscall(SYS_futex, word, FUTEX_WAIT_PRIVATE, seen, NULL, NULL, 0);
}

void kiln_wake_all(atomic_uint *word) {
    syscall(SYS_futex, word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

/* pthread_atfork cannot be undone, so a fork after dlclose would jump into unmapped code. These
 * two, which it is built on, register and remove handlers under a handle of our choice. */
int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void), void *);
void __cxa_finalize(void *handle);
static char handle;

__attribute__((constructor)) static void watch_forks(void) {
    __register_atfork(NULL, NULL, kiln_forget_workers, &handle);
}

__attribute__((destructor)) static void ignore_forks(void) { __cxa_finalize(&handle); }

/* glibc gives freed memory back to the system, so each run's outputs would fault in anew, unless
 * it has once seen a block larger than all of them freed. It learns that from any program's
 * blocks. `mallopt` would go further, but it overrides the program's own settings. */
void kiln_expect_allocations(int64_t bytes) {
    static _Atomic int64_t expected = 128 << 10;
    if (bytes <= expected) return;
    expected = 2 * bytes;
    void *volatile block = malloc(2 * bytes < LARGEST_HEAP_BLOCK ? 2 * bytes : LARGEST_HEAP_BLOCK);
    free(block);
}
