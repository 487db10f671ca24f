/* For a library that has its weights inside it. */

#include "../run.h"

const char *kiln_find_weights(KilnRun *run) {
    (void)run;
    return kiln_start_of_weights();
}
