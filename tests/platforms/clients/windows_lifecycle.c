/* Threads and FreeLibrary, on a model that gives float[N, 512] doubled. */

#include <windows.h>
#include <tlhelp32.h>

#include "check.h"
#include "onnxkiln.h"

#define CALL(name) ((__typeof__(name) *)(void *)GetProcAddress(library, #name))
enum { ROWS = 512, COLUMNS = 512 };

static HMODULE library;
static float x[ROWS][COLUMNS];

static int thread_count(void) {
    HANDLE threads = CreateToolhelp32Snapshot(TH32CS_SNAPTHREAD, 0);
    THREADENTRY32 entry = {.dwSize = sizeof entry};
    int count = 0;
    for (BOOL more = Thread32First(threads, &entry); more; more = Thread32Next(threads, &entry)) {
        count += entry.th32OwnerProcessID == GetCurrentProcessId();
    }
    CloseHandle(threads);
    return count;
}

/* With any other number of columns it must fail, and say so to this thread alone. */
static void run_and_check(int64_t columns) {
    OMTensor *input = CALL(omTensorCreate)(x, SHAPE(ROWS, columns), ONNX_TYPE_FLOAT);
    OMTensorList *inputs = CALL(omTensorListCreate)(&input, 1);
    OMTensorList *outputs = CALL(run_main_graph)(inputs);
    Sleep(1);
    CHECK((columns != COLUMNS) == !outputs && !outputs == (*CALL(kiln_last_error)() != '\0'));
    if (outputs) {
        float *y = CALL(omTensorGetDataPtr)(CALL(omTensorListGetOmtByIndex)(outputs, 0));
        for (int i = 0; i < ROWS * COLUMNS; i++) CHECK(y[i] == 2 * i);
    }
    CALL(omTensorListDestroy)(inputs);
    CALL(omTensorListDestroy)(outputs);
}

static DWORD WINAPI keep_running(void *columns) {
    for (int i = 0; i < 20; i++) run_and_check((intptr_t)columns);
    return 0;
}

int main(void) {
    for (int i = 0; i < ROWS * COLUMNS; i++) x[i / COLUMNS][i % COLUMNS] = i;
    for (int round = 0; round < 2; round++) {
        CHECK((library = LoadLibraryA("model.dll")));
        CALL(kiln_set_threads)(3);
        run_and_check(COLUMNS);
        CHECK(thread_count() == 3);
        Sleep(20); /* the workers fall asleep */
        run_and_check(COLUMNS);

        HANDLE callers[3];
        for (intptr_t i = 0; i < 3; i++) {
            callers[i] = CreateThread(NULL, 0, keep_running, (void *)(COLUMNS - i / 2), 0, NULL);
        }
        WaitForMultipleObjects(3, callers, TRUE, INFINITE);
        CALL(kiln_set_threads)(1);
        CHECK(FreeLibrary(library) && !GetModuleHandleA("model.dll"));
        while (thread_count() != 1) Sleep(1);
    }

    CHECK((library = LoadLibraryA("model.dll")));
    CALL(kiln_set_threads)(3);
    run_and_check(COLUMNS);
    CHECK(FreeLibrary(library) && GetModuleHandleA("model.dll")); /* and exit with its workers */
    return 0;
}
