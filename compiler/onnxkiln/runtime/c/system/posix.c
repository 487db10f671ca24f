/* What glibc, musl and macOS share. */

#include <locale.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>
#if defined(__APPLE__)
#include <xlocale.h>
#endif

#include "../memory.h"
#include "../system.h"
#include "../tensor.h"

#define STACK_BYTES (1 << 20)
/* From this size on, a block takes whole huge pages: one fault and one TLB entry for 2 MiB. */
#define MAPPED_SIZE (KILN_HUGE_PAGE / 4)

static void *serve(void *number) {
    kiln_serve((intptr_t)number);
    return NULL;
}

bool kiln_start_thread(uintptr_t *thread, intptr_t number) {
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t started;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    sigfillset(&all); /* signals belong to the program's own threads */
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&started, &attributes, serve, (void *)number);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (!error) *thread = (uintptr_t)started;
    return !error;
}

void kiln_join_thread(uintptr_t thread) { pthread_join((pthread_t)thread, NULL); }
void kiln_yield(void) { sched_yield(); }

__attribute__((destructor)) static void shut_down(void) { kiln_close_pool(); }

void *kiln_allocate_aligned(int64_t *bytes) {
    if (*bytes < MAPPED_SIZE) return aligned_alloc(KILN_ALIGNMENT, *bytes);
    *bytes = kiln_round_up(*bytes, KILN_HUGE_PAGE);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS;
    char *mapping = mmap(NULL, *bytes + KILN_HUGE_PAGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    if (mapping == MAP_FAILED) return NULL;
    int64_t skipped = -(uintptr_t)mapping & (KILN_HUGE_PAGE - 1);
    if (skipped) munmap(mapping, skipped);
    munmap(mapping + skipped + *bytes, KILN_HUGE_PAGE - skipped);
    kiln_prefer_huge_pages(mapping + skipped, *bytes);
    return mapping + skipped;
}

void kiln_free_aligned(void *data, int64_t bytes) {
    if (bytes < MAPPED_SIZE) free(data);
    else munmap(data, bytes);
}

int64_t kiln_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

uint64_t kiln_process_number(void) { return getpid(); }

void *kiln_enter_c_locale(void) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    return plain ? uselocale(plain) : NULL;
}

void kiln_leave_c_locale(void *previous) { freelocale(uselocale(previous)); }
