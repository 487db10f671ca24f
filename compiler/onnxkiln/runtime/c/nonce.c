/* The numbers that random operators draw their streams from. They are no secrets. */

#include "run.h"

/* One step of SplitMix64. */
static uint64_t mix(uint64_t x) {
    x += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

uint64_t kiln_nonce(KilnRun *run, int64_t reproducible) {
    static _Atomic uint64_t drawn;
    if (reproducible) return mix(run->nonces++);
    /* The address tells libraries apart, and the process's number the children of one fork. */
    uint64_t origin = mix((uintptr_t)&drawn) ^ kiln_process_number();
    return mix(mix(mix(origin) ^ kiln_nanoseconds()) ^ drawn++);
}
