/* Prints the label of each argument, or the model's message. */

#include "check.h"
#include "model.h"

int main(int count, char **arguments) {
    OMTensor *texts = omTensorCreate(arguments + 1, SHAPE(count - 1), ONNX_TYPE_STRING);
    OMTensorList *outputs = run_main_graph(LIST(texts));
    if (!outputs) return puts(kiln_last_error()) < 0;
    const char **labels = omTensorGetDataPtr(omTensorListGetOmtByIndex(outputs, 0));
    for (int i = 0; i < count - 1; i++) puts(labels[i]);
    return 0;
}
