/* Runs the model on made-up inputs, and prints the type of each output.
 *
 *     @BUILD@
 *     ./example [SIZE]        SIZE is given to every dimension that varies
 */

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"

/* The sizes that vary, and values for them that the model is likely to accept. */
static const char *const names[] = {@NAMES@NULL};
static int64_t choices[][sizeof names / sizeof *names] = {@CHOICES@};

/* A tensor that repeats `values`, or with none holds zeros. */
OMTensor *filled(const int64_t *shape, int64_t rank, OM_DATA_TYPE type, const void *values,
                 int64_t count) {
    OMTensor *tensor = omTensorCreateEmpty(shape, rank, type);
    if (!tensor) {
        perror("omTensorCreateEmpty");
        exit(1);
    }
    char *data = omTensorGetDataPtr(tensor);
    int64_t bytes = omTensorGetBufferSize(tensor), elements = omTensorGetNumElems(tensor);
    memset(data, 0, bytes);
    for (int64_t i = 0; count && i < elements; i++) {
        int64_t size = bytes / elements;
        memcpy(data + i * size, (const char *)values + i % count * size, size);
    }
    return tensor;
}

/* Gives NULL if the model refuses the inputs. */
static OMTensorList *run(const int64_t *sizes, int number) {
    /* To pass data of your own without a copy, use omTensorCreate. */
    OMTensor *tensors[] = {
@INPUTS@        NULL,
    };
    OMTensorList *inputs = omTensorListCreate(tensors, sizeof tensors / sizeof *tensors - 1);
    OMTensorList *outputs = @RUN@inputs);
    omTensorListDestroy(inputs);
    for (int i = 0; outputs && names[i]; i++) printf("%s = %lld\n", names[i], (long long)sizes[i]);
    (void)number;
    return outputs;
}

int main(int argc, char **argv) {
    printf("inputs: %s\n", omInputSignature(@ENTRY@));
    size_t count = argc > 1 ? 1 : sizeof choices / sizeof *choices;
    for (int i = 0; argc > 1 && names[i]; i++) choices[0][i] = atoll(argv[1]);

    /* First on zeros and empty strings, then on ones. */
    OMTensorList *outputs = NULL;
    for (size_t i = 0; !outputs && i < 2 * count; i++) outputs = run(choices[i % count], i / count);
    if (!outputs) {
        fprintf(stderr, "the run failed: %s\n", kiln_last_error@SUFFIX@());
        return 1;
    }
    for (int64_t i = 0; i < omTensorListGetSize(outputs); i++) {
        printf("output %lld: ", (long long)i);
        fflush(stdout); /* on Windows the library may have a buffer of its own */
        omTensorPrint("%t\n", omTensorListGetOmtByIndex(outputs, i));
    }
    omTensorListDestroy(outputs);
    return 0;
}
