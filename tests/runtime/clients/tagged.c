/* Two models in one program: `twice` adds a float[2] to itself, and `minus` negates a float[3]. */

#include "check.h"
#include "minus/model.h"
#include "twice/model.h"

int main(void) {
    float x[] = {1, 2, 3};
    OMTensorList *two = LIST(omTensorCreate(x, SHAPE(2), ONNX_TYPE_FLOAT));
    OMTensorList *three = LIST(omTensorCreate(x, SHAPE(3), ONNX_TYPE_FLOAT));
    kiln_set_threads_twice(1);
    kiln_set_threads_minus(2);
    omTensorPrint("%d ", omTensorListGetOmtByIndex(run_main_graph_twice(two), 0));
    omTensorPrint("%d\n", omTensorListGetOmtByIndex(run_main_graph_minus(three), 0));

    CHECK(!run_main_graph_minus(two));
    CHECK(*kiln_last_error_minus() && !*kiln_last_error_twice());
    CHECK(strcmp(omQueryEntryPoints_minus(NULL)[1], "run_main_graph_minus") == 0);
    CHECK(strstr(omInputSignature_twice("run_main_graph_twice"), "[2]"));
    CHECK(strstr(omOutputSignature_minus("run_main_graph"), "[3]"));
    CHECK(!omInputSignature_twice("run_main_graph_minus"));
    CHECK(strstr(omCompilationInfo_minus(), "minus"));
    return 0;
}
