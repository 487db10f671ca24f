/* Time and work by kernel, in libraries compiled with `profile`. */

#include <string.h>

#include "run.h"

void kiln_profile(KilnRun *run, int64_t point, int64_t flops, int64_t bytes) {
    if (point < 0 || point >= kiln_model.kernel_count) return;
    int64_t now = kiln_nanoseconds();
    KilnKernelTotals *totals = &run->totals[point];
    totals->calls++;
    totals->nanoseconds += now - run->last_profile_time;
    totals->flops += flops;
    totals->bytes += bytes;
    run->last_profile_time = now;
}

/* Private, for the Python loader: adds each kernel's totals over the finished runs, and resets. */
KILN_EXPORT void kiln_take_profile(KilnKernelTotals *sums) {
    KilnRun *run = kiln_take_idle_run();
    if (!run) return;
    for (int64_t i = 0; i < kiln_model.kernel_count; i++) {
        sums[i].calls += run->totals[i].calls;
        sums[i].nanoseconds += run->totals[i].nanoseconds;
        sums[i].flops += run->totals[i].flops;
        sums[i].bytes += run->totals[i].bytes;
    }
    memset(run->totals, 0, kiln_model.kernel_count * sizeof *run->totals);
    kiln_take_profile(sums); /* the other idle runs, while this one is held */
    kiln_release_run(run);
}
