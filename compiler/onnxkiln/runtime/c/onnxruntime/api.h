/* The part of ONNX Runtime's C interface that custom_op.c uses, so that a build needs none of its
 * headers. That interface is a table of functions which only ever grows at its end. */

#pragma once

#include <stddef.h>
#include <stdint.h>

#define ORT_OLDEST_VERSION 16   /* the first in which an operator can fail without C++ */
#define ORT_VERSION_WITH_POOL 17 /* the first that lends its threads */

typedef struct OrtStatus OrtStatus;
typedef struct OrtValue OrtValue;
typedef struct OrtShapeInfo OrtShapeInfo;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtCustomOp OrtCustomOp;
typedef void (*const OrtApi)(void); /* an entry of the table */

enum { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };

typedef struct {
    const OrtApi *(*GetApi)(uint32_t version);
    const char *(*GetVersionString)(void);
} OrtApiBase;

/* Its fields up to version 16. */
struct OrtCustomOp {
    uint32_t version;
    void *CreateKernel;
    const char *(*GetName)(const OrtCustomOp *);
    const char *(*GetExecutionProviderType)(const OrtCustomOp *);
    int (*GetInputType)(const OrtCustomOp *, size_t index);
    size_t (*GetInputTypeCount)(const OrtCustomOp *);
    int (*GetOutputType)(const OrtCustomOp *, size_t index);
    size_t (*GetOutputTypeCount)(const OrtCustomOp *);
    void *KernelCompute;
    void (*KernelDestroy)(void *kernel);
    int (*GetInputCharacteristic)(const OrtCustomOp *, size_t index);
    int (*GetOutputCharacteristic)(const OrtCustomOp *, size_t index);
    int (*GetInputMemoryType)(const OrtCustomOp *, size_t index);
    void *variadic_functions[4];
    OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const void *info, void **kernel);
    OrtStatus *(*KernelComputeV2)(void *kernel, OrtKernelContext *);
};

/* Name, place in the table, result, parameters. */
#define ORT_FUNCTIONS(X)                                                                           \
    X(CreateStatus, 0, OrtStatus *, int code, const char *message)                                 \
    X(GetErrorMessage, 2, const char *, const OrtStatus *)                                         \
    X(CreateCustomOpDomain, 26, OrtStatus *, const char *name, OrtCustomOpDomain **)               \
    X(CustomOpDomain_Add, 27, OrtStatus *, OrtCustomOpDomain *, const OrtCustomOp *)               \
    X(AddCustomOpDomain, 28, OrtStatus *, OrtSessionOptions *, OrtCustomOpDomain *)                \
    X(GetTensorMutableData, 51, OrtStatus *, const OrtValue *, void **data)                        \
    X(FillStringTensor, 52, OrtStatus *, OrtValue *, const char *const *texts, size_t count)       \
    X(GetDimensionsCount, 61, OrtStatus *, const OrtShapeInfo *, size_t *rank)                     \
    X(GetDimensions, 62, OrtStatus *, const OrtShapeInfo *, int64_t *shape, size_t rank)           \
    X(GetTensorTypeAndShape, 65, OrtStatus *, const OrtValue *, OrtShapeInfo **)                   \
    X(KernelContext_GetInput, 90, OrtStatus *, const OrtKernelContext *, size_t index,             \
      const OrtValue **)                                                                           \
    X(KernelContext_GetOutput, 91, OrtStatus *, OrtKernelContext *, size_t index,                  \
      const int64_t *shape, size_t rank, OrtValue **)                                              \
    X(ReleaseStatus, 93, void, OrtStatus *)                                                        \
    X(ReleaseTensorTypeAndShapeInfo, 99, void, OrtShapeInfo *)                                     \
    X(GetStringTensorElementLength, 127, OrtStatus *, const OrtValue *, size_t index, size_t *)    \
    X(GetStringTensorElement, 128, OrtStatus *, const OrtValue *, size_t length, size_t index,     \
      void *text)                                                                                  \
    X(AddSessionConfigEntry, 130, OrtStatus *, OrtSessionOptions *, const char *key, const char *) \
    X(HasSessionConfigEntry, 237, OrtStatus *, const OrtSessionOptions *, const char *key, int *)  \
    X(KernelContext_ParallelFor, 274, OrtStatus *, const OrtKernelContext *,                       \
      void (*)(void *, size_t), size_t count, size_t batches, void *argument)
