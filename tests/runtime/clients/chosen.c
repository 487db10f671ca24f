/* Prints the CPU that the library chose, and the sum of its output for an input of ones. */

#include "check.h"
#include "model.h"

int main(void) {
    static float x[40 * 64];
    for (int i = 0; i < 40 * 64; i++) x[i] = 1;
    OMTensorList *outputs = run_main_graph(LIST(omTensorCreate(x, SHAPE(40, 64), ONNX_TYPE_FLOAT)));
    CHECK(outputs != NULL);
    printf("%s %d\n", kiln_cpu(), *(int *)omTensorGetDataPtr(omTensorListGetOmtByIndex(outputs, 0)));
    return 0;
}
