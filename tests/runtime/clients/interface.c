/* The tensor interface and the entry points, as onnx-mlir's clients use them. The model gives
 * the rows `at` of a + b, for a and b of type float[N, 3]. */

#include <OnnxMlirRuntime.h>

#include "check.h"

static float a[] = {0, 1, 2, 3, 4, 5}, b[] = {10, 20, 30, 40, 50, 60};
static int64_t at[] = {1, 0};

static OMTensor *floats(float *data, const int64_t *shape, int64_t rank) {
    return omTensorCreate(data, shape, rank, ONNX_TYPE_FLOAT);
}
static OMTensor *good(float *data) { return floats(data, SHAPE(2, 3)); }
static OMTensor *indices(int64_t *data) { return omTensorCreate(data, SHAPE(2), ONNX_TYPE_INT64); }

static void expect(OMTensorList *inputs, const float *expected) {
    OMTensorList *outputs = run_main_graph(inputs);
    CHECK(outputs && omTensorListGetSize(outputs) == 1 && *kiln_last_error() == '\0');
    OMTensor *y = omTensorListGetOmtByIndex(outputs, 0);
    CHECK(y == omTensorListGetOmtArray(outputs)[0]);
    CHECK(!omTensorListGetOmtByIndex(outputs, 1) && !omTensorListGetOmtByIndex(outputs, -1));
    CHECK(omTensorGetDataType(y) == ONNX_TYPE_FLOAT && omTensorGetOwning(y));
    CHECK(omTensorGetRank(y) == 2 && omTensorGetShape(y)[0] == 2 && omTensorGetStrides(y)[0] == 3);
    CHECK(omTensorGetNumElems(y) == 6 && omTensorGetBufferSize(y) == 24);
    CHECK(memcmp(omTensorGetDataPtr(y), expected, 24) == 0);
    /* The caller may take the data over. */
    void *block = omTensorGetAllocatedPtr(y);
    omTensorSetOwning(y, 0);
    omTensorListDestroy(outputs);
    free(block);
    omTensorListDestroy(inputs);
}

static void refused(OMTensorList *inputs) {
    errno = 0;
    CHECK(!run_main_graph(inputs) && errno == EINVAL);
    printf("%s\n", kiln_last_error());
    omTensorListDestroy(inputs);
}

static void runs(void) {
    expect(LIST(good(a), good(b), indices(at)), (float[]){43, 54, 65, 10, 21, 32});

    OMTensor *transposed = good(a), *repeated = good(b);
    omTensorSetStridesWithPyArrayStrides(transposed, (int64_t[]){4, 8});
    omTensorSetStrides(repeated, (int64_t[]){0, 1});
    expect(LIST(transposed, repeated, indices(at)), (float[]){11, 23, 35, 10, 22, 34});

    char *unaligned = malloc(sizeof a + 1);
    memcpy(unaligned + 1, a, sizeof a);
    OMTensor *odd = omTensorCreate(unaligned + 1, SHAPE(2, 3), ONNX_TYPE_FLOAT);
    expect(LIST(odd, good(b), indices(at)), (float[]){43, 54, 65, 10, 21, 32});
    free(unaligned);
}

static void refusals(void) {
    int64_t huge = (int64_t)1 << 62;
    refused(NULL);
    refused(LIST(good(a)));
    refused(LIST(good(a), NULL, indices(at)));
    refused(LIST(good(a), indices(at), indices(at)));
    refused(LIST(floats(a, SHAPE(6)), good(b), indices(at)));
    refused(LIST(floats(a, SHAPE(2, 2)), good(b), indices(at)));
    refused(LIST(good(a), floats(b, SHAPE(1, 3)), indices(at)));
    refused(LIST(floats(a, SHAPE(-2, 3)), good(b), indices(at)));
    refused(LIST(floats(a, SHAPE(huge, 3)), good(b), indices(at)));
    refused(LIST(good(NULL), good(b), indices(at)));
    refused(LIST(good(a), good(b), indices((int64_t[]){0, 7})));
}

static void tensors(void) {
    OMTensor *empty = omTensorCreateEmpty(SHAPE(2, 2), ONNX_TYPE_INT16);
    CHECK(omTensorGetOwning(empty) && omTensorGetBufferSize(empty) == 8);
    memcpy(omTensorGetDataPtr(empty), (int16_t[]){1, -2, 3, 4}, 8);
    omTensorPrint("%t = %d\n%e never printed", empty);
    omTensorSetShape(empty, (int64_t[]){1, 2});
    omTensorSetDataType(empty, ONNX_TYPE_INT32);
    CHECK(omTensorGetNumElems(empty) == 2 && omTensorGetBufferSize(empty) == 8);

    OMTensor *scalar = omTensorCreateWithOwnership(malloc(8), NULL, 0, ONNX_TYPE_DOUBLE, 1);
    CHECK(omTensorGetNumElems(scalar) == 1);
    omTensorListDestroyShallow(LIST(empty, scalar));
    omTensorDestroy(empty);
    omTensorDestroy(scalar);
    omTensorDestroy(NULL);
    omTensorListDestroy(NULL);

    CHECK(!omTensorCreateEmpty(SHAPE(-1), ONNX_TYPE_FLOAT) && errno == EINVAL);
    CHECK(!omTensorCreateEmpty(SHAPE((int64_t)1 << 60), ONNX_TYPE_FLOAT) && errno == ENOMEM);
    CHECK(OM_DATA_TYPE_SIZE[ONNX_TYPE_INT64] == 8 && OM_DATA_TYPE_SIZE[ONNX_TYPE_INT4] == 1);
    CHECK(strcmp(OM_DATA_TYPE_NAME[ONNX_TYPE_FLOAT], "float") == 0);
}

static void nulls(void) {
    CHECK(!omTensorGetDataPtr(NULL) && !omTensorGetAllocatedPtr(NULL));
    CHECK(!omTensorGetShape(NULL) && !omTensorGetStrides(NULL) && !omTensorGetRank(NULL));
    CHECK(!omTensorGetNumElems(NULL) && !omTensorGetBufferSize(NULL) && !omTensorGetOwning(NULL));
    CHECK(omTensorGetDataType(NULL) == ONNX_TYPE_UNDEFINED);
    CHECK(!omTensorListGetSize(NULL) && !omTensorListGetOmtArray(NULL));
    CHECK(!omTensorListGetOmtByIndex(NULL, 0));
    omTensorSetShape(NULL, at);
    omTensorSetStrides(NULL, at);
    omTensorSetStridesWithPyArrayStrides(NULL, at);
    omTensorSetDataType(NULL, ONNX_TYPE_FLOAT);
    omTensorSetOwning(NULL, 1);
    for (int type = 1; type <= ONNX_TYPE_LAST; type++) CHECK(getDataTypeSize(type) > 0);
    CHECK(getDataTypeSize(ONNX_TYPE_DOUBLE) == 8 && getDataTypeSize(ONNX_TYPE_LAST + 1) == 0);
    CHECK(getDataTypeSize(-1) == 0 && getDataTypeSize(1000) == 0);
}

int main(void) {
    int64_t count;
    const char *const *entries = omQueryEntryPoints(&count);
    CHECK(count == 1 && strcmp(entries[0], "run_main_graph") == 0 && !entries[1]);
    CHECK(omQueryEntryPoints(NULL) == entries);
    CHECK(!omInputSignature("other") && !omOutputSignature(NULL));
    printf("%s\n%s\n", omInputSignature(entries[0]), omOutputSignature(entries[0]));
    printf("%s\n", omCompilationInfo());
    tensors();
    nulls();
    refusals();
    runs();
    return 0;
}
