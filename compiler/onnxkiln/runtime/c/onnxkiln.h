/* The C interface of a library made by onnxkiln. It is a superset of onnx-mlir's. */

#ifndef ONNXKILN_H
#define ONNXKILN_H

#include <stdbool.h>
#include <stdint.h>
/* Programs written against onnx-mlir count on these two. */
#include <stdio.h>
#include <stdlib.h>

#ifdef __cplusplus
extern "C" {
#endif

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility push(default)
#endif
#if defined(_WIN32) && !defined(KILN_BUILDING)
#define KILN_DATA __declspec(dllimport)
#else
#define KILN_DATA
#endif

/* ONNX's element types, with ONNX's numbers; onnx-mlir's differ past 19. An element narrower than
 * a byte takes the low bits of one. Any bool but 0 is true. */
typedef enum {
    ONNX_TYPE_UNDEFINED = 0,
    ONNX_TYPE_FLOAT = 1,
    ONNX_TYPE_UINT8 = 2,
    ONNX_TYPE_INT8 = 3,
    ONNX_TYPE_UINT16 = 4,
    ONNX_TYPE_INT16 = 5,
    ONNX_TYPE_INT32 = 6,
    ONNX_TYPE_INT64 = 7,
    ONNX_TYPE_STRING = 8, /* `const char *`; an output holds the text in its own allocation */
    ONNX_TYPE_BOOL = 9,
    ONNX_TYPE_FLOAT16 = 10,
    ONNX_TYPE_DOUBLE = 11,
    ONNX_TYPE_UINT32 = 12,
    ONNX_TYPE_UINT64 = 13,
    ONNX_TYPE_COMPLEX64 = 14,
    ONNX_TYPE_COMPLEX128 = 15,
    ONNX_TYPE_BFLOAT16 = 16,
    ONNX_TYPE_FLOAT8E4M3FN = 17,
    ONNX_TYPE_FLOAT8E4M3FNUZ = 18,
    ONNX_TYPE_FLOAT8E5M2 = 19,
    ONNX_TYPE_FLOAT8E5M2FNUZ = 20,
    ONNX_TYPE_UINT4 = 21,
    ONNX_TYPE_INT4 = 22,
    ONNX_TYPE_FLOAT4E2M1 = 23,
    ONNX_TYPE_FLOAT8E8M0 = 24,
    ONNX_TYPE_UINT2 = 25,
    ONNX_TYPE_INT2 = 26,
    ONNX_TYPE_FLOAT6E2M3 = 27,
    ONNX_TYPE_FLOAT6E3M2 = 28,
    ONNX_TYPE_LAST = ONNX_TYPE_FLOAT6E3M2,
    /* Rank-1 tensors of `OMTensor *`. One that owns its data, as outputs do, owns those tensors too.
     * A sequence's elements have rank 8 at most. */
    KILN_TYPE_SEQUENCE = 126,
    KILN_TYPE_OPTIONAL = 127 /* no element, or one: a tensor or a sequence */
} OM_DATA_TYPE;

/* Indexed by type: the bytes of an element, and its name in C. */
extern KILN_DATA const int OM_DATA_TYPE_SIZE[];
extern KILN_DATA const char *const OM_DATA_TYPE_NAME[];

/* The bytes of one element; 0 for a number that is no type. */
static inline int getDataTypeSize(OM_DATA_TYPE type) {
    return (unsigned)type <= KILN_TYPE_OPTIONAL ? OM_DATA_TYPE_SIZE[type] : 0;
}

typedef struct OMTensor OMTensor;
typedef struct OMTensorList OMTensorList;

/* Runs the model. The caller destroys both lists. On failure it returns NULL and sets errno. */
OMTensorList *run_main_graph(OMTensorList *inputs);
/* The same, into the tensors of `outputs`, which must have the outputs' types and sizes. A NULL
 * among them is replaced by a new tensor. A cache may start where its input does, and have the
 * strides of a longer one; it is then extended in place. On failure it returns false. */
bool kiln_run_into(OMTensorList *inputs, OMTensorList *outputs);
/* Those two for a library of several models. omCompilationInfo lists its `entries`. */
OMTensorList *kiln_run_entry(const char *entry, OMTensorList *inputs);
bool kiln_run_entry_into(const char *entry, OMTensorList *inputs, OMTensorList *outputs);
/* Why this thread's last run failed; empty if it did not. */
const char *kiln_last_error(void);
/* With n below 1, the default: ONNXKILN_THREADS, else the CPUs that this process may use. */
void kiln_set_threads(int64_t n);
/* This thread's later runs call `is_cancelled` between kernels, about every 50 ms, and fail with
 * ECANCELED once it gives true. NULL ends that. */
void kiln_set_cancel_check(bool (*is_cancelled)(void *context), void *context);
/* The CPU whose code was chosen on load, such as "x86-64-v3"; NULL if there is none to run. */
const char *kiln_cpu(void);

/* The names of the entry points, then NULL. `count` may be NULL. */
const char *const *omQueryEntryPoints(int64_t *count);
/* JSON, such as [{"type": "f32", "dims": [-1, 3], "name": "x"}]; NULL for an unknown entry.
 * A sequence or an optional also has a `kind`. An output whose rank varies has no `dims`. */
const char *omInputSignature(const char *entry);
const char *omOutputSignature(const char *entry);
/* JSON: `compiler_version`, `target`, `platform`, `tag`, the model's `source` and `metadata`, and
 * `inputs` and `outputs`, with the names of their dimensions and a classifier's `labels`. */
const char *omCompilationInfo(void);

/* These copy `shape`, and return NULL on failure. The first borrows `data`, and the last allocates
 * and owns its own. Data that is owned must come from malloc, and is freed with its tensor. */
OMTensor *omTensorCreate(void *data, const int64_t *shape, int64_t rank, OM_DATA_TYPE type);
OMTensor *omTensorCreateWithOwnership(void *data, const int64_t *shape, int64_t rank,
                                      OM_DATA_TYPE type, int64_t owning);
OMTensor *omTensorCreateEmpty(const int64_t *shape, int64_t rank, OM_DATA_TYPE type);
void omTensorDestroy(OMTensor *tensor);

/* For a tensor or a list that is NULL, a getter gives NULL or 0, and a setter does nothing. */
void *omTensorGetDataPtr(const OMTensor *tensor);
void *omTensorGetAllocatedPtr(const OMTensor *tensor); /* to `free`, once it is not owned */
const int64_t *omTensorGetShape(const OMTensor *tensor);
const int64_t *omTensorGetStrides(const OMTensor *tensor); /* in elements */
OM_DATA_TYPE omTensorGetDataType(const OMTensor *tensor);
int64_t omTensorGetBufferSize(const OMTensor *tensor); /* in bytes */
int64_t omTensorGetRank(const OMTensor *tensor);
int64_t omTensorGetNumElems(const OMTensor *tensor);
int64_t omTensorGetOwning(const OMTensor *tensor);

void omTensorSetShape(OMTensor *tensor, const int64_t *shape); /* leaves the strides as they are */
void omTensorSetStrides(OMTensor *tensor, const int64_t *strides);
void omTensorSetStridesWithPyArrayStrides(OMTensor *tensor, const int64_t *strides_in_bytes);
void omTensorSetDataType(OMTensor *tensor, OM_DATA_TYPE type);
void omTensorSetOwning(OMTensor *tensor, int64_t owning);

/* Prints `format` to stdout, with %t as the type, %s the signature and %d the data. %e ends it. */
void omTensorPrint(const char *format, const OMTensor *tensor);

OMTensorList *omTensorListCreate(OMTensor **tensors, int64_t n); /* copies the array */
void omTensorListDestroy(OMTensorList *list);                    /* and its tensors */
void omTensorListDestroyShallow(OMTensorList *list);             /* the list alone */
OMTensor **omTensorListGetOmtArray(const OMTensorList *list);
int64_t omTensorListGetSize(const OMTensorList *list);
OMTensor *omTensorListGetOmtByIndex(const OMTensorList *list, int64_t index); /* or NULL */

#if defined(__GNUC__) && !defined(_WIN32)
#pragma GCC visibility pop
#endif

#ifdef __cplusplus
}
#endif

#endif
