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

/* For a numeric tensor, `request` has the address of its dense data, its rank and its sizes. For
 * any other input it has the address of an OMTensor. Strings may instead have 0, and then the
 * address of their joined text, their rank and their sizes. */
static OMTensor **read_request(KilnRun *run, int64_t *request) {
    const KilnPort *ports = kiln_at(kiln_model.inputs);
    int64_t count = kiln_model.input_count;
    OMTensor **inputs = kiln_temporary(run, count * (sizeof(OMTensor *) + sizeof(OMTensor)));
    for (int64_t i = 0; inputs && i < count; i++) {
        void *address = (void *)*request++;
        inputs[i] = address;
        bool is_joined = !address && !is_numeric(&ports[i]);
        if (is_joined) address = (void *)(intptr_t)*request++;
        else if (!is_numeric(&ports[i])) continue;
        int64_t rank = *request++;
        inputs[i] = (OMTensor *)(inputs + count) + i;
        *inputs[i] = (OMTensor){address, address, 0, request, NULL, rank, ports[i].type, 0};
        request += rank;
        if (is_joined && !point_at_strings(run, inputs[i])) return NULL;
    }
    return inputs;
}

static void write_reply(KilnRun *run, Reply *reply) {
    const KilnPort *ports = kiln_at(kiln_model.outputs);
    int64_t *words = reply->words, offset = 0;
    for (int64_t i = 0; i < kiln_model.output_count; i++) {
        OMTensor *output = run->outputs[i];
        int64_t bytes = omTensorGetBufferSize(output);
        int64_t rank = is_numeric(&ports[i]) ? ports[i].rank : 0;
        if (is_numeric(&ports[i]) && output->rank == rank && bytes <= INLINE_BYTES - offset) {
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

/* Returns 0, or else leaves the reason to kiln_last_error. */
KILN_EXPORT int kiln_run_packed(int64_t *request, Reply *reply) {
    KilnRun *run = kiln_acquire_run();
    OMTensor **inputs = run ? read_request(run, request) : NULL;
    bool succeeded = inputs && kiln_execute(run, inputs, kiln_model.input_count);
    if (succeeded) write_reply(run, reply);
    kiln_finish(run);
    return !succeeded;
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
}
