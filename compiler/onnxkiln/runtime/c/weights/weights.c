/* For a library whose weights are a file of their own, which linking/weights_file.py writes. */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../run.h"
#include "files.h"
#include "onnxkiln_weights.h"

#define EXTENSION ".safetensors"
#define HEADER_START "{\"__metadata__\":{\"onnxkiln.fits\":\""
#define BEFORE_CHECKSUM "\",\"onnxkiln.header\":\""
#define LENGTH_OF(text) ((int64_t)sizeof(text) - 1)
enum { LENGTH_BYTES = 8, FITS_DIGITS = 32, CHECKSUM_DIGITS = 8, LONGEST_PATH = 4096 };

/* What the library has in the place of its weights. */
typedef struct {
    int64_t bytes;
    char fits[FITS_DIGITS];
} Wanted;

struct KilnWeights {
    const char *content, *data;
    int64_t mapped_bytes; /* 0 if the content is the caller's */
};

static char path_beside[LONGEST_PATH];
static _Atomic(KilnWeights *) beside; /* never unmapped: at exit, a thread may still be running */
static _Atomic(const KilnWeights *) chosen;
static _Thread_local const KilnWeights *chosen_by_thread;

static uint32_t crc32(const char *bytes, int64_t count) {
    uint32_t crc = ~0u;
    for (int64_t i = 0; i < count; i++) {
        crc ^= (unsigned char)bytes[i];
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (0xEDB88320 & -(crc & 1));
    }
    return ~crc;
}

/* What is wrong with a file, as the end of a sentence; or NULL. */
static const char *fault_of(const char *content, int64_t bytes) {
    const Wanted *wanted = (const void *)kiln_start_of_weights();
    int64_t fits = LENGTH_BYTES + LENGTH_OF(HEADER_START), header = 0;
    int64_t checksum = fits + FITS_DIGITS + LENGTH_OF(BEFORE_CHECKSUM), rest = checksum + CHECKSUM_DIGITS;
    int64_t compared = (bytes < fits ? bytes : fits) - LENGTH_BYTES;
    if (compared > 0 && memcmp(content + LENGTH_BYTES, HEADER_START, compared) != 0) {
        return "is not a file of weights as onnxkiln writes it: make one with `emit=weights`";
    }
    if (bytes < rest) return "is cut short";
    if (memcmp(content + fits, wanted->fits, FITS_DIGITS) != 0) return "was made for another library";
    memcpy(&header, content, LENGTH_BYTES);
    if (header < rest || header > INT32_MAX) return "is damaged";
    int64_t data = LENGTH_BYTES + header;
    if (bytes < data + wanted->bytes) return "is cut short";
    char digits[CHECKSUM_DIGITS + 1];
    snprintf(digits, sizeof digits, "%08x", (unsigned)crc32(content + rest, data - rest));
    bool is_whole = bytes == data + wanted->bytes && !memcmp(digits, content + checksum, CHECKSUM_DIGITS);
    if (!is_whole || data % KILN_ALIGNMENT) return "is damaged, or was rewritten by another tool";
    return (uintptr_t)content % KILN_ALIGNMENT ? "does not start at a multiple of 64 in memory" : NULL;
}

static KilnWeights *wrap(KilnRun *run, const char *name, const char *content, int64_t bytes) {
    const char *fault = fault_of(content, content ? bytes : 0);
    if (fault) return kiln_error(run, EINVAL, "%s %s", name, fault), NULL;
    KilnWeights *weights = malloc(sizeof *weights);
    if (!weights) return kiln_out_of_memory(run, sizeof *weights), NULL;
    const Wanted *wanted = (const void *)kiln_start_of_weights();
    *weights = (KilnWeights){content, content + bytes - wanted->bytes, 0};
    kiln_prefer_huge_pages(content, bytes);
    return weights;
}

static KilnWeights *open_file(KilnRun *run, const char *path) {
    if (!path && !*(path = path_beside)) {
        return kiln_error(run, ENOENT, "this library has separate weights, and was given none"), NULL;
    }
    const char *content;
    int64_t bytes;
    int error = kiln_map_file(path, &content, &bytes);
    if (error) return kiln_error(run, error, "cannot read the weights %s: %s", path, strerror(error)), NULL;
    KilnWeights *weights = wrap(run, path, content, bytes);
    if (weights) weights->mapped_bytes = bytes;
    else kiln_unmap_file(content, bytes);
    return weights;
}

KilnWeights *kiln_open_weights(const char *path) {
    KilnRun *run = kiln_acquire_run();
    KilnWeights *weights = run ? open_file(run, path) : NULL;
    kiln_finish(run);
    return weights;
}

KilnWeights *kiln_wrap_weights(const void *content, int64_t bytes) {
    KilnRun *run = kiln_acquire_run();
    KilnWeights *weights = run ? wrap(run, "the file of weights", content, bytes) : NULL;
    kiln_finish(run);
    return weights;
}

static void release(KilnWeights *weights) {
    kiln_unmap_file(weights->content, weights->mapped_bytes);
    free(weights);
}

void kiln_close_weights(KilnWeights *weights) {
    if (!weights) return;
    const KilnWeights *expected = weights;
    atomic_compare_exchange_strong(&chosen, &expected, NULL);
    if (chosen_by_thread == weights) chosen_by_thread = NULL;
    kiln_forget_derived(weights->data);
    release(weights);
}

void kiln_set_default_weights(const KilnWeights *weights) { chosen = weights; }
void kiln_set_thread_weights(const KilnWeights *weights) { chosen_by_thread = weights; }

const char *kiln_find_weights(KilnRun *run) {
    const KilnWeights *weights = chosen_by_thread;
    if (weights || (weights = chosen) || (weights = beside)) return weights->data;
    KilnWeights *opened = open_file(run, NULL), *first = NULL;
    if (!opened) return NULL;
    if (atomic_compare_exchange_strong(&beside, &first, opened)) return opened->data;
    release(opened);
    return first->data;
}

/* Now, as the library's path may be relative to a folder that the program leaves. */
__attribute__((constructor)) static void find_file_beside(void) {
    char *own = kiln_own_path();
    if (!own) return;
    char *dot = strrchr(own, '.');
    if (dot && !strpbrk(dot - 1, "/\\")) *dot = 0;
    if (strlen(own) + sizeof EXTENSION <= LONGEST_PATH) sprintf(path_beside, "%s%s", own, EXTENSION);
    free(own);
}
