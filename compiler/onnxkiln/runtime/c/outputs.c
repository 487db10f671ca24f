/* The memory of outputs: new, or given by the caller. A cache's may be its input's too. */

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "run.h"

#define SHARED_COPY_BYTES (256 << 10) /* a smaller copy is not worth waking a thread */

__attribute__((format(printf, 3, 4))) static bool refuse(KilnRun *run, const KilnPort *port,
                                                         const char *format, ...) {
    char problem[KILN_MESSAGE_SIZE];
    va_list values;
    va_start(values, format);
    vsnprintf(problem, sizeof problem, format, values);
    va_end(values);
    return kiln_error(run, EINVAL, "the buffer for output '%s' %s", kiln_text(port->name), problem);
}

static bool refuse_overlap(KilnRun *run, const KilnGiven *given) {
    return refuse(run, given->port, "overlaps input '%s', and is no cache that extends it",
                  kiln_text(given->partner_port->name));
}

/* How many rows along `axis` the memory has room for; -1 unless it is dense but for that. */
static int64_t capacity_of(const OMTensor *tensor, int64_t axis) {
    int64_t span = 1, capacity = tensor->shape[axis];
    bool is_open = false;
    if (!tensor->strides || omTensorGetNumElems(tensor) == 0) return capacity;
    for (int64_t i = tensor->rank - 1; i >= 0; i--) {
        if (tensor->shape[i] != 1 && is_open) {
            int64_t row = span / capacity;
            if (tensor->strides[i] < span || tensor->strides[i] % row) return -1;
            span = tensor->strides[i];
            capacity = span / row;
            is_open = false;
        }
        if (tensor->shape[i] != 1 && tensor->strides[i] != span) return -1;
        span *= tensor->shape[i];
        is_open |= i == axis;
    }
    return capacity;
}

static bool is_dense(const OMTensor *tensor) {
    return tensor->rank == 0 || capacity_of(tensor, 0) >= 0;
}

static bool is_cache_like(const OMTensor *tensor) {
    for (int64_t axis = 1; axis < tensor->rank; axis++) {
        if (capacity_of(tensor, axis) >= 0) return true;
    }
    return is_dense(tensor);
}

KilnExtent kiln_extent_of(const OMTensor *tensor) {
    uintptr_t start = (uintptr_t)tensor->data;
    int64_t bytes = omTensorGetBufferSize(tensor), size = kiln_element_size(tensor->type);
    if (bytes <= 0) return (KilnExtent){0};
    if (!tensor->strides) return (KilnExtent){start, start + bytes};
    KilnExtent extent = {start, start + size};
    for (int64_t axis = 0; axis < tensor->rank; axis++) {
        int64_t reach = (tensor->shape[axis] - 1) * tensor->strides[axis] * size;
        *(reach < 0 ? &extent.start : &extent.end) += reach;
    }
    return extent;
}

static bool check_buffer(KilnRun *run, const KilnPort *port, const OMTensor *tensor) {
    if (port->kind || port->type == ONNX_TYPE_STRING) {
        return refuse(run, port, "cannot be used: only a tensor of numbers, of one rank, takes one");
    }
    if (tensor->type != port->type) {
        return refuse(run, port, "is %s, but the output is %s", kiln_type_name(tensor->type),
                      kiln_type_name(port->type));
    }
    return omTensorGetNumElems(tensor) == 0 || tensor->data || refuse(run, port, "has no data");
}

/* Only an input that starts where the buffer does may turn out to be its cache. */
static bool find_partner(KilnRun *run, KilnGiven *given, KilnExtent extent, OMTensor *const *inputs,
                         const KilnExtent *input_extents) {
    const KilnPort *ports = kiln_at(run->entry->inputs);
    for (int64_t i = 0; i < run->entry->input_count; i++) {
        if (!kiln_overlap(extent, input_extents[i])) continue;
        bool may_share = !given->partner && inputs[i]->data == given->tensor->data;
        given->partner = inputs[i];
        given->partner_port = &ports[i];
        if (!may_share || !is_cache_like(inputs[i])) return refuse_overlap(run, given);
    }
    return true;
}

bool kiln_bind_outputs(KilnRun *run, OMTensor *const *inputs, OMTensor *const *outputs) {
    const KilnPort *ports = kiln_at(run->entry->outputs);
    int64_t input_count = run->entry->input_count, count = run->entry->output_count;
    KilnExtent *extents = kiln_temporary(run, (count + input_count) * sizeof *extents);
    KilnGiven *given = kiln_temporary(run, run->entry->result_count * sizeof *given);
    if (!extents || !given) return false;
    run->given = memset(given, 0, run->entry->result_count * sizeof *given);
    for (int64_t i = 0; i < input_count; i++) {
        extents[count + i] = inputs[i] ? kiln_extent_of(inputs[i]) : (KilnExtent){0};
    }
    for (int64_t i = 0; i < count; given += kiln_part_count(&ports[i++])) {
        extents[i] = outputs[i] ? kiln_extent_of(outputs[i]) : (KilnExtent){0};
        if (!outputs[i]) continue;
        *given = (KilnGiven){.tensor = outputs[i], .port = &ports[i]};
        if (!check_buffer(run, &ports[i], outputs[i])) return false;
        for (int64_t other = 0; other < i; other++) {
            if (!kiln_overlap(extents[i], extents[other])) continue;
            return refuse(run, &ports[i], "overlaps that for '%s'", kiln_text(ports[other].name));
        }
        if (!find_partner(run, given, extents[i], inputs, extents + count)) return false;
    }
    return true;
}

bool kiln_is_shared(const KilnRun *run, const OMTensor *input) {
    for (int64_t i = 0; run->given && i < run->entry->result_count; i++) {
        if (run->given[i].partner == input) return true;
    }
    return false;
}

static void spell_sizes(char *text, size_t room, int64_t rank, const int64_t *shape) {
    *text = 0;
    for (size_t axis = 0, length = 0; axis < (size_t)rank && length < room; axis++) {
        length += snprintf(text + length, room - length, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    }
}

static bool check_sizes(KilnRun *run, const KilnGiven *given, int64_t rank, const int64_t *shape) {
    const OMTensor *tensor = given->tensor;
    if (tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0) return true;
    char have[KILN_MESSAGE_SIZE / 4], want[KILN_MESSAGE_SIZE / 4];
    spell_sizes(have, sizeof have, tensor->rank, tensor->shape);
    spell_sizes(want, sizeof want, rank, shape);
    return refuse(run, given->port, "has sizes [%s], but the output has [%s]", have, want);
}

static KilnGiven *given_for(KilnRun *run, int64_t i) {
    return run->given && run->given[i].tensor ? &run->given[i] : NULL;
}

/* Makes result `i`, in the caller's buffer or the host's memory if there is any. */
static void *place_result(KilnRun *run, int64_t i, int64_t rank, const int64_t *shape,
                          const void *past) {
    static int64_t nothing;
    for (int64_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) {
            kiln_error(run, EINVAL, "an output would have the size %" PRId64, shape[axis]);
            return NULL;
        }
    }
    const KilnGiven *given = given_for(run, i);
    if (given && !check_sizes(run, given, rank, shape)) return NULL;
    OM_DATA_TYPE type = ((const int64_t *)kiln_at(run->entry->result_types))[i];
    omTensorDestroy(run->results[i]);
    void *data = given       ? given->tensor->data ?: &nothing
                 : run->host ? run->host->place_result(run, i, rank, shape, past)
                             : NULL;
    run->results[i] = run->error ? NULL
                      : data     ? omTensorCreate(data, shape, rank, type)
                                 : kiln_new_tensor(shape, rank, type, 0);
    if (run->results[i]) return run->results[i]->data;
    kiln_out_of_memory(run, kiln_byte_count(shape, rank, kiln_element_size(type)));
    return NULL;
}

void *kiln_output(KilnRun *run, int64_t i, int64_t rank, const int64_t *shape) {
    const KilnGiven *given = given_for(run, i);
    if (given && given->partner && !refuse_overlap(run, given)) return NULL;
    if (given && !is_dense(given->tensor) && !refuse(run, given->port, "is not dense")) return NULL;
    return place_result(run, i, rank, shape, NULL);
}

/* Each of the sequences in a cache is `kept` bytes of the past, and then zeros up to `length`. It
   is written in so many `pieces`. */
typedef struct {
    char *to;
    const char *from;
    int64_t to_stride, from_stride, kept, length, pieces;
} CacheCopy;

static void copy_piece(const void *argument, int64_t index, void *scratch) {
    const CacheCopy *copy = argument;
    int64_t sequence = index / copy->pieces, start = index % copy->pieces * SHARED_COPY_BYTES;
    int64_t stop = copy->length - start > SHARED_COPY_BYTES ? start + SHARED_COPY_BYTES
                                                            : copy->length;
    int64_t zeros = copy->kept < start ? start : copy->kept < stop ? copy->kept : stop;
    char *to = copy->to + sequence * copy->to_stride;
    (void)scratch;
    memcpy(to + start, copy->from + sequence * copy->from_stride + start, zeros - start);
    memset(to + zeros, 0, stop - zeros);
}

/* Whether every element of the input already lies where the output has it. */
static bool lies_in_place(const OMTensor *input, const OMTensor *output, int64_t axis) {
    bool has_sequences = kiln_byte_count(output->shape, axis, 1) > 1;
    if (input->rank != output->rank || capacity_of(input, axis) < 0) return false;
    for (int64_t i = 0; i < input->rank; i++) {
        if (i != axis && input->shape[i] != output->shape[i]) return false;
    }
    return !has_sequences || capacity_of(input, axis) == capacity_of(output, axis);
}

static bool check_cache(KilnRun *run, const KilnGiven *given, const void *past, int64_t axis,
                        bool may_have_room) {
    if (may_have_room ? capacity_of(given->tensor, axis) < 0 : !is_dense(given->tensor)) {
        return refuse(run, given->port, "is not dense%s",
                      may_have_room ? ", nor the first rows of a dense cache" : "");
    }
    if (!given->partner) return true;
    if (given->partner->data != past) return refuse_overlap(run, given);
    if (lies_in_place(given->partner, given->tensor, axis)) return true;
    return refuse(run, given->port, "starts where input '%s' does, but has other strides",
                  kiln_text(given->partner_port->name));
}

void *kiln_cache(KilnRun *run, int64_t i, const void *past, int64_t axis, int64_t may_have_room,
                 int64_t rank, const int64_t *sizes) {
    const int64_t past_length = sizes[0], kept = sizes[1], *shape = sizes + 2;
    const KilnGiven *given = given_for(run, i);
    char *data = place_result(run, i, rank, shape, past_length == shape[axis] ? past : NULL);
    if (!data || (given && !check_cache(run, given, past, axis, may_have_room))) return NULL;
    if ((given && given->partner) || data == past) return data;
    int64_t size = kiln_element_size(run->results[i]->type);
    int64_t row = kiln_byte_count(shape + axis + 1, rank - axis - 1, size);
    int64_t count = kiln_byte_count(shape, axis, 1), capacity = kiln_cache_capacity(run, i, axis);
    int64_t length = shape[axis] * row;
    int64_t pieces = kiln_round_up(length, SHARED_COPY_BYTES) / SHARED_COPY_BYTES;
    CacheCopy copy = {data, past, capacity * row, past_length * row, kept * row, length, pieces};
    if (count * length >= SHARED_COPY_BYTES) {
        return kiln_parallel(run, copy_piece, &copy, count * pieces, 0) ? NULL : data;
    }
    for (int64_t index = 0; index < count * pieces; index++) copy_piece(&copy, index, NULL);
    return data;
}

int64_t kiln_cache_capacity(KilnRun *run, int64_t i, int64_t axis) {
    const KilnGiven *given = given_for(run, i);
    return capacity_of(given ? given->tensor : run->results[i], axis);
}
