/* Threads and fork, on a model that gives float[N, 512] doubled. macOS has the same runtime. */

#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "onnxkiln.h"
#include "thread_count.h"

enum { ROWS = 512, COLUMNS = 512 };

static float x[ROWS][COLUMNS];
static atomic_bool stop;

static void run_and_check(void) {
    OMTensorList *inputs = LIST(omTensorCreate(x, SHAPE(ROWS, COLUMNS), ONNX_TYPE_FLOAT));
    OMTensorList *outputs = run_main_graph(inputs);
    CHECK(outputs);
    float *y = omTensorGetDataPtr(omTensorListGetOmtByIndex(outputs, 0));
    for (int i = 0; i < ROWS * COLUMNS; i++) CHECK(y[i] == 2 * i);
    omTensorListDestroy(inputs);
    omTensorListDestroy(outputs);
}

static void run_rest_and_run(void) {
    run_and_check();
    usleep(5000); /* the workers fall asleep */
    run_and_check();
}

static void *keep_running(void *unused) {
    while (!stop) run_rest_and_run();
    return unused;
}

static void fork_and_run(void) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        run_rest_and_run();
        CHECK(thread_count() == 3);
        exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

int main(void) {
    alarm(100);
    for (int i = 0; i < ROWS * COLUMNS; i++) x[i / COLUMNS][i % COLUMNS] = i;
    kiln_set_threads(3);
    run_rest_and_run();
    CHECK(thread_count() == 3);

    pthread_t callers[2];
    for (int i = 0; i < 2; i++) pthread_create(&callers[i], NULL, keep_running, NULL);
    for (int i = 0; i < 10; i++) fork_and_run();
    stop = true;
    for (int i = 0; i < 2; i++) pthread_join(callers[i], NULL);

    kiln_set_threads(1);
    await_thread_count(1);
    kiln_set_threads(3);
    run_and_check(); /* and exit with workers running */
    return 0;
}
