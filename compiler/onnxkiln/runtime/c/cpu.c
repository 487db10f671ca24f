/* What this machine offers. Like all of the runtime, this is compiled for the oldest CPUs. */

#include <errno.h>
#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "run.h"

#if defined(__x86_64__)
#include <cpuid.h>

enum { EAX, EBX, ECX, EDX };

static const struct {
    const char *name;
    int level;
    bool is_dot_product; /* needed by that level alone, and only where the model uses it */
    unsigned leaf, subleaf, word, bit;
} FEATURES[] = {
    {"SSE3", 2, false, 1, 0, ECX, 0},          {"SSSE3", 2, false, 1, 0, ECX, 9},
    {"CMPXCHG16B", 2, false, 1, 0, ECX, 13},   {"SSE4.1", 2, false, 1, 0, ECX, 19},
    {"SSE4.2", 2, false, 1, 0, ECX, 20},       {"POPCNT", 2, false, 1, 0, ECX, 23},
    {"LAHF", 2, false, 0x80000001, 0, ECX, 0}, {"AVX", 3, false, 1, 0, ECX, 28},
    {"AVX2", 3, false, 7, 0, EBX, 5},          {"FMA", 3, false, 1, 0, ECX, 12},
    {"MOVBE", 3, false, 1, 0, ECX, 22},        {"OSXSAVE", 3, false, 1, 0, ECX, 27},
    {"F16C", 3, false, 1, 0, ECX, 29},         {"BMI1", 3, false, 7, 0, EBX, 3},
    {"BMI2", 3, false, 7, 0, EBX, 8},          {"LZCNT", 3, false, 0x80000001, 0, ECX, 5},
    {"AVX-VNNI", 3, true, 7, 1, EAX, 4},       {"AVX512F", 4, false, 7, 0, EBX, 16},
    {"AVX512DQ", 4, false, 7, 0, EBX, 17},     {"AVX512CD", 4, false, 7, 0, EBX, 28},
    {"AVX512BW", 4, false, 7, 0, EBX, 30},     {"AVX512VL", 4, false, 7, 0, EBX, 31},
    {"AVX512-VNNI", 4, true, 7, 0, ECX, 11},
};

static const char *missing_feature(void) {
    int64_t level = kiln_model.cpu_level;
    for (size_t i = 0; i < sizeof FEATURES / sizeof *FEATURES; i++) {
        __auto_type feature = FEATURES[i];
        bool needed = feature.is_dot_product ? kiln_model.cpu_dot_product && feature.level == level
                                             : feature.level <= level;
        if (!needed) continue;
        unsigned words[4] = {0};
        __get_cpuid_count(feature.leaf, feature.subleaf, words, words + 1, words + 2, words + 3);
        if (!(words[feature.word] >> feature.bit & 1)) return feature.name;
    }
    if (level < 3) return NULL;
    /* The kernel must also save the wide registers. */
    unsigned enabled, high, needed = level == 3 ? 0x06 : 0xe6;
    __asm__ volatile("xgetbv" : "=a"(enabled), "=d"(high) : "c"(0));
    return (enabled & needed) == needed ? NULL : "the operating system's support for its vectors";
}

#else
#include <sys/auxv.h>

static const char *missing_feature(void) {
    unsigned long dot_product = 1 << 20; /* HWCAP_ASIMDDP */
    bool missing = kiln_model.cpu_dot_product && !(getauxval(AT_HWCAP) & dot_product);
    return missing ? "the dot product instructions" : NULL;
}
#endif

bool kiln_check_cpu(KilnRun *run) {
    static atomic_bool passed; /* CPUID is slow, above all in a virtual machine */
    if (passed) return true;
    const char *missing = missing_feature();
    if (!missing) return passed = true;
    return kiln_error(run, ENOTSUP, "this library was compiled for %s, but this CPU lacks %s",
                      kiln_text(kiln_model.target), missing);
}

/* The CPU quota of a container, rounded up; 0 if it has none. */
static int64_t cpu_quota(void) {
    FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
    if (!file) return 0;
    int64_t quota, period;
    bool limited = fscanf(file, "%" SCNd64 " %" SCNd64, &quota, &period) == 2 && period > 0;
    fclose(file);
    return limited ? (quota + period - 1) / period : 0;
}

int64_t kiln_usable_cpus(void) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    int64_t cpus = known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    int64_t quota = cpu_quota();
    return 0 < quota && quota < cpus ? quota : cpus;
}
