/* The Python loader's private entries. Each foreign call costs Python more than a small model costs
 * to run, so one does what the tensor-list interface does in a dozen. */

#include <stdlib.h>
#include <string.h>

#include "run.h"

#define INLINE_BYTES 16384

/* For each output, `words` has the address of an OMTensor that is now the caller's, or else 0;
 * then an offset into `data`; then, for a numeric tensor, room for its sizes. */
typedef struct {
    char data[INLINE_BYTES]; /* the numeric outputs that fit */
    int64_t words[];
} Reply;

static bool is_numeric(const KilnPort *port) {
    return !port->kind && port->type != ONNX_TYPE_STRING;
}

/* The data of `tensor` is its strings, end to end, and becomes pointers to them. */
static bool point_at_strings(KilnRun *run, OMTensor *tensor) {
    int64_t count = omTensorGetNumElems(tensor);
    const char *next = tensor->data, **texts = kiln_temporary(run, (count + 1) * sizeof *texts);
    for (int64_t i = 0; texts && i < count; i++) {
        texts[i] = next;
        next += strlen(next) + 1;
    }
    return (tensor->data = texts) != NULL;
}

/* Reads a rank, sizes and, if `is_strided`, strides in bytes. Gives what follows them. */
static int64_t *read_tensor(OMTensor *tensor, void *data, const KilnPort *port, int64_t *request,
                            bool is_strided) {
    int64_t rank = *request++;
    int64_t *strides = is_strided ? request + rank : NULL;
    *tensor = (OMTensor){data, data, 0, request, strides, rank, port->type, 0};
    if (strides) omTensorSetStridesWithPyArrayStrides(tensor, strides);
    return request + (is_strided ? 2 : 1) * rank;
}

/* For a numeric tensor, `request` has the address of its data, its rank and its sizes. For any
 * other input it has the address of an OMTensor. Strings may instead have 0, and then the address
 * of their joined text, their rank and their sizes.
 *
 * With `has_buffers`, numeric tensors have strides too, and for each output there follows such a
 * tensor, or 0. Those come after the inputs in the result. */
static OMTensor **read_request(KilnRun *run, int64_t *request, bool has_buffers) {
    const KilnPort *ports = kiln_at(run->entry->inputs), *output_ports = kiln_at(run->entry->outputs);
    int64_t count = run->entry->input_count, all = count + has_buffers * run->entry->output_count;
    OMTensor **tensors = kiln_temporary(run, 8 * all + all * sizeof(OMTensor));
    if (!tensors) return NULL;
    OMTensor *own = (OMTensor *)((int64_t *)tensors + all);
    for (int64_t i = 0; i < all; i++) {
        const KilnPort *port = i < count ? &ports[i] : &output_ports[i - count];
        void *address = tensors[i] = (void *)(intptr_t)*request++;
        bool is_joined = i < count && !address && !is_numeric(port);
        if (is_joined) address = (void *)(intptr_t)*request++;
        else if (i < count ? !is_numeric(port) : !address) continue;
        request = read_tensor(tensors[i] = &own[i], address, port, request, has_buffers && !is_joined);
        if (is_joined && !point_at_strings(run, tensors[i])) return NULL;
    }
    return tensors;
}

static void write_reply(KilnRun *run, Reply *reply) {
    const KilnPort *ports = kiln_at(run->entry->outputs);
    int64_t *words = reply->words, offset = 0;
    for (int64_t i = 0; i < run->entry->output_count; i++) {
        OMTensor *output = run->outputs[i];
        int64_t bytes = omTensorGetBufferSize(output);
        int64_t rank = is_numeric(&ports[i]) ? ports[i].rank : 0;
        if (!output->owning) {
            words[0] = 0; /* it is in the caller's buffer */
        } else if (is_numeric(&ports[i]) && output->rank == rank && bytes <= INLINE_BYTES - offset) {
            words[0] = 0;
            words[1] = offset;
            memcpy(words + 2, output->shape, rank * sizeof *words);
            memcpy(reply->data + offset, output->data, bytes);
            offset += kiln_round_up(bytes, sizeof *words);
        } else {
            words[0] = (intptr_t)output;
            run->outputs[i] = NULL;
        }
        words += 2 + rank;
    }
}

static int run_request(int entry, int64_t *request, Reply *reply, bool has_buffers) {
    KilnRun *run = kiln_acquire_run();
    if (run) kiln_choose_entry(run, entry);
    int64_t count = kiln_entry(entry)->input_count;
    OMTensor **tensors = run ? read_request(run, request, has_buffers) : NULL;
    bool succeeded =
        tensors && kiln_execute(run, tensors, count, has_buffers ? tensors + count : NULL);
    if (succeeded) write_reply(run, reply);
    kiln_finish(run);
    return !succeeded;
}

/* These return 0, or else leave the reason to kiln_last_error. */
KILN_EXPORT int kiln_run_packed(int64_t *request, Reply *reply) {
    return run_request(0, request, reply, false);
}

KILN_EXPORT int kiln_run_packed_into(int64_t *request, Reply *reply) {
    return run_request(0, request, reply, true);
}

KILN_EXPORT int kiln_run_packed_entry(int entry, int has_buffers, int64_t *request, Reply *reply) {
    return run_request(entry, request, reply, has_buffers);
}

/* What frees an output's data, even once the library is gone. A process may hold several C
 * libraries, each with a heap of its own. */
KILN_EXPORT void *kiln_deallocator(void) {
#if defined(_WIN32)
    extern void *__imp_free; /* `free` itself is a jump within this library */
    return __imp_free;
#else
    return free;
#endif
}

/* For systems that never unload a library. It can still be run afterwards. */
KILN_EXPORT void kiln_release_all(void) {
    kiln_set_threads(1);
    kiln_destroy_idle_runs();
    kiln_destroy_derived();
}
