/* What glibc.c does, in POSIX alone: for musl and macOS. Neither unloads this library (macOS keeps
 * one that has thread-local variables), so its fork handler stays valid. */

#include <pthread.h>

#include "../system.h"

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;

void kiln_sleep_on(atomic_uint *word, unsigned seen) {
    pthread_mutex_lock(&mutex);
    if (*word == seen) pthread_cond_wait(&changed, &mutex);
    pthread_mutex_unlock(&mutex);
}

void kiln_wake_all(atomic_uint *word) {
    (void)word;
    pthread_mutex_lock(&mutex);
    pthread_cond_broadcast(&changed);
    pthread_mutex_unlock(&mutex);
}

/* Threads that the child does not have may have held the one, or waited on the other. */
static void start_afresh(void) {
    mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    changed = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    kiln_forget_workers();
}

__attribute__((constructor)) static void watch_forks(void) {
    pthread_atfork(NULL, NULL, start_afresh);
}

void kiln_expect_allocations(int64_t bytes) { (void)bytes; }
