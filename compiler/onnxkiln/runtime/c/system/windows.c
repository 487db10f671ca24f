/* Windows 10 and later, with the Universal C Runtime. */

#include <locale.h>
#include <malloc.h>
#include <process.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

#include "../system.h"
#include "../tensor.h"

#define STACK_BYTES (1 << 20)

int64_t kiln_usable_cpus(void) {
    DWORD_PTR allowed, all;
    bool known = GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed;
    return known ? __builtin_popcountll(allowed) : GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
}

static HMODULE this_library(DWORD flags) {
    HMODULE library = NULL;
    flags |= GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS;
    GetModuleHandleExW(flags, (const void *)this_library, &library);
    return library;
}

static unsigned __stdcall serve(void *number) {
    kiln_serve((intptr_t)number);
    return 0;
}

/* A library cannot wait for a thread while it is being unloaded. So each keeps it loaded. */
bool kiln_start_thread(uintptr_t *thread, intptr_t number) {
    HMODULE held = this_library(0);
    unsigned flags = STACK_SIZE_PARAM_IS_A_RESERVATION;
    *thread = _beginthreadex(NULL, STACK_BYTES, serve, (void *)number, flags, NULL);
    if (!*thread) FreeLibrary(held);
    return *thread != 0;
}

void kiln_join_thread(uintptr_t thread) {
    WaitForSingleObject((HANDLE)thread, INFINITE);
    CloseHandle((HANDLE)thread);
    FreeLibrary(this_library(GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT));
}

void kiln_yield(void) { SwitchToThread(); }

void kiln_sleep_on(atomic_uint *word, unsigned seen) {
    WaitOnAddress(word, &seen, sizeof seen, INFINITE);
}

void kiln_wake_all(atomic_uint *word) { WakeByAddressAll(word); }

void *kiln_allocate_aligned(int64_t *bytes) { return _aligned_malloc(*bytes, KILN_ALIGNMENT); }

void kiln_free_aligned(void *data, int64_t bytes) {
    (void)bytes;
    _aligned_free(data);
}

void kiln_prefer_huge_pages(const void *start, int64_t bytes) { (void)start, (void)bytes; }
void kiln_release_pages(const void *start, int64_t bytes) { (void)start, (void)bytes; }
void kiln_expect_allocations(int64_t bytes) { (void)bytes; }

int64_t kiln_nanoseconds(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&rate);
    int64_t seconds = ticks.QuadPart / rate.QuadPart, rest = ticks.QuadPart % rate.QuadPart;
    return seconds * 1000000000 + rest * 1000000000 / rate.QuadPart;
}

uint64_t kiln_process_number(void) { return GetCurrentProcessId(); }

typedef struct {
    int sharing; /* whether the thread followed the process's locale */
    char name[];
} Locale;

void *kiln_enter_c_locale(void) {
    int sharing = _configthreadlocale(_ENABLE_PER_THREAD_LOCALE);
    const char *name = setlocale(LC_NUMERIC, NULL);
    Locale *previous = malloc(sizeof *previous + strlen(name) + 1);
    if (!previous) {
        _configthreadlocale(sharing);
        return NULL;
    }
    previous->sharing = sharing;
    strcpy(previous->name, name);
    setlocale(LC_NUMERIC, "C");
    return previous;
}

void kiln_leave_c_locale(void *previous) {
    Locale *locale = previous;
    setlocale(LC_NUMERIC, locale->name);
    _configthreadlocale(locale->sharing);
    free(locale);
}
