/* Reads tensors from standard input, runs the model, and writes the outputs' bytes.
   A tensor is its type, rank, size in bytes and shape, as 64-bit numbers, and then its data. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

void *omTensorCreate(void *, const int64_t *, int64_t, int);
void *omTensorListCreate(void **, int64_t);
void *omTensorListGetOmtByIndex(void *, int64_t);
void *omTensorGetDataPtr(void *);
int64_t omTensorGetBufferSize(void *);
void *run_main_graph(void *);

int main(void) {
    void *inputs[8], *tensor;
    int64_t count = 0, head[3], shape[8];
    while (fread(head, 8, 3, stdin) == 3) {
        void *data = malloc(head[2]);
        if (fread(shape, 8, head[1], stdin) + fread(data, 1, head[2], stdin) != head[1] + head[2]) return 2;
        inputs[count++] = omTensorCreate(data, shape, head[1], head[0]);
    }
    void *outputs = run_main_graph(omTensorListCreate(inputs, count));
    if (!outputs) return 1;
    for (int64_t i = 0; (tensor = omTensorListGetOmtByIndex(outputs, i)); i++)
        fwrite(omTensorGetDataPtr(tensor), 1, omTensorGetBufferSize(tensor), stdout);
    return 0;
}
