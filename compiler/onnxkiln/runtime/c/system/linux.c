/* What Linux offers with any C library: advice on pages, and how many CPUs this process may use. */

#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../memory.h"
#include "../system.h"
#include "../tensor.h"

#define CGROUPS "/sys/fs/cgroup"

void kiln_prefer_huge_pages(const void *start, int64_t bytes) {
    int64_t first = kiln_round_up((uintptr_t)start, KILN_HUGE_PAGE);
    int64_t end = ((uintptr_t)start + bytes) / KILN_HUGE_PAGE * KILN_HUGE_PAGE;
    if (first < end) madvise((void *)first, end - first, MADV_HUGEPAGE);
}

/* Only a file's pages come back as they were. A packed program's would be zeros. */
void kiln_release_pages(const void *start, int64_t bytes) {
    uintptr_t page = sysconf(_SC_PAGESIZE), first = kiln_round_up((uintptr_t)start, page);
    uintptr_t end = ((uintptr_t)start + bytes) / page * page, low, high, inode;
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps) return;
    char access[5];
    const char *format = "%" SCNxPTR "-%" SCNxPTR " %4s %*s %*s %" SCNuPTR "%*[^\n]";
    while (fscanf(maps, format, &low, &high, access, &inode) == 4) {
        low = low > first ? low : first, high = high < end ? high : end;
        if (low < high && inode && access[1] != 'w') madvise((void *)low, high - low, MADV_DONTNEED);
    }
    fclose(maps);
}

/* Reads as many numbers as the file starts with, up to two. */
static void read_numbers(const char *folder, const char *name, int64_t *first, int64_t *second) {
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s/%s", folder, name) >= (int)sizeof path) return;
    FILE *file = fopen(path, "re");
    if (!file) return;
    if (fscanf(file, "%" SCNd64, first) == 1 && second) (void)!fscanf(file, "%" SCNd64, second);
    fclose(file);
}

/* `cpus`, or the quota of one group, rounded up, if that is less. */
static int64_t within_quota(int64_t cpus, const char *folder) {
    int64_t quota = 0, period = 0;
    read_numbers(folder, "cpu.max", &quota, &period); /* version 2 */
    read_numbers(folder, "cpu.cfs_quota_us", &quota, NULL);
    read_numbers(folder, "cpu.cfs_period_us", &period, NULL);
    int64_t allowed = quota > 0 && period > 0 ? (quota + period - 1) / period : cpus;
    return allowed < cpus ? allowed : cpus;
}

/* The quotas of a group and of all above it apply. */
static int64_t within_quotas(int64_t cpus, const char *mount, const char *group) {
    char folder[PATH_MAX];
    /* A container may have its own group mounted as the root, and yet be told its whole path. */
    for (;; group = strchrnul(group + 1, '/')) {
        snprintf(folder, sizeof folder, "%s%s", mount, group);
        if (!*group || access(folder, F_OK) == 0) break;
    }
    for (; strlen(folder) >= strlen(mount); *strrchr(folder, '/') = 0) {
        cpus = within_quota(cpus, folder);
    }
    return cpus;
}

static bool names_cpu(char *controllers) {
    for (char *name; (name = strsep(&controllers, ","));) {
        if (strcmp(name, "cpu") == 0) return true;
    }
    return false;
}

int64_t kiln_usable_cpus(void) {
    cpu_set_t allowed;
    bool known = sched_getaffinity(0, sizeof allowed, &allowed) == 0;
    int64_t cpus = known ? CPU_COUNT(&allowed) : sysconf(_SC_NPROCESSORS_ONLN);
    cpus = within_quota(cpus, CGROUPS); /* even where there is no /proc */
    FILE *groups = fopen("/proc/self/cgroup", "re");
    if (!groups) return cpus;
    /* Each line is NUMBER:CONTROLLERS:GROUP. That of version 2 names no controllers. */
    for (char line[PATH_MAX], *rest; (rest = fgets(line, sizeof line, groups));) {
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
        if (!group) continue;
        if (!*controllers) cpus = within_quotas(cpus, CGROUPS, group);
        else if (names_cpu(controllers)) cpus = within_quotas(cpus, CGROUPS "/cpu", group);
    }
    fclose(groups);
    return cpus;
}
