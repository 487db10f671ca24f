/* Appends rows to a cache where it lies, and lets the library make the other output. */

#include <stdio.h>

#include "model.h"

enum { HEADS = 2, ROOM = 5, SIZE = 3 };

static OMTensor *first_rows(float *cache, int64_t count) {
    OMTensor *rows = omTensorCreate(cache, (int64_t[]){HEADS, count, SIZE}, 3, ONNX_TYPE_FLOAT);
    omTensorSetStrides(rows, (int64_t[]){ROOM * SIZE, SIZE, 1});
    return rows;
}

static void step(float *cache, int64_t length, int64_t next_length) {
    float row[HEADS * SIZE] = {1, 2, 3, 4, 5, 6};
    OMTensor *added = omTensorCreate(row, (int64_t[]){HEADS, 1, SIZE}, 3, ONNX_TYPE_FLOAT);
    OMTensorList *inputs = omTensorListCreate((OMTensor *[]){first_rows(cache, length), added}, 2);
    OMTensorList *outputs =
        omTensorListCreate((OMTensor *[]){first_rows(cache, next_length), NULL}, 2);
    if (kiln_run_into(inputs, outputs)) {
        printf("%g\n", *(float *)omTensorGetDataPtr(omTensorListGetOmtByIndex(outputs, 1)));
    } else {
        puts(kiln_last_error());
    }
    omTensorListDestroy(inputs);
    omTensorListDestroy(outputs);
}

int main(void) {
    float cache[HEADS * ROOM * SIZE] = {0};
    for (int64_t length = 0; length < 3; length++) step(cache, length, length + 1);
    step(cache, 3, 5);
    printf("%g %g\n", cache[(ROOM + 2) * SIZE], cache[(ROOM + 3) * SIZE]);
}
