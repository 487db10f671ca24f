/* Runs a model with separate weights, and prints its first output: with the file beside the library,
 * and then with each file that is named. For a file that does not serve, it prints the reason. */

#include "model.h"

static void run(void) {
    float x[40] = {1};
    OMTensor *tensor = omTensorCreate(x, (int64_t[]){1, 40}, 2, ONNX_TYPE_FLOAT);
    OMTensorList *inputs = omTensorListCreate(&tensor, 1), *outputs = run_main_graph(inputs);
    if (outputs) printf("%.9g\n", *(float *)omTensorGetDataPtr(omTensorListGetOmtByIndex(outputs, 0)));
    else puts(kiln_last_error());
    omTensorListDestroy(inputs);
    omTensorListDestroy(outputs);
}

int main(int argc, char **argv) {
    run();
    for (int i = 1; i < argc; i++) {
        KilnWeights *weights = kiln_open_weights(argv[i]);
        kiln_set_thread_weights(weights);
        if (weights) run();
        else puts(kiln_last_error());
        kiln_close_weights(weights);
    }
    run();
    return 0;
}
