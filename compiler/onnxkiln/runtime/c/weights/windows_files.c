#include <errno.h>
#include <stdlib.h>
#include <windows.h>

#include "files.h"

#define LONGEST_PATH 32768

static int last_error(void) {
    DWORD error = GetLastError();
    if (error == ERROR_FILE_NOT_FOUND || error == ERROR_PATH_NOT_FOUND) return ENOENT;
    return error == ERROR_ACCESS_DENIED || error == ERROR_SHARING_VIOLATION ? EACCES : EIO;
}

static int map(HANDLE file, const char **content, int64_t *bytes) {
    LARGE_INTEGER size;
    if (!GetFileSizeEx(file, &size)) return last_error();
    *content = NULL;
    if (!(*bytes = size.QuadPart)) return 0;
    HANDLE mapping = CreateFileMappingW(file, NULL, PAGE_READONLY, 0, 0, NULL);
    if (!mapping) return last_error();
    *content = MapViewOfFile(mapping, FILE_MAP_READ, 0, 0, 0);
    CloseHandle(mapping);
    return *content ? 0 : ENOMEM;
}

int kiln_map_file(const char *path, const char **content, int64_t *bytes) {
    wchar_t *wide = malloc(LONGEST_PATH * sizeof *wide);
    if (!wide) return ENOMEM;
    int error = MultiByteToWideChar(CP_UTF8, 0, path, -1, wide, LONGEST_PATH) ? 0 : ENAMETOOLONG;
    if (!error) {
        DWORD sharing = FILE_SHARE_READ | FILE_SHARE_DELETE;
        HANDLE file = CreateFileW(wide, GENERIC_READ, sharing, NULL, OPEN_EXISTING, 0, NULL);
        error = file == INVALID_HANDLE_VALUE ? last_error() : map(file, content, bytes);
        if (file != INVALID_HANDLE_VALUE) CloseHandle(file);
    }
    free(wide);
    return error;
}

void kiln_unmap_file(const char *content, int64_t bytes) {
    if (bytes) UnmapViewOfFile(content);
}

char *kiln_own_path(void) {
    HMODULE library = NULL;
    DWORD flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT;
    GetModuleHandleExW(flags, (const void *)kiln_own_path, &library);
    wchar_t *wide = malloc(LONGEST_PATH * sizeof *wide);
    int size = wide ? 3 * GetModuleFileNameW(library, wide, LONGEST_PATH) + 1 : 1;
    char *path = size > 1 ? malloc(size) : NULL;
    if (path) WideCharToMultiByte(CP_UTF8, 0, wide, -1, path, size, NULL, NULL);
    free(wide);
    return path;
}
