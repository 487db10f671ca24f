#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "files.h"

int kiln_map_file(const char *path, const char **content, int64_t *bytes) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return errno;
    int64_t size = lseek(file, 0, SEEK_END); /* glibc 2.17 has no `fstat` to link to */
    void *mapping = size > 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
    int error = size < 0 || mapping == MAP_FAILED ? errno : 0;
    close(file);
    *content = mapping;
    *bytes = size;
    return error;
}

void kiln_unmap_file(const char *content, int64_t bytes) {
    if (bytes) munmap((void *)content, bytes);
}

#if defined(__APPLE__)
#include <dlfcn.h>

static const char *loaded_name(void) {
    Dl_info found;
    return dladdr((void *)loaded_name, &found) ? found.dli_fname : NULL;
}
#else
#include <link.h>

static int find_own_name(struct dl_phdr_info *object, size_t size, void *name) {
    (void)size;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        uintptr_t offset = (uintptr_t)find_own_name - object->dlpi_addr - segment->p_vaddr;
        if (segment->p_type != PT_LOAD || offset >= segment->p_memsz) continue;
        *(const char **)name = object->dlpi_name;
        return 1;
    }
    return 0;
}

/* `dladdr` would need libdl, where glibc is older than 2.34. */
static const char *loaded_name(void) {
    const char *name = NULL;
    dl_iterate_phdr(find_own_name, &name);
    return name;
}
#endif

/* Links are not followed: the file that a store of blobs links to has another name. */
char *kiln_own_path(void) {
    const char *name = loaded_name();
    if (!name || !*name) return realpath("/proc/self/exe", NULL);
    char folder[PATH_MAX] = "", *path;
    if (*name != '/' && !getcwd(folder, sizeof folder)) return NULL;
    size_t size = strlen(folder) + strlen(name) + 2;
    if ((path = malloc(size))) snprintf(path, size, "%s%s%s", folder, *folder ? "/" : "", name);
    return path;
}
