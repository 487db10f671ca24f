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
    const char *name = kiln_text(kiln_names()->tagged_entry);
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
    for (int64_t i = 0; i < run->entry->result_count; i++) {
        if (!run->results[i]) return kiln_error(run, EINVAL, "the model left an output unset");
        bytes += run->results[i]->owning ? omTensorGetBufferSize(run->results[i]) : 0;
    }
    const KilnPort *ports = kiln_at(run->entry->outputs);
    OMTensor **results = run->results;
    for (int64_t i = 0; i < run->entry->output_count; i++) {
        if (!(run->outputs[i] = make_output(run, &ports[i], results))) return false;
        results += kiln_part_count(&ports[i]);
    }
    kiln_expect_allocations(bytes);
    return true;
}

static bool compute(KilnRun *run) {
    if (!(run->weights = kiln_find_weights(run))) return false;
    if (kiln_model.kernel_count) run->last_profile_time = kiln_nanoseconds();
    kiln_start_cancel_checks(run);
    if (kiln_main(run, run->weights) != 0) kiln_error(run, EINVAL, "the model failed");
    kiln_leave_derived(run);
    return !run->error;
}

bool kiln_execute(KilnRun *run, OMTensor *const *inputs, int64_t count, OMTensor *const *outputs) {
    bool has_buffers = outputs && count == run->entry->input_count;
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
    OMTensorList *outputs = omTensorListCreate(run->outputs, run->entry->output_count);
    if (outputs) memset(run->outputs, 0, run->entry->output_count * sizeof *run->outputs);
    else kiln_out_of_memory(run, sizeof *outputs);
    return outputs;
}

/* -1 if there is none. The entry points' own names stand for a library's only entry. */
static int64_t find_entry(const char *name) {
    const KilnNames *names = kiln_names();
    for (int64_t i = 0; name && *name && i < names->count; i++) {
        if (strcmp(name, kiln_text(names->entries[i].name)) == 0) return i;
    }
    for (const char **point = entry_points; name && names->count == 1 && *point; point++) {
        if (strcmp(name, *point) == 0) return 0;
    }
    return -1;
}

static bool choose_entry(KilnRun *run, const char *name) {
    int64_t number = find_entry(name);
    if (number >= 0) return kiln_choose_entry(run, number), true;
    if (name == entry_points[0]) {
        return kiln_error(run, EINVAL, "this library has several entries: call kiln_run_entry");
    }
    return kiln_error(run, EINVAL, "this library has no entry '%s'", name ?: "");
}

/* The public functions do not call each other: among tagged objects, one's name may be another's. */
static OMTensorList *run_entry(const char *entry, OMTensorList *inputs) {
    OMTensorList given = inputs ? *inputs : (OMTensorList){0};
    KilnRun *run = kiln_acquire_run();
    bool succeeded = run && choose_entry(run, entry) && kiln_execute(run, given.tensors, given.size, NULL);
    OMTensorList *outputs = succeeded ? take_outputs(run) : NULL;
    kiln_finish(run);
    return outputs;
}

static bool check_output_count(KilnRun *run, int64_t count) {
    return count == run->entry->output_count ||
           kiln_error(run, EINVAL, "the list has room for %" PRId64 " outputs, but there are %" PRId64,
                      count, run->entry->output_count);
}

static bool run_entry_into(const char *entry, OMTensorList *inputs, OMTensorList *outputs) {
    OMTensorList from = inputs ? *inputs : (OMTensorList){0};
    OMTensorList to = outputs ? *outputs : (OMTensorList){0};
    KilnRun *run = kiln_acquire_run();
    bool succeeded = run && choose_entry(run, entry) && check_output_count(run, to.size) &&
                     kiln_execute(run, from.tensors, from.size, to.tensors);
    for (int64_t i = 0; succeeded && i < to.size; i++) {
        if (to.tensors[i]) continue;
        to.tensors[i] = run->outputs[i];
        run->outputs[i] = NULL;
    }
    kiln_finish(run);
    return succeeded;
}

OMTensorList *run_main_graph(OMTensorList *inputs) { return run_entry(entry_points[0], inputs); }
OMTensorList *kiln_run_entry(const char *entry, OMTensorList *inputs) { return run_entry(entry, inputs); }

bool kiln_run_into(OMTensorList *inputs, OMTensorList *outputs) {
    return run_entry_into(entry_points[0], inputs, outputs);
}

bool kiln_run_entry_into(const char *entry, OMTensorList *inputs, OMTensorList *outputs) {
    return run_entry_into(entry, inputs, outputs);
}

const char *kiln_last_error(void) { return last_error; }

const char *const *omQueryEntryPoints(int64_t *count) {
    if (count) *count = entry_points[1] ? 2 : 1;
    return entry_points;
}

const char *omInputSignature(const char *entry) {
    int64_t number = find_entry(entry);
    return number < 0 ? NULL : kiln_text(kiln_entry(number)->input_signature);
}

const char *omOutputSignature(const char *entry) {
    int64_t number = find_entry(entry);
    return number < 0 ? NULL : kiln_text(kiln_entry(number)->output_signature);
}

const char *omCompilationInfo(void) { return kiln_text(kiln_model.compilation_info); }
