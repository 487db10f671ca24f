/* Weights that an entry computes from the stored ones in its first run, as they are much larger.
 *
 * The list only grows, so a run finds its block without a lock. One run at a time fills a block. */

#include <stdlib.h>

#include "run.h"

typedef struct KilnDerived {
    struct KilnDerived *next;
    _Atomic(const char *) source; /* the stored weights; NULL while the block is not ready */
    int64_t entry_number;
    KilnBlock block;
} KilnDerived;

static _Atomic(KilnDerived *) list;
static _Atomic int64_t readers;
/* One more than the number of the process that is filling a block. A fork inherits no filler. */
static _Atomic uint64_t filler;

static KilnDerived *find(const KilnRun *run) {
    KilnDerived *each = list;
    while (each && (each->source != run->weights || each->entry_number != run->entry_number)) {
        each = each->next;
    }
    return each;
}

static void become_filler(void) {
    uint64_t own = kiln_process_number() + 1, seen;
    while ((seen = filler) == own || !atomic_compare_exchange_weak(&filler, &seen, own)) kiln_yield();
}

static KilnDerived *vacant(void) {
    KilnDerived *each = list;
    while (each && each->source) each = each->next;
    if (!each && (each = calloc(1, sizeof *each))) {
        each->next = list;
        list = each;
    }
    return each;
}

void *kiln_derived(KilnRun *run, int64_t bytes) {
    readers += !run->reads_derived;
    run->reads_derived = true;
    KilnDerived *found = find(run);
    if (!found) {
        become_filler();
        found = find(run);
        if (!found) run->filling = vacant();
        if (!run->filling) filler = 0;
    }
    if (found) return found->block.data;
    if (run->filling && kiln_grow(&run->filling->block, bytes)) return run->filling->block.data;
    kiln_out_of_memory(run, bytes);
    return NULL;
}

int64_t kiln_must_derive(KilnRun *run) { return run->filling != NULL; }

static void stop_filling(KilnRun *run) {
    run->filling = NULL;
    filler = 0;
}

void kiln_keep_derived(KilnRun *run) {
    if (!run->filling) return;
    run->filling->entry_number = run->entry_number;
    run->filling->source = run->weights;
    stop_filling(run);
    if (run->weights == kiln_start_of_weights()) kiln_release_pages(run->weights, kiln_model.weight_bytes);
}

void kiln_leave_derived(KilnRun *run) {
    if (run->filling) {
        kiln_free_block(&run->filling->block);
        stop_filling(run);
    }
    if (run->reads_derived) readers--;
    run->reads_derived = false;
}

void kiln_forget_derived(const char *weights) {
    for (KilnDerived *each = list; each; each = each->next) {
        if (each->source != weights) continue;
        kiln_free_block(&each->block);
        each->source = NULL;
    }
}

/* At exit, a thread may still be running. */
__attribute__((destructor)) void kiln_destroy_derived(void) {
    KilnDerived *each = atomic_exchange(&list, NULL);
    if (readers) return;
    for (KilnDerived *next; each; each = next) {
        next = each->next;
        kiln_free_block(&each->block);
        free(each);
    }
}
