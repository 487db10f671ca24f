/* The thread pool. Workers spin briefly between jobs, and then sleep. One caller uses it at a
 * time, and any other works alone. A fork at any moment is safe. */

#include <stdlib.h>

#include "run.h"

#if defined(__wasm__)
#define MAX_THREADS 1
#else
#define MAX_THREADS 256
#endif
#define OWN_LINE _Alignas(128) /* CPUs fetch cache lines in pairs */

/* A waiting thread keeps its CPU at first, then offers it to others, and then (a worker) sleeps. */
#define SPIN_NANOSECONDS 20000
#define YIELD_NANOSECONDS 1000000

/* The gate counts the workers that have entered. A job ends when it is shut and they have left,
 * so the caller never waits for a worker that is asleep or has no CPU. */
enum { GATE_OPEN = 1, GATE_WORKER = 2 };

typedef struct {
    OWN_LINE _Atomic int64_t next;
    int64_t end;
} Share;

typedef struct {
    KilnTask *task;
    const void *args;
    char *scratch;
    int64_t scratch_stride, threads;
    Share *shares; /* of the tasks, for each thread */
} Job;

static struct {
    OWN_LINE atomic_uint generation; /* changes with each job; workers sleep on it */
    atomic_int gate;
    atomic_int sleepers;
    atomic_int worker_count; /* worker i is thread i + 1, and leaves once it is past the count */
    Job job;
    OWN_LINE atomic_bool busy;
    _Atomic int64_t wanted_threads; /* 0 until it is first needed */
    uintptr_t workers[MAX_THREADS];
    Share shares[MAX_THREADS];
} pool;

/* Passes a moment, and returns the time since the first call with this `start`. */
static int64_t wait_a_moment(int64_t *start) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("isb");
#endif
    int64_t now = kiln_nanoseconds();
    if (!*start) *start = now;
    if (now - *start > SPIN_NANOSECONDS) kiln_yield();
    return now - *start;
}

static char *cleared(char *scratch, int64_t bytes) {
    if (bytes) *(int64_t *)scratch = 0;
    return scratch;
}

/* Does the thread's own share, and then what is left of the others. */
static void work(Job job, int64_t thread) {
    if (thread >= job.threads) return;
    char *scratch = cleared(job.scratch + thread * job.scratch_stride, job.scratch_stride);
    for (int64_t i = 0; i < job.threads; i++) {
        Share *share = &job.shares[(thread + i) % job.threads];
        while (atomic_load_explicit(&share->next, memory_order_relaxed) < share->end) {
            int64_t index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed);
            if (index < share->end) job.task(job.args, index, scratch);
        }
    }
}

static void await_generation_after(unsigned seen) {
    for (int64_t start = 0; pool.generation == seen;) {
        if (wait_a_moment(&start) < YIELD_NANOSECONDS) continue;
        pool.sleepers++;
        kiln_sleep_on(&pool.generation, seen);
        pool.sleepers--;
    }
}

static void announce(void) {
    pool.generation++;
    if (pool.sleepers) kiln_wake_all(&pool.generation);
}

void kiln_serve(intptr_t thread) {
    for (;;) {
        unsigned seen = pool.generation;
        if (thread > pool.worker_count) return;
        int gate = pool.gate;
        while (gate & GATE_OPEN &&
               !atomic_compare_exchange_weak(&pool.gate, &gate, gate + GATE_WORKER)) {}
        if (gate & GATE_OPEN) {
            work(pool.job, thread);
            pool.gate -= GATE_WORKER;
        }
        await_generation_after(seen);
    }
}

static bool start_worker(void) {
    intptr_t thread = ++pool.worker_count;
    bool started = kiln_start_thread(&pool.workers[thread - 1], thread);
    if (!started) pool.worker_count--;
    return started;
}

static void stop_workers_beyond(int count) {
    int running = pool.worker_count;
    if (running <= count) return;
    pool.worker_count = count;
    announce();
    for (int i = count; i < running; i++) kiln_join_thread(pool.workers[i]);
}

static bool claim_pool(void) { return !atomic_exchange(&pool.busy, true); }
static void release_pool(void) { atomic_store_explicit(&pool.busy, false, memory_order_release); }

static void want_threads(int64_t n) {
    const char *setting = getenv("ONNXKILN_THREADS");
    if (n < 1 && setting) n = strtol(setting, NULL, 10);
    if (n < 1) n = kiln_usable_cpus();
    pool.wanted_threads = n < 1 ? 1 : n > MAX_THREADS ? MAX_THREADS : n;
}

void kiln_set_threads(int64_t n) {
    want_threads(n);
    if (!claim_pool()) return;
    stop_workers_beyond(pool.wanted_threads - 1);
    release_pool();
}

/* Starts or stops workers as the setting asks, and says how many threads share `count` tasks. */
static int64_t gather_threads(int64_t wanted, int64_t count) {
    stop_workers_beyond(wanted - 1);
    int64_t threads = count < wanted ? count : wanted;
    while (pool.worker_count + 1 < threads) {
        if (!start_worker()) return pool.worker_count + 1;
    }
    return threads;
}

static void share_out(Job job, int64_t count) {
    for (int64_t thread = 0, start = 0; thread < job.threads; thread++) {
        atomic_store_explicit(&job.shares[thread].next, start, memory_order_relaxed);
        start += count / job.threads + (thread < count % job.threads);
        job.shares[thread].end = start;
    }
}

static void run_on_pool(Job job, int64_t count) {
    job.shares = pool.shares;
    share_out(pool.job = job, count);
    atomic_store_explicit(&pool.gate, GATE_OPEN, memory_order_release);
    announce();
    work(job, 0);
    pool.gate -= GATE_OPEN;
    for (int64_t start = 0; pool.gate;) wait_a_moment(&start);
}

/* A host does not say how many threads it has. If they are fewer than the shares, the first
 * calls take all of the tasks, and the later ones return at once. */
typedef struct {
    Job job;
    atomic_bool is_taken;
} HostedJob;

static void work_for_host(void *argument, size_t thread) {
    HostedJob *hosted = argument;
    if (hosted->is_taken) return;
    work(hosted->job, thread);
    hosted->is_taken = true;
}

__attribute__((noinline)) static void run_on_host(KilnRun *run, Job job, int64_t count) {
    Share shares[job.threads];
    job.shares = shares;
    share_out(job, count);
    run->host->run_on_threads(run, work_for_host, &(HostedJob){job, false}, job.threads);
}

int64_t kiln_parallel(KilnRun *run, KilnTask *task, const void *args, int64_t count,
                      int64_t scratch_bytes) {
    if (count <= 0) return 0;
    if (kiln_check_cancelled(run)) return 1;
    if (scratch_bytes < 0 || scratch_bytes > KILN_MAX_BYTES / MAX_THREADS) {
        return !kiln_out_of_memory(run, scratch_bytes);
    }
    if (!pool.wanted_threads) want_threads(0);
    int64_t wanted = pool.wanted_threads;
    bool is_hosted = run->host && run->host->run_on_threads;
    bool claimed = !is_hosted && count > 1 && wanted > 1 && claim_pool();
    int64_t threads = claimed ? gather_threads(wanted, count) : 1;
    if (is_hosted) threads = count < wanted ? count : wanted;
    int64_t stride = kiln_round_up(scratch_bytes, 2 * KILN_ALIGNMENT), bytes = threads * stride;
    if (bytes > run->scratch_needed) run->scratch_needed = bytes;
    bool has_scratch = kiln_grow(&run->scratch, bytes);
    Job job = {task, args, run->scratch.data, stride, threads, NULL};
    if (!has_scratch) {
        kiln_out_of_memory(run, bytes);
    } else if (threads == 1) {
        char *scratch = cleared(job.scratch, stride);
        for (int64_t index = 0; index < count; index++) task(args, index, scratch);
    } else if (is_hosted) {
        run_on_host(run, job, count);
    } else {
        run_on_pool(job, count);
    }
    if (claimed) release_pool();
    return run->error;
}

/* A child has none of its parent's workers, and starts its own when it needs them. */
void kiln_forget_workers(void) {
    pool.worker_count = pool.sleepers = pool.gate = 0;
    pool.busy = false;
}

void kiln_close_pool(void) {
    /* The pool is busy only if the process exits during a run. It stays claimed for good. */
    if (claim_pool()) stop_workers_beyond(0);
}
