/* What the linker tells the runtime about the model; linking/description.py writes it.
 * It holds no pointers: a KilnOffset counts bytes from the start of `kiln_model`. */

#pragma once

#include <stdint.h>

typedef int64_t KilnOffset;

typedef struct {
    int64_t size;   /* -1 if it is not static */
    int64_t symbol; /* equal for sizes that must be equal; -1 if it is free */
    KilnOffset name;
} KilnDim;

enum { KILN_SEQUENCE = 1, KILN_OPTIONAL = 2, KILN_UNWRAPPED = 4 };

/* An input or output. Generated code sees a tensor as one argument or result, a sequence as
 * its elements' data and their shapes, and an optional as a flag and then a sequence. An output
 * whose rank varies is a sequence of one, which is unwrapped for the caller. */
typedef struct {
    KilnOffset name;
    int64_t kind; /* 0 for a tensor, or the flags above */
    int64_t type;
    int64_t rank; /* -1 if it, or that of the elements, varies */
    KilnOffset dims;
} KilnPort;

typedef struct {
    KilnOffset tagged_entry; /* empty without `tag` */
    int64_t count;
    struct {
        KilnOffset name; /* empty for the one entry of most libraries */
        KilnOffset model;
    } entries[];
} KilnNames;

/* Each entry has one, with its own ports and signatures. `kiln_model` is the first entry's. */
typedef struct {
    KilnOffset target;
    int64_t cpu_count;
    KilnOffset cpus; /* the offset of the name of each CPU that there is code for, least first */
    int64_t input_count, output_count;
    KilnOffset inputs, outputs;
    int64_t argument_count, result_count;
    KilnOffset result_types;
    int64_t symbol_count;
    int64_t string_count;
    KilnOffset strings; /* the offset of each constant string, negated if it holds a NUL */
    int64_t string_cells; /* a power of two */
    KilnOffset string_table; /* their numbers by hash, and -1 in the vacant cells */
    int64_t kernel_count; /* 0 without `profile` */
    int64_t weight_bytes;
    KilnOffset names;
    KilnOffset input_signature, output_signature, compilation_info;
} KilnModel;

extern const KilnModel kiln_model __attribute__((visibility("hidden")));

static inline const void *kiln_at(KilnOffset offset) {
    return (const void *)((uintptr_t)&kiln_model + offset);
}

static inline const KilnNames *kiln_names(void) { return kiln_at(kiln_model.names); }
static inline const KilnModel *kiln_entry(int64_t i) { return kiln_at(kiln_names()->entries[i].model); }
static inline const char *kiln_text(KilnOffset offset) { return kiln_at(offset); }
