/* The size and names of each element type. */

#include "tensor.h"

#define TYPE_COUNT (KILN_TYPE_OPTIONAL + 1)

/* Code, bytes, the name in C, the name in messages. */
#define TYPES(X)                                                    \
    X(ONNX_TYPE_UNDEFINED, 0, "undefined", "undefined")             \
    X(ONNX_TYPE_FLOAT, 4, "float", "float32")                       \
    X(ONNX_TYPE_UINT8, 1, "uint8_t", "uint8")                       \
    X(ONNX_TYPE_INT8, 1, "int8_t", "int8")                          \
    X(ONNX_TYPE_UINT16, 2, "uint16_t", "uint16")                    \
    X(ONNX_TYPE_INT16, 2, "int16_t", "int16")                       \
    X(ONNX_TYPE_INT32, 4, "int32_t", "int32")                       \
    X(ONNX_TYPE_INT64, 8, "int64_t", "int64")                       \
    X(ONNX_TYPE_STRING, 8, "const char *", "string")                \
    X(ONNX_TYPE_BOOL, 1, "_Bool", "bool")                           \
    X(ONNX_TYPE_FLOAT16, 2, "_Float16", "float16")                  \
    X(ONNX_TYPE_DOUBLE, 8, "double", "float64")                     \
    X(ONNX_TYPE_UINT32, 4, "uint32_t", "uint32")                    \
    X(ONNX_TYPE_UINT64, 8, "uint64_t", "uint64")                    \
    X(ONNX_TYPE_COMPLEX64, 8, "_Complex float", "complex64")        \
    X(ONNX_TYPE_COMPLEX128, 16, "_Complex double", "complex128")    \
    X(ONNX_TYPE_BFLOAT16, 2, "__bf16", "bfloat16")                  \
    X(ONNX_TYPE_FLOAT8E4M3FN, 1, "f8e4m3fn", "float8_e4m3fn")       \
    X(ONNX_TYPE_FLOAT8E4M3FNUZ, 1, "f8e4m3fnuz", "float8_e4m3fnuz") \
    X(ONNX_TYPE_FLOAT8E5M2, 1, "f8e5m2", "float8_e5m2")             \
    X(ONNX_TYPE_FLOAT8E5M2FNUZ, 1, "f8e5m2fnuz", "float8_e5m2fnuz") \
    X(ONNX_TYPE_UINT4, 1, "u4", "uint4")                            \
    X(ONNX_TYPE_INT4, 1, "i4", "int4")                              \
    X(ONNX_TYPE_FLOAT4E2M1, 1, "f4e2m1", "float4_e2m1fn")           \
    X(ONNX_TYPE_FLOAT8E8M0, 1, "f8e8m0", "float8_e8m0fnu")          \
    X(ONNX_TYPE_UINT2, 1, "u2", "uint2")                            \
    X(ONNX_TYPE_INT2, 1, "i2", "int2")                              \
    X(ONNX_TYPE_FLOAT6E2M3, 1, "f6e2m3", "float6_e2m3fn")           \
    X(ONNX_TYPE_FLOAT6E3M2, 1, "f6e3m2", "float6_e3m2fn")           \
    X(KILN_TYPE_SEQUENCE, sizeof(void *), "sequence", "a sequence") \
    X(KILN_TYPE_OPTIONAL, sizeof(void *), "optional", "an optional")

#define SIZE(code, size, c_name, name) [code] = size,
#define C_NAME(code, size, c_name, name) [code] = c_name,
#define NAME(code, size, c_name, name) [code] = name,

const int OM_DATA_TYPE_SIZE[TYPE_COUNT] = {TYPES(SIZE)};
const char *const OM_DATA_TYPE_NAME[TYPE_COUNT] = {TYPES(C_NAME)};
static const char *const NAMES[TYPE_COUNT] = {TYPES(NAME)};

int64_t kiln_element_size(int64_t type) {
    return 0 <= type && type < TYPE_COUNT ? OM_DATA_TYPE_SIZE[type] : 0;
}

const char *kiln_type_name(int64_t type) {
    return 0 <= type && type < TYPE_COUNT && NAMES[type] ? NAMES[type] : "an unknown type";
}
