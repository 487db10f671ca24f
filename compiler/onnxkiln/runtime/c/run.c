/* The life of a run's state: its memory and its error. */

#include "run.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_IDLE_RUNS 256
/* An arena larger than this is freed once so many runs in a row have needed under a quarter of it. */
#define ALWAYS_KEPT_BYTES (16 << 20)
#define PATIENCE_RUNS 4
#define RUNS_BETWEEN_SWEEPS 16

struct KilnTemporary {
    struct KilnTemporary *next;
    _Alignas(16) char data[];
};

/* Taken and returned by atomic exchange: a lock could be held across a fork. */
static _Atomic(KilnRun *) idle_runs[MAX_IDLE_RUNS];

static void free_arena(KilnRun *run) {
    for (int64_t slot = 0; slot < run->slot_count; slot++) kiln_free_block(&run->slots[slot]);
    kiln_free_block(&run->scratch);
}

static void destroy(KilnRun *run) {
    free_arena(run);
    free(run->slots);
    free(run->arguments);
    free(run->results);
    free(run->outputs);
    free(run->bindings);
    free(run->totals);
    free(run);
}

static KilnRun *create(void) {
    KilnRun *run = calloc(1, sizeof *run);
    if (!run) return NULL;
    /* It serves any entry. */
    int64_t arguments = 0, results = 0, symbols = 0;
    for (int64_t i = 0; i < kiln_names()->count; i++) {
        const KilnModel *entry = kiln_entry(i);
        if (entry->argument_count > arguments) arguments = entry->argument_count;
        if (entry->result_count > results) results = entry->result_count;
        if (entry->symbol_count > symbols) symbols = entry->symbol_count;
    }
    run->entry = &kiln_model;
    run->arguments = calloc(arguments + 1, sizeof *run->arguments);
    run->results = calloc(results + 1, sizeof *run->results);
    run->outputs = calloc(results + 1, sizeof *run->outputs);
    run->bindings = calloc(symbols + 1, sizeof *run->bindings);
    run->totals = calloc(kiln_model.kernel_count + 1, sizeof *run->totals);
    if (run->arguments && run->results && run->outputs && run->bindings && run->totals) return run;
    destroy(run);
    return NULL;
}

KilnRun *kiln_take_idle_run(void) {
    for (int i = 0; i < MAX_IDLE_RUNS; i++) {
        KilnRun *run = idle_runs[i] ? atomic_exchange(&idle_runs[i], NULL) : NULL;
        if (run) return run;
    }
    return NULL;
}

KilnRun *kiln_acquire_run(void) { return kiln_take_idle_run() ?: create(); }

void kiln_choose_entry(KilnRun *run, int64_t number) {
    run->entry = kiln_entry(number);
    run->entry_number = number;
}

int64_t kiln_entry_number(KilnRun *run) { return run->entry_number; }

static void destroy_tensors(OMTensor **tensors, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        omTensorDestroy(tensors[i]);
        tensors[i] = NULL;
    }
}

static bool keep_idle(KilnRun *run) {
    for (int i = 0; i < MAX_IDLE_RUNS; i++) {
        KilnRun *vacant = NULL;
        if (atomic_compare_exchange_strong(&idle_runs[i], &vacant, run)) return true;
    }
    return false;
}

static int64_t arena_bytes(const KilnRun *run) {
    int64_t bytes = run->scratch.capacity;
    for (int64_t slot = 0; slot < run->slot_count; slot++) bytes += run->slots[slot].capacity;
    return bytes;
}

/* Runs that overlapped leave arenas which later runs, one at a time, never reach. */
static void sweep_idle_arenas(int64_t number) {
    for (int i = MAX_IDLE_RUNS - 1; i >= 0; i--) {
        KilnRun *run = idle_runs[i] ? atomic_exchange(&idle_runs[i], NULL) : NULL, *vacant = NULL;
        if (!run) continue;
        bool is_stale = number - run->last_needed >= MAX_IDLE_RUNS;
        if (is_stale && arena_bytes(run) > ALWAYS_KEPT_BYTES) free_arena(run);
        if (!atomic_compare_exchange_strong(&idle_runs[i], &vacant, run) && !keep_idle(run)) destroy(run);
    }
}

static void reset_arena(KilnRun *run) {
    static _Atomic int64_t runs;
    int64_t number = ++runs, needed = run->scratch_needed, held = arena_bytes(run);
    run->scratch_needed = 0;
    for (int64_t slot = 0; slot < run->slot_count; slot++) {
        needed += run->slots[slot].used;
        run->slots[slot].used = 0;
    }
    if (held <= ALWAYS_KEPT_BYTES || needed >= held / 4) run->last_needed = number;
    else if (number - run->last_needed >= PATIENCE_RUNS) free_arena(run);
    if (number % RUNS_BETWEEN_SWEEPS == 0) sweep_idle_arenas(number);
}

void kiln_release_run(KilnRun *run) {
    destroy_tensors(run->results, run->entry->result_count);
    destroy_tensors(run->outputs, run->entry->output_count);
    while (run->temporaries) {
        struct KilnTemporary *next = run->temporaries->next;
        free(run->temporaries);
        run->temporaries = next;
    }
    reset_arena(run);
    for (int64_t i = 0; i < run->entry->symbol_count; i++) run->bindings[i].port = NULL;
    kiln_choose_entry(run, 0);
    run->strings = (KilnStrings){0};
    run->given = NULL;
    run->host = NULL;
    run->nonces = 0;
    /* After a failed allocation, the memory is better given back than kept. */
    bool keep = run->error != ENOMEM;
    atomic_store_explicit(&run->error, 0, memory_order_relaxed);
    if (!keep || !keep_idle(run)) destroy(run);
}

__attribute__((destructor)) void kiln_destroy_idle_runs(void) {
    for (KilnRun *run; (run = kiln_take_idle_run());) destroy(run);
}

void *kiln_temporary(KilnRun *run, int64_t bytes) {
    bool sane = 0 <= bytes && bytes <= KILN_MAX_BYTES;
    struct KilnTemporary *temporary = sane ? malloc(sizeof *temporary + bytes) : NULL;
    if (!temporary) {
        kiln_out_of_memory(run, bytes);
        return NULL;
    }
    temporary->next = run->temporaries;
    run->temporaries = temporary;
    return temporary->data;
}

static bool add_slots(KilnRun *run, int64_t count) {
    KilnBlock *slots = realloc(run->slots, count * sizeof *slots);
    if (!slots) return false;
    memset(slots + run->slot_count, 0, (count - run->slot_count) * sizeof *slots);
    run->slots = slots;
    run->slot_count = count;
    return true;
}

void *kiln_reserve(KilnRun *run, int64_t slot, int64_t bytes) {
    bool exists = slot < run->slot_count || add_slots(run, 2 * slot + 1);
    if (!exists || !kiln_grow(&run->slots[slot], bytes)) {
        kiln_out_of_memory(run, bytes);
        return NULL;
    }
    KilnBlock *block = &run->slots[slot];
    if (bytes > block->used) block->used = bytes;
    return block->data;
}

bool kiln_error(KilnRun *run, int code, const char *format, ...) {
    int none = 0;
    if (atomic_compare_exchange_strong(&run->error, &none, code)) {
        va_list values;
        va_start(values, format);
        vsnprintf(run->message, sizeof run->message, format, values);
        va_end(values);
    }
    return false;
}

bool kiln_out_of_memory(KilnRun *run, int64_t bytes) {
    if (bytes < 0 || bytes == INT64_MAX) {
        return kiln_error(run, ENOMEM, "out of memory: the size of a tensor overflows 64 bits");
    }
    return kiln_error(run, ENOMEM, "out of memory: cannot allocate %" PRId64 " bytes", bytes);
}

void kiln_fail(KilnRun *run, const char *message, int64_t count, const int64_t *values) {
    char text[KILN_MESSAGE_SIZE + 24]; /* with room for one number past the end */
    int length = 0;
    for (int64_t next = 0; *message && length < KILN_MESSAGE_SIZE;) {
        if (message[0] == '{' && message[1] == '}' && next < count) {
            length += sprintf(text + length, "%" PRId64, values[next++]);
            message += 2;
        } else {
            text[length++] = *message++;
        }
    }
    kiln_error(run, EINVAL, "%.*s", length, text);
}
