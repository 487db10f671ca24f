/* What linux.c does. macOS has neither quotas nor huge pages to ask for. */

#include <unistd.h>

#include "../system.h"

int64_t kiln_usable_cpus(void) { return sysconf(_SC_NPROCESSORS_ONLN); }

void kiln_prefer_huge_pages(const void *start, int64_t bytes) { (void)start, (void)bytes; }
void kiln_release_pages(const void *start, int64_t bytes) { (void)start, (void)bytes; }
