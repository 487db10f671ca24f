#include <dirent.h>
#include <unistd.h>

static int thread_count(void) {
    int count = 0;
    DIR *tasks = opendir("/proc/self/task");
    for (struct dirent *task; (task = readdir(tasks));) count += task->d_name[0] != '.';
    closedir(tasks);
    return count;
}

/* A thread that has been joined stays listed for a moment. */
static void await_thread_count(int count) {
    while (thread_count() != count) usleep(1000);
}
