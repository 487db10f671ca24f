/* Chooses the code for this CPU. Like all of the runtime, this is compiled for the oldest ones. */

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "run.h"

#define LIMIT_VARIABLE "ONNXKILN_CPU"
#define COUNT(array) (sizeof(array) / sizeof *(array))

/* A word in the name of a CPU, such as x86-64-v4+avx512vnni. */
typedef struct {
    const char *word;
    unsigned groups;
} Word;

#if defined(__x86_64__)
#include <cpuid.h>
#if defined(__APPLE__)
#include <sys/sysctl.h>
#endif

enum { V2 = 1, V3 = 2, V4 = 4, AVX_VNNI = 8, AVX512_VNNI = 16, AVX512_BF16 = 32 };
static const Word WORDS[] = {
    {"x86-64-v2", V2},     {"x86-64-v3", V2 | V3},      {"x86-64-v4", V2 | V3 | V4},
    {"avxvnni", AVX_VNNI}, {"avx512vnni", AVX512_VNNI}, {"avx512bf16", AVX512_BF16},
};

enum { EAX, EBX, ECX, EDX };
enum { BASIC, EXTENDED, WIDE, WIDER };
static const unsigned LEAVES[][2] = {{1, 0}, {0x80000001, 0}, {7, 0}, {7, 1}};
static const struct {
    const char *name;
    unsigned group, leaf, word, bit;
} FEATURES[] = {
    {"SSE3", V2, BASIC, ECX, 0},
    {"SSSE3", V2, BASIC, ECX, 9},
    {"CMPXCHG16B", V2, BASIC, ECX, 13},
    {"SSE4.1", V2, BASIC, ECX, 19},
    {"SSE4.2", V2, BASIC, ECX, 20},
    {"POPCNT", V2, BASIC, ECX, 23},
    {"LAHF", V2, EXTENDED, ECX, 0},
    {"AVX", V3, BASIC, ECX, 28},
    {"AVX2", V3, WIDE, EBX, 5},
    {"FMA", V3, BASIC, ECX, 12},
    {"MOVBE", V3, BASIC, ECX, 22},
    {"OSXSAVE", V3, BASIC, ECX, 27},
    {"F16C", V3, BASIC, ECX, 29},
    {"BMI1", V3, WIDE, EBX, 3},
    {"BMI2", V3, WIDE, EBX, 8},
    {"LZCNT", V3, EXTENDED, ECX, 5},
    {"AVX-VNNI", AVX_VNNI, WIDER, EAX, 4},
    {"AVX512F", V4, WIDE, EBX, 16},
    {"AVX512DQ", V4, WIDE, EBX, 17},
    {"AVX512CD", V4, WIDE, EBX, 28},
    {"AVX512BW", V4, WIDE, EBX, 30},
    {"AVX512VL", V4, WIDE, EBX, 31},
    {"AVX512-VNNI", AVX512_VNNI, WIDE, ECX, 11},
    {"AVX512-BF16", AVX512_BF16, WIDER, EAX, 5},
};

/* The kernel must also save the wide registers. */
static bool system_saves_vectors(unsigned groups) {
    unsigned enabled, high, needed = groups & V4 ? 0xe6 : 0x06;
    __asm__ volatile("xgetbv" : "=a"(enabled), "=d"(high) : "c"(0));
#if defined(__APPLE__)
    /* macOS enables AVX-512 for a thread only when that first uses it. */
    int has_avx512 = 0;
    size_t size = sizeof has_avx512;
    sysctlbyname("hw.optional.avx512f", &has_avx512, &size, NULL, 0);
    if (has_avx512) enabled |= 0xe0;
#endif
    return (enabled & needed) == needed;
}

static const char *missing_feature(unsigned groups) {
    static unsigned words[COUNT(LEAVES)][4]; /* CPUID is slow, above all in a virtual machine */
    static bool asked;
    for (size_t i = 0; !asked && i < COUNT(LEAVES); i++) {
        unsigned *to = words[i];
        __get_cpuid_count(LEAVES[i][0], LEAVES[i][1], to, to + 1, to + 2, to + 3);
    }
    asked = true;
    for (size_t i = 0; i < COUNT(FEATURES); i++) {
        __auto_type feature = FEATURES[i];
        bool present = words[feature.leaf][feature.word] >> feature.bit & 1;
        if (groups & feature.group && !present) return feature.name;
    }
    bool is_usable = !(groups & V3) || system_saves_vectors(groups);
    return is_usable ? NULL : "the operating system's support for its vectors";
}

#elif defined(__wasm__)
static const Word WORDS[] = {{"wasm32", 1}};

/* An engine refuses the whole module if it lacks any of its instructions. */
static const char *missing_feature(unsigned groups) {
    (void)groups;
    return NULL;
}

#else
#if defined(__APPLE__)
static bool has_dot_product(void) { return true; /* as every Mac has */ }
#else
#include <sys/auxv.h>
static bool has_dot_product(void) { return getauxval(AT_HWCAP) & 1 << 20; /* HWCAP_ASIMDDP */ }
#endif

enum { NEON = 1, DOT_PRODUCT = 2 };
static const Word WORDS[] = {{"aarch64", NEON}, {"dotprod", DOT_PRODUCT}};

static const char *missing_feature(unsigned groups) {
    return groups & DOT_PRODUCT && !has_dot_product() ? "the dot product instructions" : NULL;
}
#endif

/* The groups of features that a CPU's name stands for; 0 if it is no such name. */
static unsigned groups_of(const char *name) {
    size_t length = strcspn(name, "+");
    for (size_t i = 0; i < COUNT(WORDS); i++) {
        if (strncmp(name, WORDS[i].word, length) != 0 || WORDS[i].word[length]) continue;
        if (!name[length]) return WORDS[i].groups;
        unsigned others = groups_of(name + length + 1);
        return others ? WORDS[i].groups | others : 0;
    }
    return 0;
}

static const char *cpu_name(int64_t index) {
    return kiln_text(((const KilnOffset *)kiln_at(kiln_model.cpus))[index]);
}

int64_t kiln_cpu_index = -1;
static const char *least_lacks;

__attribute__((constructor)) static void choose_cpu(void) {
    const char *limit = getenv(LIMIT_VARIABLE);
    unsigned allowed = limit && *limit ? groups_of(limit) : ~0u;
    for (int64_t i = 0; i < kiln_model.cpu_count; i++) {
        unsigned groups = groups_of(cpu_name(i));
        if (!(groups & ~allowed) && !missing_feature(groups)) kiln_cpu_index = i;
    }
    least_lacks = missing_feature(groups_of(cpu_name(0)));
}

const char *kiln_cpu(void) { return kiln_cpu_index < 0 ? NULL : cpu_name(kiln_cpu_index); }

bool kiln_check_cpu(KilnRun *run) {
    if (kiln_cpu_index >= 0) return true;
    if (least_lacks) {
        return kiln_error(run, ENOTSUP, "this library was compiled for %s, but this CPU lacks %s",
                          kiln_text(kiln_model.target), least_lacks);
    }
    return kiln_error(run, ENOTSUP, LIMIT_VARIABLE " must name %s or a higher level, or be unset",
                      cpu_name(0));
}
