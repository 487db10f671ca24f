/* Making, reading and destroying tensors and lists of them. */

#include "tensor.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "memory.h"
#include "system.h"

static void *failure(int code) {
    errno = code;
    return NULL;
}

int64_t kiln_byte_count(const int64_t *shape, int64_t rank, int64_t element_size) {
    bool empty = false, overflows = false;
    int64_t bytes = element_size;
    for (int64_t axis = 0; axis < rank; axis++) {
        if (shape[axis] < 0) return -1;
        empty |= shape[axis] == 0;
        overflows |= __builtin_mul_overflow(bytes, shape[axis], &bytes);
    }
    return empty ? 0 : overflows ? -1 : bytes;
}

OMTensor *kiln_new_tensor(const int64_t *shape, int64_t rank, OM_DATA_TYPE type, int64_t extra) {
    int64_t bytes = kiln_byte_count(shape, rank, kiln_element_size(type));
    if (bytes < 0 || bytes > KILN_MAX_BYTES || extra > KILN_MAX_BYTES) return failure(ENOMEM);
    char *block = malloc(bytes + extra + KILN_ALIGNMENT);
    OMTensor *tensor = block ? omTensorCreateWithOwnership(block, shape, rank, type, 1) : NULL;
    if (!tensor) {
        free(block);
        return failure(ENOMEM);
    }
    tensor->data = block + (-(uintptr_t)block & (KILN_ALIGNMENT - 1));
    if (kiln_is_container(type) || type == ONNX_TYPE_STRING) memset(tensor->data, 0, bytes);
    kiln_prefer_huge_pages(tensor->data, bytes);
    return tensor;
}

OMTensor *omTensorCreateWithOwnership(void *data, const int64_t *shape, int64_t rank,
                                      OM_DATA_TYPE type, int64_t owning) {
    if (rank < 0 || rank > INT32_MAX || (rank > 0 && !shape)) return failure(EINVAL);
    OMTensor *tensor = malloc(sizeof *tensor);
    int64_t *sizes = malloc((rank + 1) * sizeof *sizes);
    int64_t *strides = malloc((rank + 1) * sizeof *strides);
    if (!tensor || !sizes || !strides) {
        free(tensor);
        free(sizes);
        free(strides);
        return failure(ENOMEM);
    }
    uint64_t stride = 1;
    for (int64_t axis = rank - 1; axis >= 0; axis--) {
        sizes[axis] = shape[axis];
        strides[axis] = stride;
        stride *= shape[axis];
    }
    *tensor = (OMTensor){data, data, 0, sizes, strides, rank, type, owning};
    return tensor;
}

OMTensor *omTensorCreate(void *data, const int64_t *shape, int64_t rank, OM_DATA_TYPE type) {
    return omTensorCreateWithOwnership(data, shape, rank, type, 0);
}

OMTensor *omTensorCreateEmpty(const int64_t *shape, int64_t rank, OM_DATA_TYPE type) {
    if (rank < 0 || (rank > 0 && !shape) || kiln_byte_count(shape, rank, 1) < 0) {
        return failure(EINVAL);
    }
    return kiln_new_tensor(shape, rank, type, 0);
}

void omTensorDestroy(OMTensor *tensor) {
    if (!tensor) return;
    if (tensor->owning) {
        if (kiln_is_container(tensor->type) && tensor->data) {
            OMTensor **elements = tensor->data;
            for (int64_t i = omTensorGetNumElems(tensor); i > 0; i--) {
                omTensorDestroy(elements[i - 1]);
            }
        }
        free(tensor->allocated);
    }
    free(tensor->shape);
    free(tensor->strides);
    free(tensor);
}

/* What the getters read in place of NULL. */
static const OMTensor *or_blank(const OMTensor *tensor) {
    static const OMTensor blank;
    return tensor ?: &blank;
}

void *omTensorGetDataPtr(const OMTensor *tensor) { return or_blank(tensor)->data; }
void *omTensorGetAllocatedPtr(const OMTensor *tensor) { return or_blank(tensor)->allocated; }
const int64_t *omTensorGetShape(const OMTensor *tensor) { return or_blank(tensor)->shape; }
const int64_t *omTensorGetStrides(const OMTensor *tensor) { return or_blank(tensor)->strides; }
OM_DATA_TYPE omTensorGetDataType(const OMTensor *tensor) { return or_blank(tensor)->type; }
int64_t omTensorGetRank(const OMTensor *tensor) { return or_blank(tensor)->rank; }
int64_t omTensorGetOwning(const OMTensor *tensor) { return or_blank(tensor)->owning; }

int64_t omTensorGetNumElems(const OMTensor *tensor) {
    return tensor ? kiln_byte_count(tensor->shape, tensor->rank, 1) : 0;
}

int64_t omTensorGetBufferSize(const OMTensor *tensor) {
    return tensor ? kiln_byte_count(tensor->shape, tensor->rank, kiln_element_size(tensor->type)) : 0;
}

void omTensorSetShape(OMTensor *tensor, const int64_t *shape) {
    if (tensor && shape) memmove(tensor->shape, shape, tensor->rank * sizeof *shape);
}

void omTensorSetStrides(OMTensor *tensor, const int64_t *strides) {
    if (tensor && strides) memmove(tensor->strides, strides, tensor->rank * sizeof *strides);
}

void omTensorSetStridesWithPyArrayStrides(OMTensor *tensor, const int64_t *strides_in_bytes) {
    int64_t size = tensor && strides_in_bytes ? kiln_element_size(tensor->type) : 0;
    for (int64_t axis = 0; size && axis < tensor->rank; axis++) {
        tensor->strides[axis] = strides_in_bytes[axis] / size;
    }
}

void omTensorSetDataType(OMTensor *tensor, OM_DATA_TYPE type) {
    if (tensor) tensor->type = type;
}

void omTensorSetOwning(OMTensor *tensor, int64_t owning) {
    if (tensor) tensor->owning = owning;
}

OMTensorList *omTensorListCreate(OMTensor **tensors, int64_t n) {
    if (n < 0 || n > INT32_MAX || (n > 0 && !tensors)) return failure(EINVAL);
    OMTensorList *list = malloc(sizeof *list);
    OMTensor **copy = malloc((n + 1) * sizeof *copy);
    if (!list || !copy) {
        free(list);
        free(copy);
        return failure(ENOMEM);
    }
    for (int64_t i = 0; i < n; i++) copy[i] = tensors[i];
    *list = (OMTensorList){copy, n, false};
    return list;
}

void omTensorListDestroy(OMTensorList *list) {
    for (int64_t i = 0; list && !list->shallow && i < list->size; i++) {
        omTensorDestroy(list->tensors[i]);
    }
    omTensorListDestroyShallow(list);
}

void omTensorListDestroyShallow(OMTensorList *list) {
    if (list) free(list->tensors);
    free(list);
}

OMTensor **omTensorListGetOmtArray(const OMTensorList *list) { return list ? list->tensors : NULL; }
int64_t omTensorListGetSize(const OMTensorList *list) { return list ? list->size : 0; }

OMTensor *omTensorListGetOmtByIndex(const OMTensorList *list, int64_t index) {
    return list && 0 <= index && index < list->size ? list->tensors[index] : NULL;
}
