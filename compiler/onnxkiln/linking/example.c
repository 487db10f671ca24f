/* Runs the model once, on zeros and empty strings, and prints the type of each output.
 *
 *     cc example.c -L. -l:model.so -Wl,-rpath,'$ORIGIN' -o example
 *     ./example [SIZE]        SIZE is given to every dimension that varies; the default is 1
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

OMTensor *zeros(const int64_t *shape, int64_t rank, OM_DATA_TYPE type) {
    OMTensor *tensor = omTensorCreateEmpty(shape, rank, type);
    if (!tensor) {
        perror("omTensorCreateEmpty");
        exit(1);
    }
    memset(omTensorGetDataPtr(tensor), 0, omTensorGetBufferSize(tensor));
    for (int64_t i = 0; type == ONNX_TYPE_STRING && i < omTensorGetNumElems(tensor); i++) {
        ((const char **)omTensorGetDataPtr(tensor))[i] = "";
    }
    return tensor;
}

int main(int argc, char **argv) {
    int64_t size = argc > 1 ? atoll(argv[1]) : 1;
    printf("inputs: %s\n", omInputSignature("run_main_graph"));
    printf("dimensions that vary: %lld\n", (long long)size);

    /* To pass data of your own without a copy, use omTensorCreate. */
    OMTensor *tensors[] = {
@INPUTS@        NULL,
    };
    OMTensorList *inputs = omTensorListCreate(tensors, sizeof tensors / sizeof *tensors - 1);
    OMTensorList *outputs = run_main_graph@SUFFIX@(inputs);
    omTensorListDestroy(inputs);
    if (!outputs) {
        fprintf(stderr, "the run failed: %s\n", kiln_last_error@SUFFIX@());
        return 1;
    }
    for (int64_t i = 0; i < omTensorListGetSize(outputs); i++) {
        printf("output %lld: ", (long long)i);
        omTensorPrint("%t\n", omTensorListGetOmtByIndex(outputs, i));
    }
    omTensorListDestroy(outputs);
    return 0;
}
