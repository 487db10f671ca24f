/* The state of one run, and the functions that the parts of the runtime offer each other. */

#pragma once

#include <inttypes.h>
#include <stdatomic.h>
#include <stddef.h>

#include "memory.h"
#include "model.h"
#include "system.h"
#include "tensor.h"

#define KILN_MESSAGE_SIZE 1024
#define KILN_EXPORT __attribute__((visibility("default")))

typedef struct {
    const void *data;
    const int64_t *shape;
    int64_t own_shape[2]; /* for the parts of a sequence, which are no tensor of the caller's */
} KilnArgument;

/* The caller's buffer for an output, and the input that starts at the same place, if any does. */
typedef struct {
    const OMTensor *tensor, *partner;
    const KilnPort *port, *partner_port;
} KilnGiven;

/* Where a named dimension got its size. */
typedef struct {
    const KilnPort *port; /* NULL until it has one */
    int64_t axis, size;
} KilnBinding;

/* The strings of the inputs that are not among the model's constants. */
typedef struct {
    const char **texts;
    int64_t *table; /* open addressing; an index into `texts` plus one, or 0 */
    int64_t count, capacity;
} KilnStrings;

typedef struct {
    int64_t calls, nanoseconds, flops, bytes;
} KilnKernelTotals;

typedef struct {
    bool (*is_cancelled)(void *context);
    void *context;
    int64_t due; /* when to call it next; 0 until the run first looks at the clock */
    uint64_t trips;
} KilnCancelCheck;

struct KilnRun;

/* Another engine that the run is a part of, and what that lends it. */
typedef struct {
    /* Memory for result `i`, or NULL for the run to allocate its own. It overlaps no input, but
     * may be `past`, which a cache of unchanged sizes is extended in. */
    void *(*place_result)(struct KilnRun *, int64_t i, int64_t rank, const int64_t *shape,
                          const void *past);
    /* Calls `work` with each index below `count`. If it is NULL, the library's own pool serves. */
    void (*run_on_threads)(struct KilnRun *, void (*work)(void *, size_t), void *job, size_t count);
} KilnHost;

/* It is kept for later runs, with its memory. */
typedef struct KilnRun {
    const KilnModel *entry;
    int64_t entry_number;
    KilnArgument *arguments;
    OMTensor **results;
    OMTensor **outputs;
    KilnGiven *given; /* for each result; NULL if the caller gave no list */
    KilnHost *host;   /* or NULL */
    KilnCancelCheck cancel;
    const char *weights;
    bool reads_derived;
    struct KilnDerived *filling; /* the derived weights that this run computes, if any */
    KilnBinding *bindings;
    KilnBlock *slots;
    int64_t slot_count;
    KilnBlock scratch;
    int64_t scratch_needed; /* the most that a kernel of this run has asked for */
    int64_t last_needed;    /* the number of the last run that needed most of this memory */
    struct KilnTemporary *temporaries;
    KilnStrings strings;
    uint64_t nonces;
    KilnKernelTotals *totals;
    int64_t last_profile_time;
    atomic_int error; /* for errno; 0 while all is well */
    char message[KILN_MESSAGE_SIZE];
} KilnRun;

/* An argument of a routine; prims/routines.py lists them. */
typedef union {
    void *buffer;
    int64_t size;
} KilnWord;

typedef void KilnTask(const void *args, int64_t index, void *scratch);

/* Generated code defines this, */
int64_t kiln_main(KilnRun *run, const char *weights);

/* and calls these. Those that can fail set the run's message, and return NULL or non-zero. */
int64_t kiln_entry_number(KilnRun *run);
void *kiln_input(KilnRun *run, int64_t i);
int64_t kiln_input_size(KilnRun *run, int64_t i, int64_t axis);
void *kiln_output(KilnRun *run, int64_t i, int64_t rank, const int64_t *shape);
/* An output that starts as some rows of `past` along `axis`, and then zeros. `sizes` has the rows
 * of `past`, how many are kept, and the output's shape. In memory shared with `past`, all stay. */
void *kiln_cache(KilnRun *run, int64_t i, const void *past, int64_t axis, int64_t may_have_room,
                 int64_t rank, const int64_t *sizes);
/* How many rows its memory has for each sequence. */
int64_t kiln_cache_capacity(KilnRun *run, int64_t i, int64_t axis);
/* Grows a slot of memory, and keeps what this run has put there. */
void *kiln_reserve(KilnRun *run, int64_t slot, int64_t bytes);
/* The entry's derived weights. If the run must derive them, it then says that they are ready. */
void *kiln_derived(KilnRun *run, int64_t bytes);
int64_t kiln_must_derive(KilnRun *run);
void kiln_keep_derived(KilnRun *run);
/* Each {} in `message` takes the next value. */
void kiln_fail(KilnRun *run, const char *message, int64_t count, const int64_t *values);
/* Calls `task` with each index below `count`, and with scratch memory of the calling thread.
 * That lasts from one of the thread's tasks to the next, and its first word starts as 0. */
int64_t kiln_parallel(KilnRun *run, KilnTask *task, const void *args, int64_t count,
                      int64_t scratch_bytes);
/* Starts each trip of the model's loops, which may have no parallel kernel to be cancelled at. */
int64_t kiln_next_trip(KilnRun *run);
/* Where the `count` least keys of each row are, least first. Ties keep their order. */
int64_t kiln_sort(KilnRun *run, const int64_t *keys, int64_t *order, int64_t rows, int64_t length,
                  int64_t count);
uint64_t kiln_nonce(KilnRun *run, int64_t reproducible);
/* Adds the time since the previous point to this one. */
void kiln_profile(KilnRun *run, int64_t point, int64_t flops, int64_t bytes);

/* run.c */
KilnRun *kiln_acquire_run(void); /* for the first entry */
void kiln_choose_entry(KilnRun *run, int64_t number);
void kiln_release_run(KilnRun *run);
KilnRun *kiln_take_idle_run(void);
void kiln_destroy_idle_runs(void);
/* Memory that lasts until the run is released. */
void *kiln_temporary(KilnRun *run, int64_t bytes);
/* Records the run's first error, and returns false. */
__attribute__((format(printf, 3, 4))) bool kiln_error(KilnRun *run, int code, const char *, ...);
bool kiln_out_of_memory(KilnRun *run, int64_t bytes);

/* entry.c: the first fills `run->outputs`. The second passes the run's error on to the caller's
 * thread and releases the run, which is NULL if there was no memory for one. */
bool kiln_execute(KilnRun *run, OMTensor *const *inputs, int64_t count, OMTensor *const *outputs);
void kiln_finish(KilnRun *run);
const char *kiln_start_of_weights(void);

/* weights/: what generated code reads them from; NULL, with the run's error set, if there are none. */
const char *kiln_find_weights(KilnRun *run);

/* derived.c: at the end of a run; when weights are closed; when the library is released. */
void kiln_leave_derived(KilnRun *run);
void kiln_forget_derived(const char *weights);
void kiln_destroy_derived(void);

/* cancel.c: the second gives non-zero, with the run's error set, if the run must end. */
void kiln_start_cancel_checks(KilnRun *run);
int64_t kiln_check_cancelled(KilnRun *run);

/* cpu.c: generated code reads the index, into `kiln_model.cpus`, to pick a kernel's version. */
extern int64_t kiln_cpu_index;
bool kiln_check_cpu(KilnRun *run);

/* inputs.c: `element` is the index within a sequence, or -1. */
bool kiln_bind_inputs(KilnRun *run, OMTensor *const *inputs, int64_t count);
bool kiln_check_tensor(KilnRun *run, const KilnPort *port, int64_t element, const OMTensor *tensor);
/* Writes the elements in row-major order, strings as their numbers. */
bool kiln_copy_elements(KilnRun *run, const KilnPort *port, const OMTensor *tensor, char *to);

/* outputs.c: `outputs` has a buffer or NULL for each. A shared input is read where it lies. */
bool kiln_bind_outputs(KilnRun *run, OMTensor *const *inputs, OMTensor *const *outputs);
bool kiln_is_shared(const KilnRun *run, const OMTensor *input);

typedef struct {
    uintptr_t start, end;
} KilnExtent;

KilnExtent kiln_extent_of(const OMTensor *tensor);
static inline bool kiln_overlap(KilnExtent a, KilnExtent b) { return a.start < b.end && b.start < a.end; }

/* sequences.c */
bool kiln_pack_container(KilnRun *run, const KilnPort *port, const OMTensor *container,
                         KilnArgument *arguments);
OMTensor *kiln_unpack_container(KilnRun *run, const KilnPort *port, OMTensor *const *results);

/* strings.c: replaces pointers by numbers, in place; and makes a tensor from numbers. */
bool kiln_intern_strings(KilnRun *run, const KilnPort *port, void *elements, int64_t count);
OMTensor *kiln_spell_strings(KilnRun *run, const int64_t *ids, const int64_t *shape, int64_t rank);

/* How many arguments or results of the generated code stand for the port. */
static inline int64_t kiln_part_count(const KilnPort *port) {
    return port->kind & KILN_OPTIONAL ? 3 : port->kind & KILN_SEQUENCE ? 2 : 1;
}
