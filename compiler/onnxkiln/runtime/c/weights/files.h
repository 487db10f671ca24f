/* What separate weights ask of an operating system. Paths are in UTF-8. */

#pragma once

#include <stdint.h>

/* For reading, and shared with other processes. Gives 0, or a number for errno. */
int kiln_map_file(const char *path, const char **content, int64_t *bytes);
void kiln_unmap_file(const char *content, int64_t bytes);
/* The absolute path of the library or program that holds this code, from malloc; or NULL. */
char *kiln_own_path(void);
