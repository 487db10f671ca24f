/* How many CPUs this process may use. */

#include <sched.h>
#include <stdio.h>
#include <unistd.h>

#include "run.h"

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
