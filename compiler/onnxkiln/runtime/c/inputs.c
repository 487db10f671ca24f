/* Checks the caller's inputs, and turns them into the dense arguments of generated code. */

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "run.h"

void *kiln_input(KilnRun *run, int64_t i) { return (void *)run->arguments[i].data; }

int64_t kiln_input_size(KilnRun *run, int64_t i, int64_t axis) {
    return run->arguments[i].shape[axis];
}

__attribute__((format(printf, 4, 5))) static bool refuse(KilnRun *run, const KilnPort *port,
                                                         int64_t element, const char *format, ...) {
    char problem[KILN_MESSAGE_SIZE], within[48] = "";
    va_list values;
    va_start(values, format);
    vsnprintf(problem, sizeof problem, format, values);
    va_end(values);
    if (element >= 0) sprintf(within, "element %" PRId64 " of ", element);
    return kiln_error(run, EINVAL, "%sinput '%s' %s", within, kiln_text(port->name), problem);
}

/* The port's sizes as the `shape` option takes them, with no name for `free_axis`. */
static void spell_shape(char *text, size_t room, const KilnPort *port, int64_t free_axis) {
    const KilnDim *dims = kiln_at(port->dims);
    for (size_t axis = 0, length = 0; axis < (size_t)port->rank && length < room; axis++) {
        int64_t size = dims[axis].size;
        const char *comma = axis ? "," : "", *name = size < 0 ? kiln_text(dims[axis].name) : "";
        if (axis == (size_t)free_axis || strpbrk(name, "?,:")) name = "?";
        length += size < 0 ? snprintf(text + length, room - length, "%s%s", comma, name)
                           : snprintf(text + length, room - length, "%s%" PRId64, comma, size);
    }
}

static bool check_size(KilnRun *run, const KilnPort *port, int64_t element, int64_t axis,
                       int64_t size) {
#define HAS "has size %" PRId64 " on dimension %" PRId64
    if (size < 0) return refuse(run, port, element, HAS ", which is negative", size, axis);
    if (port->rank < 0) return true;
    const KilnDim *dim = (const KilnDim *)kiln_at(port->dims) + axis;
    if (dim->size >= 0 && size != dim->size) {
        return refuse(run, port, element, HAS ", but the model takes %" PRId64, size, axis,
                      dim->size);
    }
    if (dim->symbol < 0) return true;
    KilnBinding *binding = &run->bindings[dim->symbol];
    if (!binding->port) *binding = (KilnBinding){port, axis, size};
    if (binding->size == size) return true;
    char shape[KILN_MESSAGE_SIZE / 4];
    spell_shape(shape, sizeof shape, port, axis);
    return refuse(run, port, element,
                  HAS ", but '%s' is %" PRId64 ", from dimension %" PRId64 " of input '%s'; "
                      "if they may differ, compile with `shape=%s:%s`",
                  size, axis, kiln_text(dim->name), binding->size, binding->axis,
                  kiln_text(binding->port->name), kiln_text(port->name), shape);
}

bool kiln_check_tensor(KilnRun *run, const KilnPort *port, int64_t element,
                       const OMTensor *tensor) {
    if (!tensor) return refuse(run, port, element, "is NULL");
    if (tensor->type != port->type) {
        return refuse(run, port, element, "is %s, but the model takes %s",
                      kiln_type_name(tensor->type), kiln_type_name(port->type));
    }
    if (port->rank >= 0 && tensor->rank != port->rank) {
        return refuse(run, port, element, "has rank %" PRId64 ", but the model takes rank %" PRId64,
                      tensor->rank, port->rank);
    }
    for (int64_t axis = 0; axis < tensor->rank; axis++) {
        if (!check_size(run, port, element, axis, tensor->shape[axis])) return false;
    }
    int64_t bytes = omTensorGetBufferSize(tensor);
    if (bytes < 0 || bytes > KILN_MAX_BYTES) {
        return refuse(run, port, element, "has more elements than memory can hold");
    }
    return bytes == 0 || tensor->data || refuse(run, port, element, "has no data");
}

/* How many of the innermost axes lie densely, and how many elements they span. */
static int64_t count_dense_axes(const OMTensor *tensor, int64_t *span) {
    int64_t axis = tensor->rank - 1;
    for (*span = 1; axis >= 0; *span *= tensor->shape[axis--]) {
        if (tensor->strides && tensor->shape[axis] != 1 && tensor->strides[axis] != *span) break;
    }
    return tensor->rank - 1 - axis;
}

bool kiln_copy_elements(KilnRun *run, const KilnPort *port, const OMTensor *tensor, char *to) {
    int64_t count = omTensorGetNumElems(tensor), size = kiln_element_size(tensor->type), span;
    if (count == 0) return true;
    int64_t outer_axes = tensor->rank - count_dense_axes(tensor, &span);
    for (int64_t piece = 0; piece < count / span; piece++) {
        int64_t offset = 0, rest = piece;
        for (int64_t axis = outer_axes - 1; axis >= 0; axis--) {
            offset += rest % tensor->shape[axis] * tensor->strides[axis];
            rest /= tensor->shape[axis];
        }
        memcpy(to + piece * span * size, (const char *)tensor->data + offset * size, span * size);
    }
    return tensor->type != ONNX_TYPE_STRING || kiln_intern_strings(run, port, to, count);
}

static bool bind_tensor(KilnRun *run, const KilnPort *port, const OMTensor *tensor,
                        KilnArgument *argument) {
    static const int64_t nothing;
    if (!kiln_check_tensor(run, port, -1, tensor)) return false;
    int64_t bytes = omTensorGetBufferSize(tensor), span;
    argument->shape = tensor->shape;
    argument->data = bytes ? tensor->data : &nothing;
    if (bytes == 0) return true;
    bool dense = count_dense_axes(tensor, &span) == tensor->rank;
    if ((dense || kiln_is_shared(run, tensor)) && tensor->type != ONNX_TYPE_STRING) return true;
    char *copy = kiln_temporary(run, bytes);
    argument->data = copy;
    return copy && kiln_copy_elements(run, port, tensor, copy);
}

static bool refuse_count(KilnRun *run, const KilnPort *ports, int64_t count) {
    char names[KILN_MESSAGE_SIZE / 2] = "";
    for (int64_t i = 0; i < run->entry->input_count; i++) {
        size_t length = strlen(names);
        snprintf(names + length, sizeof names - length, "%s'%s'%s", i ? ", " : " (",
                 kiln_text(ports[i].name), i + 1 == run->entry->input_count ? ")" : "");
    }
    return kiln_error(run, EINVAL, "the model takes %" PRId64 " input%s%s, but got %" PRId64,
                      run->entry->input_count, run->entry->input_count == 1 ? "" : "s", names, count);
}

bool kiln_bind_inputs(KilnRun *run, OMTensor *const *inputs, int64_t count) {
    const KilnPort *ports = kiln_at(run->entry->inputs);
    if (count != run->entry->input_count) return refuse_count(run, ports, count);
    KilnArgument *arguments = run->arguments;
    for (int64_t i = 0; i < count; i++) {
        bool bound = ports[i].kind ? kiln_pack_container(run, &ports[i], inputs[i], arguments)
                                   : bind_tensor(run, &ports[i], inputs[i], arguments);
        if (!bound) return false;
        arguments += kiln_part_count(&ports[i]);
    }
    return true;
}
