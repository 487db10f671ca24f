/* All that the runtime asks of an operating system. linking/recipes.py says which of the files in
 * system/ answer on each platform. */

#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

/* Threads */

int64_t kiln_usable_cpus(void);
/* Starts a thread that calls kiln_serve(number). */
bool kiln_start_thread(uintptr_t *thread, intptr_t number);
void kiln_join_thread(uintptr_t thread);
void kiln_yield(void);
/* Sleeps, unless `word` differs from `seen`, until kiln_wake_all. It may also return sooner. */
void kiln_sleep_on(atomic_uint *word, unsigned seen);
void kiln_wake_all(atomic_uint *word);

/* pool.c has these for the system to call: in a new thread, after a fork, and on unloading. */
void kiln_serve(intptr_t number);
void kiln_forget_workers(void);
void kiln_close_pool(void);

/* Memory */

/* Aligned to KILN_ALIGNMENT, of which `*bytes` is a multiple. It may raise `*bytes`. */
void *kiln_allocate_aligned(int64_t *bytes);
void kiln_free_aligned(void *data, int64_t bytes);
void kiln_prefer_huge_pages(const void *start, int64_t bytes);
/* Says that these constants may not be read again. They stay readable. */
void kiln_release_pages(const void *start, int64_t bytes);
/* Tells malloc that about this much will be allocated and freed again and again. */
void kiln_expect_allocations(int64_t bytes);

/* The rest */

int64_t kiln_nanoseconds(void);
/* Differs between processes that run at the same time. */
uint64_t kiln_process_number(void);

/* Between these two, this thread reads and writes numbers with a decimal point, whatever the
 * program has chosen. The first gives what the second takes, or NULL if there is no memory. */
void *kiln_enter_c_locale(void);
void kiln_leave_c_locale(void *previous);
