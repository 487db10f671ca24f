/* The entry points, and a run from its inputs to its outputs. */

#include <errno.h>
#include <stdio.h>
#include <string.h>

#include "run.h"

#define ENTRY "run_main_graph"

/* Weights may pass 2 GiB, which only an absolute address in writable data is sure to reach. */
extern const char kiln_weights[] __attribute__((visibility("hidden")));
static const char *volatile weights = kiln_weights;

static _Thread_local char last_error[KILN_MESSAGE_SIZE];

static const char *entry_points[3] = {ENTRY};

__attribute__((constructor)) static void set_up(void) {
    kiln_prefer_huge_pages(weights, kiln_model.weight_bytes);
    const char *name = kiln_text(kiln_model.tagged_entry);
    entry_points[1] = *name ? name : NULL;
}

const char *kiln_start_of_weights(void) { return weights; }

static OMTensor *make_output(KilnRun *run, const KilnPort *port, OMTensor **results) {
    OMTensor *result = results[0];
    if (port->kind) return kiln_unpack_container(run, port, results);
    if (port->type == ONNX_TYPE_STRING) {
        return kiln_spell_strings(run, result->data, result->shape, result->rank);
    }
    results[0] = NULL;
    return result;
}

static bool collect_outputs(KilnRun *run) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < kiln_model.result_count; i++) {
        if (!run->results[i]) return kiln_error(run, EINVAL, "the model left an output unset");
        bytes += run->results[i]->owning ? omTensorGetBufferSize(run->results[i]) : 0;
    }
    const KilnPort *ports = kiln_at(kiln_model.outputs);
    OMTensor **results = run->results;
    for (int64_t i = 0; i < kiln_model.output_count; i++) {
        if (!(run->outputs[i] = make_output(run, &ports[i], results))) return false;
        results += kiln_part_count(&ports[i]);
    }
    kiln_expect_allocations(bytes);
    return true;
}

static bool compute(KilnRun *run) {
    const char *constants = kiln_weights_for(run);
    if (!constants) return false;
    if (kiln_model.kernel_count) run->last_profile_time = kiln_nanoseconds();
    kiln_start_cancel_checks(run);
    if (kiln_main(run, constants) != 0) kiln_error(run, EINVAL, "the model failed");
    return !run->error;
}

bool kiln_execute(KilnRun *run, OMTensor *const *inputs, int64_t count, OMTensor *const *outputs) {
    bool has_buffers = outputs && count == kiln_model.input_count;
    return kiln_check_cpu(run) && (!has_buffers || kiln_bind_outputs(run, inputs, outputs)) &&
           kiln_bind_inputs(run, inputs, count) && compute(run) && collect_outputs(run);
}

void kiln_finish(KilnRun *run) {
    int error = run ? run->error : ENOMEM;
    strcpy(last_error, !error ? "" : run ? run->message : "out of memory");
    if (run) kiln_release_run(run);
    if (error) errno = error;
}

static OMTensorList *take_outputs(KilnRun *run) {
    OMTensorList *outputs = omTensorListCreate(run->outputs, kiln_model.output_count);
    if (outputs) memset(run->outputs, 0, kiln_model.output_count * sizeof *run->outputs);
    else kiln_out_of_memory(run, sizeof *outputs);
    return outputs;
}

OMTensorList *run_main_graph(OMTensorList *inputs) {
    OMTensorList given = inputs ? *inputs : (OMTensorList){0};
    KilnRun *run = kiln_acquire_run();
    bool succeeded = run && kiln_execute(run, given.tensors, given.size, NULL);
    OMTensorList *outputs = succeeded ? take_outputs(run) : NULL;
    kiln_finish(run);
    return outputs;
}

static bool check_output_count(KilnRun *run, int64_t count) {
    return count == kiln_model.output_count ||
           kiln_error(run, EINVAL, "the list has room for %" PRId64 " outputs, but there are %" PRId64,
                      count, kiln_model.output_count);
}

bool kiln_run_into(OMTensorList *inputs, OMTensorList *outputs) {
    OMTensorList from = inputs ? *inputs : (OMTensorList){0};
    OMTensorList to = outputs ? *outputs : (OMTensorList){0};
    KilnRun *run = kiln_acquire_run();
    bool succeeded = run && check_output_count(run, to.size) &&
                     kiln_execute(run, from.tensors, from.size, to.tensors);
    for (int64_t i = 0; succeeded && i < to.size; i++) {
        if (to.tensors[i]) continue;
        to.tensors[i] = run->outputs[i];
        run->outputs[i] = NULL;
    }
    kiln_finish(run);
    return succeeded;
}

const char *kiln_last_error(void) { return last_error; }

const char *const *omQueryEntryPoints(int64_t *count) {
    if (count) *count = entry_points[1] ? 2 : 1;
    return entry_points;
}

static bool is_entry(const char *name) {
    for (const char **entry = entry_points; name && *entry; entry++) {
        if (strcmp(name, *entry) == 0) return true;
    }
    return false;
}

const char *omInputSignature(const char *entry) {
    return is_entry(entry) ? kiln_text(kiln_model.input_signature) : NULL;
}

const char *omOutputSignature(const char *entry) {
    return is_entry(entry) ? kiln_text(kiln_model.output_signature) : NULL;
}

const char *omCompilationInfo(void) { return kiln_text(kiln_model.compilation_info); }
