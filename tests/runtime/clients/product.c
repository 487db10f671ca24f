/* Gives the model a float[2, 3] of 0 to 5, and prints its output, or errno and the message. */

#include "check.h"
#include "model.h"

int main(void) {
    float x[] = {0, 1, 2, 3, 4, 5};
    kiln_set_threads(2);
    OMTensorList *outputs = run_main_graph(LIST(omTensorCreate(x, SHAPE(2, 3), ONNX_TYPE_FLOAT)));
    if (outputs) omTensorPrint("%d\n", omTensorListGetOmtByIndex(outputs, 0));
    else printf("%s: %s\n", errno == ENOTSUP ? "ENOTSUP" : "other", kiln_last_error());
    return 0;
}
