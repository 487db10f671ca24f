/* What a compiler's start-up library would bring to a DLL. MinGW's takes minutes to build, and
 * puts its own mathematics before the system's. */

#include <stdarg.h>
#include <stdio.h>
#include <windows.h>

/* The linker lists the constructors and the destructors, each from index 1 to a NULL. */
typedef void Procedure(void);
extern Procedure *const __CTOR_LIST__[], *const __DTOR_LIST__[];

static void call_all(Procedure *const *list) {
    while (*++list) (*list)();
}

BOOL WINAPI kiln_dll_main(HINSTANCE library, DWORD reason, void *is_exiting) {
    (void)library;
    if (reason == DLL_PROCESS_ATTACH) call_all(__CTOR_LIST__);
    if (reason == DLL_PROCESS_DETACH && !is_exiting) call_all(__DTOR_LIST__);
    return TRUE;
}

/* Windows gives each thread a copy of the section .tls, whose parts the linker sorts by name. */
ULONG _tls_index;
__attribute__((section(".tls"))) static char tls_start;
__attribute__((section(".tls$ZZZ"))) static char tls_end;
static const PIMAGE_TLS_CALLBACK no_callbacks[1];
const IMAGE_TLS_DIRECTORY _tls_used = {
    .StartAddressOfRawData = (ULONG_PTR)&tls_start,
    .EndAddressOfRawData = (ULONG_PTR)&tls_end,
    .AddressOfIndex = (ULONG_PTR)&_tls_index,
    .AddressOfCallBacks = (ULONG_PTR)no_callbacks,
};

/* A stack grows one page at a time, so a function with a frame of %rax bytes first calls this. It
 * touches each page, and changes no register. */
__attribute__((naked)) void ___chkstk_ms(void) {
    __asm__("    push %rcx\n"
            "    xor %ecx, %ecx\n"
            "1:  sub $4096, %rcx\n"
            "    test %eax, 16(%rsp, %rcx)\n"
            "    push %rcx\n"
            "    add %rax, %rcx\n"
            "    pop %rcx\n"
            "    jg 1b\n"
            "    pop %rcx\n"
            "    ret\n");
}

/* The Universal C Runtime exports only the general forms of these. */

int vsnprintf(char *to, size_t size, const char *format, va_list values) {
    unsigned options = _CRT_INTERNAL_PRINTF_STANDARD_SNPRINTF_BEHAVIOR;
    return __stdio_common_vsprintf(options, to, size, format, NULL, values);
}

#define WITH_VALUES(call)      \
    va_list values;            \
    va_start(values, format);  \
    int length = call;         \
    va_end(values);            \
    return length

int snprintf(char *to, size_t size, const char *format, ...) {
    WITH_VALUES(vsnprintf(to, size, format, values));
}

int sprintf(char *to, const char *format, ...) {
    WITH_VALUES(vsnprintf(to, INT_MAX, format, values));
}

int printf(const char *format, ...) {
    WITH_VALUES(__stdio_common_vfprintf(0, stdout, format, NULL, values));
}
