/* run_file REQUEST REPLY: runs the model on the sequence of inputs in one file, and writes the
 * sequence of outputs, or a message, to the other. support/platforms.py describes the format. */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "onnxkiln.h"

static FILE *file;

static void *read_bytes(void *to, int64_t size) {
    if (size && fread(to, size, 1, file) != 1) exit(2);
    return to;
}

static int64_t read_word(void) { return *(int64_t *)read_bytes(&(int64_t){0}, 8); }
static void write_word(int64_t word) { fwrite(&word, 8, 1, file); }

static OMTensor *read_value(void) {
    int64_t type = read_word(), rank = read_word(), shape[16];
    OMTensor *tensor = omTensorCreateEmpty(read_bytes(shape, 8 * rank), rank, type);
    void *data = omTensorGetDataPtr(tensor);
    int64_t count = omTensorGetNumElems(tensor);
    if (type >= KILN_TYPE_SEQUENCE) {
        for (int64_t i = 0; i < count; i++) ((OMTensor **)data)[i] = read_value();
    } else if (type == ONNX_TYPE_STRING) {
        for (int64_t i = 0; i < count; i++) {
            int64_t length = read_word();
            ((char **)data)[i] = read_bytes(calloc(length + 1, 1), length);
        }
    } else {
        read_bytes(data, count * OM_DATA_TYPE_SIZE[type]);
    }
    return tensor;
}

static void write_value(const OMTensor *tensor) {
    int64_t type = omTensorGetDataType(tensor), count = omTensorGetNumElems(tensor);
    void *data = omTensorGetDataPtr(tensor);
    write_word(type);
    write_word(omTensorGetRank(tensor));
    fwrite(omTensorGetShape(tensor), 8, omTensorGetRank(tensor), file);
    if (type >= KILN_TYPE_SEQUENCE) {
        for (int64_t i = 0; i < count; i++) write_value(((OMTensor **)data)[i]);
    } else if (type == ONNX_TYPE_STRING) {
        for (int64_t i = 0; i < count; i++) {
            write_word(strlen(((char **)data)[i]));
            fputs(((char **)data)[i], file);
        }
    } else {
        fwrite(data, 1, omTensorGetBufferSize(tensor), file);
    }
}

int main(int argc, char **argv) {
    if (argc != 3 || !(file = fopen(argv[1], "rb"))) return 2;
    OMTensor *given = read_value();
    OMTensorList *inputs = omTensorListCreate(omTensorGetDataPtr(given), omTensorGetNumElems(given));
    OMTensorList *outputs = run_main_graph(inputs);
    if (!(file = fopen(argv[2], "wb"))) return 2;
    if (outputs) {
        int64_t count = omTensorListGetSize(outputs);
        write_value(omTensorCreate(omTensorListGetOmtArray(outputs), &count, 1, KILN_TYPE_SEQUENCE));
    } else {
        write_value(omTensorCreate(&(const char *){kiln_last_error()}, NULL, 0, ONNX_TYPE_STRING));
    }
    printf("%s\n", kiln_cpu() ? kiln_cpu() : "none");
    return fclose(file);
}
