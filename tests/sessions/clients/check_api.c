/* Compiles only if ONNX Runtime's own header agrees with the places that ours gives. */

#include <onnxruntime_c_api.h>
#include <stddef.h>

#define CHECK(name, place, ...) \
    _Static_assert(offsetof(OrtApi, name) == place * sizeof(void *), #name);
ORT_FUNCTIONS(CHECK)
