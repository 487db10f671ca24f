/* A module has no files. model.mjs fetches the weights into its memory. */

#include <errno.h>
#include <stddef.h>

#include "files.h"

int kiln_map_file(const char *path, const char **content, int64_t *bytes) {
    (void)path, (void)content, (void)bytes;
    return ENOSYS;
}

void kiln_unmap_file(const char *content, int64_t bytes) { (void)content, (void)bytes; }
char *kiln_own_path(void) { return NULL; }
