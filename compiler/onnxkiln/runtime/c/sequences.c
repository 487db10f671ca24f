/* Sequences and optionals at the boundary. Generated code sees a sequence as two tensors: its
 * elements' data, one after another, and a table with a row for each element's shape. */

#include <errno.h>
#include <string.h>

#include "run.h"

#define MAX_RANK 8

typedef struct {
    int64_t rank;
    int64_t sizes[MAX_RANK]; /* padded with 1s */
} ShapeRow;

static bool check_container(KilnRun *run, const KilnPort *port, const OMTensor *container,
                            OM_DATA_TYPE type) {
    const char *name = kiln_text(port->name), *wanted = kiln_type_name(type);
    if (!container || container->type != type) {
        return kiln_error(run, EINVAL, "input '%s' holds %s where the model takes %s", name,
                          container ? kiln_type_name(container->type) : "NULL", wanted);
    }
    bool is_optional = type == KILN_TYPE_OPTIONAL;
    int64_t count = container->rank == 1 ? container->shape[0] : -1;
    if (count < 0 || count > (is_optional ? 1 : INT32_MAX) ||
        (count > 1 && container->strides[0] != 1)) {
        return kiln_error(run, EINVAL, "input '%s' is %s, so it must have rank 1 and %s", name,
                          wanted, is_optional ? "at most one element" : "stride 1");
    }
    return count == 0 || container->data || kiln_error(run, EINVAL, "input '%s' has no data", name);
}

static bool pack(KilnRun *run, const KilnPort *port, OMTensor *const *elements, int64_t count,
                 KilnArgument *data, KilnArgument *shapes) {
    ShapeRow *rows = kiln_temporary(run, count * sizeof *rows);
    if (!rows) return false;
    int64_t bytes = 0;
    for (int64_t i = 0; i < count; i++) {
        const OMTensor *element = elements[i];
        if (!kiln_check_tensor(run, port, i, element)) return false;
        if (element->rank > MAX_RANK) {
            return kiln_error(run, EINVAL, "element %" PRId64 " of input '%s' has a rank above %d",
                              i, kiln_text(port->name), MAX_RANK);
        }
        rows[i].rank = element->rank;
        for (int64_t axis = 0; axis < MAX_RANK; axis++) {
            rows[i].sizes[axis] = axis < element->rank ? element->shape[axis] : 1;
        }
        bytes += omTensorGetBufferSize(element);
        if (bytes > KILN_MAX_BYTES) return kiln_out_of_memory(run, bytes);
    }
    char *to = kiln_temporary(run, bytes);
    *data = (KilnArgument){to, data->own_shape, {bytes / kiln_element_size(port->type)}};
    *shapes = (KilnArgument){rows, shapes->own_shape, {count, 1 + MAX_RANK}};
    for (int64_t i = 0; to && i < count; i++) {
        if (!kiln_copy_elements(run, port, elements[i], to)) return false;
        to += omTensorGetBufferSize(elements[i]);
    }
    return to != NULL;
}

bool kiln_pack_container(KilnRun *run, const KilnPort *port, const OMTensor *container,
                         KilnArgument *arguments) {
    static const uint8_t flags[] = {0, 1};
    bool is_optional = port->kind & KILN_OPTIONAL;
    OM_DATA_TYPE type = is_optional ? KILN_TYPE_OPTIONAL : KILN_TYPE_SEQUENCE;
    if (!check_container(run, port, container, type)) return false;
    if (is_optional) {
        int64_t present = container->shape[0];
        *arguments++ = (KilnArgument){.data = &flags[present]};
        if (present && port->kind & KILN_SEQUENCE) {
            container = *(OMTensor **)container->data;
            if (!check_container(run, port, container, KILN_TYPE_SEQUENCE)) return false;
        }
    }
    return pack(run, port, container->data, container->shape[0], arguments, arguments + 1);
}

static OMTensor *new_tensor(KilnRun *run, const int64_t *shape, int64_t rank, OM_DATA_TYPE type) {
    OMTensor *tensor = kiln_new_tensor(shape, rank, type, 0);
    if (!tensor) kiln_out_of_memory(run, kiln_byte_count(shape, rank, kiln_element_size(type)));
    return tensor;
}

static OMTensor *malformed(KilnRun *run, const KilnPort *port) {
    kiln_error(run, EINVAL, "the shapes of output '%s' do not fit its data", kiln_text(port->name));
    return NULL;
}

/* Takes the next element from the `left` bytes at `from`. */
static OMTensor *take_element(KilnRun *run, const KilnPort *port, const int64_t *row,
                              int64_t most_rank, const char **from, int64_t *left) {
    const int64_t rank = row[0], *sizes = row + 1;
    if (rank < 0 || rank > most_rank) return malformed(run, port);
    int64_t bytes = kiln_byte_count(sizes, rank, kiln_element_size(port->type));
    if (bytes < 0 || bytes > *left) return malformed(run, port);
    const void *data = *from;
    *from += bytes;
    *left -= bytes;
    if (port->type == ONNX_TYPE_STRING) return kiln_spell_strings(run, data, sizes, rank);
    OMTensor *element = new_tensor(run, sizes, rank, port->type);
    if (element) memcpy(element->data, data, bytes);
    return element;
}

static OMTensor *unpack(KilnRun *run, const KilnPort *port, OMTensor *const *results,
                        OM_DATA_TYPE type) {
    int64_t count = omTensorGetBufferSize(results[1]) / sizeof(ShapeRow);
    if (type == KILN_TYPE_OPTIONAL && count != 1) return malformed(run, port);
    const int64_t(*rows)[1 + MAX_RANK] = results[1]->data;
    const char *from = results[0]->data;
    int64_t left = omTensorGetBufferSize(results[0]);
    OMTensor *container = new_tensor(run, &count, 1, type);
    for (int64_t i = 0; container && i < count; i++) {
        OMTensor **elements = container->data;
        if (!(elements[i] = take_element(run, port, rows[i], MAX_RANK, &from, &left))) {
            omTensorDestroy(container);
            return NULL;
        }
    }
    return container;
}

/* Its one row is as long as its highest rank needs. */
static OMTensor *unpack_only_element(KilnRun *run, const KilnPort *port, OMTensor *const *results) {
    int64_t most_rank = omTensorGetBufferSize(results[1]) / (int64_t)sizeof(int64_t) - 1;
    if (most_rank < 0) return malformed(run, port);
    const char *from = results[0]->data;
    int64_t left = omTensorGetBufferSize(results[0]);
    return take_element(run, port, results[1]->data, most_rank, &from, &left);
}

OMTensor *kiln_unpack_container(KilnRun *run, const KilnPort *port, OMTensor *const *results) {
    if (port->kind & KILN_UNWRAPPED) return unpack_only_element(run, port, results);
    if (!(port->kind & KILN_OPTIONAL)) return unpack(run, port, results, KILN_TYPE_SEQUENCE);
    int64_t present = *(const uint8_t *)results[0]->data != 0;
    if (present && !(port->kind & KILN_SEQUENCE)) {
        return unpack(run, port, results + 1, KILN_TYPE_OPTIONAL);
    }
    OMTensor *optional = new_tensor(run, &present, 1, KILN_TYPE_OPTIONAL);
    if (!optional || !present) return optional;
    OMTensor **sequence = optional->data;
    if ((*sequence = unpack(run, port, results + 1, KILN_TYPE_SEQUENCE))) return optional;
    omTensorDestroy(optional);
    return NULL;
}
