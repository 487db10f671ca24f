/* Tensors and lists. onnx-mlir's loaders carry their own copy of this code, so the layouts are
 * theirs, and every part comes from malloc. */

#pragma once

#include "onnxkiln.h"

#define KILN_ALIGNMENT 64

struct OMTensor {
    void *allocated;
    void *data;
    int64_t offset;
    int64_t *shape;
    int64_t *strides; /* NULL, only inside the runtime, means dense */
    int64_t rank;
    OM_DATA_TYPE type;
    int64_t owning;
};

struct OMTensorList {
    OMTensor **tensors;
    int64_t size;
    bool shallow;
};

/* These take any number, and give 0 and "an unknown type" for one that is no type. */
int64_t kiln_element_size(int64_t type);
const char *kiln_type_name(int64_t type);

/* -1 if a size is negative or the total overflows. */
int64_t kiln_byte_count(const int64_t *shape, int64_t rank, int64_t element_size);

/* An owning tensor with room for `extra` bytes after its elements; NULL on failure. */
OMTensor *kiln_new_tensor(const int64_t *shape, int64_t rank, OM_DATA_TYPE type, int64_t extra);

static inline bool kiln_is_container(int64_t type) {
    return type == KILN_TYPE_SEQUENCE || type == KILN_TYPE_OPTIONAL;
}

static inline int64_t kiln_round_up(int64_t size, int64_t multiple) {
    return (size + multiple - 1) / multiple * multiple;
}
