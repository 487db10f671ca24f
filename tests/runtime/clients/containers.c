/* Strings, sequences and optionals. The model returns its three inputs. */

#include "check.h"
#include "model.h"

static OMTensor *holding(OM_DATA_TYPE type, OMTensor **elements, int64_t count) {
    OMTensor *container = omTensorCreateEmpty(&count, 1, type);
    OMTensor **held = omTensorGetDataPtr(container);
    for (int64_t i = 0; i < count; i++) held[i] = elements[i];
    return container;
}

static OMTensor *floats(int64_t count) {
    static float data[] = {1, 2, 3};
    return omTensorCreate(data, &count, 1, ONNX_TYPE_FLOAT);
}

static void show(const char **texts, OMTensor *sequence, OMTensor *optional) {
    OMTensor *strings = omTensorCreate(texts, SHAPE(2), ONNX_TYPE_STRING);
    OMTensorList *inputs = LIST(strings, sequence, optional);
    OMTensorList *outputs = run_main_graph(inputs);
    omTensorListDestroy(inputs);
    if (!outputs) puts(kiln_last_error());
    for (int i = 0; outputs && i < 3; i++) {
        omTensorPrint(i < 2 ? "%d " : "%d\n", omTensorListGetOmtByIndex(outputs, i));
    }
    omTensorListDestroy(outputs);
}

#define SEQUENCE(...) \
    holding(KILN_TYPE_SEQUENCE, (OMTensor *[]){__VA_ARGS__}, \
            sizeof((OMTensor *[]){__VA_ARGS__}) / sizeof(OMTensor *))
#define NOTHING(type) holding(type, NULL, 0)

int main(void) {
    const char *texts[] = {"one", ""};
    OMTensor *present = holding(KILN_TYPE_OPTIONAL, (OMTensor *[]){floats(2)}, 1);
    show(texts, SEQUENCE(floats(3), floats(0), floats(1)), present);
    show(texts, NOTHING(KILN_TYPE_SEQUENCE), NOTHING(KILN_TYPE_OPTIONAL));

    show((const char *[]){"one", NULL}, NOTHING(KILN_TYPE_SEQUENCE), NOTHING(KILN_TYPE_OPTIONAL));
    show(texts, floats(1), NOTHING(KILN_TYPE_OPTIONAL));
    show(texts, SEQUENCE(floats(1), NULL), NOTHING(KILN_TYPE_OPTIONAL));
    OMTensor *two = holding(KILN_TYPE_OPTIONAL, (OMTensor *[]){floats(2), floats(2)}, 2);
    show(texts, NOTHING(KILN_TYPE_SEQUENCE), two);
    return 0;
}
