/* Prints the rank, sizes and first element of an output whose rank varies. */

#include <stdio.h>

#include "model.h"

int main(void) {
    printf("%s\n", omOutputSignature("run_main_graph"));
    for (int64_t batch = 1; batch <= 2; batch++) {
        float data[] = {3, 4};
        OMTensor *x = omTensorCreate(data, (int64_t[]){batch, 1}, 2, ONNX_TYPE_FLOAT);
        OMTensorList *inputs = omTensorListCreate(&x, 1), *outputs = run_main_graph(inputs);
        OMTensor *y = omTensorListGetOmtByIndex(outputs, 0);
        printf("rank %d, %d elements, from %g\n", (int)omTensorGetRank(y),
               (int)omTensorGetNumElems(y), *(float *)omTensorGetDataPtr(y));
        omTensorListDestroy(inputs);
        omTensorListDestroy(outputs);
    }
    return 0;
}
