/* omTensorPrint. */

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tensor.h"

/* Tensors may lie at any address. */
#define LOAD(type, address) (*(type *)memcpy(&(type){0}, address, sizeof(type)))

static void print_data(const OMTensor *tensor, const char *data, int64_t axis);

static double from_half(uint16_t bits) {
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    double magnitude = exponent == 31  ? (fraction ? NAN : INFINITY)
                       : exponent == 0 ? ldexp(fraction, -24)
                                       : ldexp(fraction + 1024, exponent - 25);
    return bits >> 15 ? -magnitude : magnitude;
}

static double from_bfloat(uint16_t bits) { return LOAD(float, &(uint32_t){(uint32_t)bits << 16}); }

static void print_element(OM_DATA_TYPE type, const char *at) {
    switch (type) {
    case ONNX_TYPE_FLOAT: printf("%g", LOAD(float, at)); break;
    case ONNX_TYPE_DOUBLE: printf("%g", LOAD(double, at)); break;
    case ONNX_TYPE_FLOAT16: printf("%g", from_half(LOAD(uint16_t, at))); break;
    case ONNX_TYPE_BFLOAT16: printf("%g", from_bfloat(LOAD(uint16_t, at))); break;
    case ONNX_TYPE_INT8: printf("%d", LOAD(int8_t, at)); break;
    case ONNX_TYPE_INT16: printf("%d", LOAD(int16_t, at)); break;
    case ONNX_TYPE_INT32: printf("%d", LOAD(int32_t, at)); break;
    case ONNX_TYPE_INT64: printf("%" PRId64, LOAD(int64_t, at)); break;
    case ONNX_TYPE_UINT8: printf("%u", LOAD(uint8_t, at)); break;
    case ONNX_TYPE_UINT16: printf("%u", LOAD(uint16_t, at)); break;
    case ONNX_TYPE_UINT32: printf("%u", LOAD(uint32_t, at)); break;
    case ONNX_TYPE_UINT64: printf("%" PRIu64, LOAD(uint64_t, at)); break;
    case ONNX_TYPE_BOOL: printf("%s", *at ? "true" : "false"); break;
    case ONNX_TYPE_STRING: printf("\"%s\"", LOAD(char *, at) ?: ""); break;
    case KILN_TYPE_SEQUENCE:
    case KILN_TYPE_OPTIONAL: {
        const OMTensor *element = LOAD(OMTensor *, at);
        if (element) print_data(element, element->data, 0);
        break;
    }
    default:
        printf("0x");
        for (int64_t i = kiln_element_size(type); i > 0; i--) printf("%02x", (uint8_t)at[i - 1]);
    }
}

static void print_data(const OMTensor *tensor, const char *data, int64_t axis) {
    if (axis == tensor->rank) {
        print_element(tensor->type, data);
        return;
    }
    int64_t step = tensor->strides[axis] * kiln_element_size(tensor->type);
    putchar('[');
    for (int64_t i = 0; i < tensor->shape[axis]; i++) {
        if (i > 0) printf(", ");
        print_data(tensor, data + i * step, axis + 1);
    }
    putchar(']');
}

static void print_type(const OMTensor *tensor) {
    for (int64_t axis = 0; axis < tensor->rank; axis++) printf("%" PRId64 "x", tensor->shape[axis]);
    printf("%s", kiln_element_size(tensor->type) ? OM_DATA_TYPE_NAME[tensor->type] : "undefined");
}

static void print_signature(const OMTensor *tensor) {
    print_type(tensor);
    printf(", strides [");
    for (int64_t axis = 0; axis < tensor->rank; axis++) {
        printf("%s%" PRId64, axis ? ", " : "", tensor->strides[axis]);
    }
    printf("], %s data", tensor->owning ? "owns its" : "borrows its");
}

void omTensorPrint(const char *format, const OMTensor *tensor) {
    for (const char *at = format; at && *at; at++) {
        char field = at[0] == '%' ? at[1] : 0;
        if (field == 'e') break;
        if (field != 't' && field != 's' && field != 'd') {
            putchar(*at);
            continue;
        }
        at++;
        if (!tensor || (field == 'd' && !tensor->data)) printf("NULL");
        else if (field == 't') print_type(tensor);
        else if (field == 's') print_signature(tensor);
        else print_data(tensor, tensor->data, 0);
    }
#if defined(_WIN32)
    fflush(stdout); /* the program may have another C library, with a buffer of its own */
#endif
}
