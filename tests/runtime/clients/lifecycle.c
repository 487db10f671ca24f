/* Threads, fork and dlclose, on a library whose model counts, in parallel, each index below n. */

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"
#include "onnxkiln.h"
#include "thread_count.h"

#define CALL(name) ((__typeof__(name) *)dlsym(library, #name))

static void *library;
static atomic_bool stop;

static void run_and_check(int64_t n) {
    OMTensor *input = CALL(omTensorCreate)(&n, NULL, 0, ONNX_TYPE_INT64);
    OMTensorList *inputs = CALL(omTensorListCreate)(&input, 1);
    OMTensorList *outputs = CALL(run_main_graph)(inputs);
    CHECK((n < 0) == !outputs && (n < 0) == (*CALL(kiln_last_error)() != '\0'));
    if (outputs) {
        int64_t *counts = CALL(omTensorGetDataPtr)(CALL(omTensorListGetOmtByIndex)(outputs, 0));
        for (int64_t i = 0; i < n; i++) CHECK(counts[i] == 1);
    }
    CALL(omTensorListDestroy)(inputs);
    CALL(omTensorListDestroy)(outputs);
}

static void *keep_running(void *unused) {
    for (int64_t i = 0; i < 200 || !stop; i++) run_and_check(i * 37 % 101 - 1);
    return unused;
}

static void fork_and_run(void) {
    pid_t child = fork();
    if (child == 0) {
        alarm(60);
        if (library) {
            run_and_check(1000);
            CHECK(thread_count() == 3);
            CHECK(dlclose(library) == 0);
        }
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void open_library(const char *path) { CHECK((library = dlopen(path, RTLD_NOW))); }

static void close_library(const char *path) {
    CHECK(dlclose(library) == 0);
    CHECK(!(library = dlopen(path, RTLD_NOW | RTLD_NOLOAD)));
    await_thread_count(1);
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    alarm(100);
    setenv("ONNXKILN_THREADS", "3", 1);

    open_library(argv[1]);
    run_and_check(1);
    CHECK(thread_count() == 1);
    run_and_check(1000);
    CHECK(thread_count() == 3);
    usleep(20000); /* the workers fall asleep */
    run_and_check(1000);
    CALL(kiln_set_threads)(5);
    run_and_check(1000);
    CHECK(thread_count() == 5);
    CALL(kiln_set_threads)(0);
    run_and_check(1000);
    await_thread_count(3);

    pthread_t callers[3];
    for (int i = 0; i < 3; i++) pthread_create(&callers[i], NULL, keep_running, NULL);
    for (int i = 0; i < 10; i++) fork_and_run();
    stop = true;
    for (int i = 0; i < 3; i++) pthread_join(callers[i], NULL);
    close_library(argv[1]);
    fork_and_run(); /* the library's fork handler has gone with it */

    for (int i = 0; i < 10; i++) {
        open_library(argv[1]);
        run_and_check(100);
        close_library(argv[1]);
    }
    open_library(argv[1]); /* and exit with workers running */
    run_and_check(100);
    return 0;
}
