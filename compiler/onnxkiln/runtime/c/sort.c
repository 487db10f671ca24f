/* Stable sorting and selection of each row's least keys. */

#include <string.h>

#include "run.h"

#define SHORT_RUN 8       /* sorted by insertion before the merging starts */
#define TASK_KEYS 8192    /* short rows are grouped into tasks of about this many keys */
#define SELECTION_RATIO 8 /* a heap pays when at most one key in this many is wanted */

typedef struct {
    int64_t key, index;
} Entry;

typedef struct {
    const int64_t *keys;
    int64_t *order;
    int64_t rows, length, count, rows_per_task;
    int64_t kept; /* how many keys of a row are sorted: `count` after selection, or all */
} Sort;

static bool precedes(Entry a, Entry b) {
    return (a.key < b.key) | ((a.key == b.key) & (a.index < b.index));
}

/* The heap has its greatest entry on top. */
static void sift_down(Entry *heap, int64_t size, int64_t at, Entry entry) {
    for (int64_t child; (child = 2 * at + 1) < size; at = child) {
        child += child + 1 < size && precedes(heap[child], heap[child + 1]);
        if (!precedes(entry, heap[child])) break;
        heap[at] = heap[child];
    }
    heap[at] = entry;
}

/* `heap` holds the first `size` keys, and ends up with the least. */
static void select_least(Entry *heap, int64_t size, const int64_t *keys, int64_t length) {
    for (int64_t at = size / 2 - 1; at >= 0; at--) sift_down(heap, size, at, heap[at]);
    for (int64_t i = size; i < length; i++) {
        if (keys[i] < heap[0].key) sift_down(heap, size, 0, (Entry){keys[i], i});
    }
}

static void merge(const Entry *from, int64_t middle, int64_t end, Entry *to) {
    int64_t left = 0, right = middle;
    while (left < middle && right < end) {
        bool take_right = precedes(from[right], from[left]);
        *to++ = from[take_right ? right : left];
        right += take_right;
        left += !take_right;
    }
    memcpy(to, from + left, (middle - left) * sizeof *to);
    memcpy(to + (middle - left), from + right, (end - right) * sizeof *to);
}

/* The result is in `entries` or in `spare`. */
static const Entry *merge_sort(Entry *entries, Entry *spare, int64_t size) {
    for (int64_t i = 1; i < size; i++) {
        Entry entry = entries[i];
        int64_t at = i;
        for (; at % SHORT_RUN && precedes(entry, entries[at - 1]); at--) {
            entries[at] = entries[at - 1];
        }
        entries[at] = entry;
    }
    for (int64_t width = SHORT_RUN; width < size; width *= 2) {
        for (int64_t start = 0; start < size; start += 2 * width) {
            int64_t left = size - start;
            merge(entries + start, left < width ? left : width,
                  left < 2 * width ? left : 2 * width, spare + start);
        }
        Entry *merged = spare;
        spare = entries;
        entries = merged;
    }
    return entries;
}

static void sort_rows(const void *args, int64_t task, void *scratch) {
    const Sort *sort = args;
    Entry *entries = scratch;
    int64_t first = task * sort->rows_per_task;
    for (int64_t row = first; row < sort->rows && row < first + sort->rows_per_task; row++) {
        const int64_t *keys = sort->keys + row * sort->length;
        for (int64_t i = 0; i < sort->kept; i++) entries[i] = (Entry){keys[i], i};
        if (sort->kept < sort->length) select_least(entries, sort->kept, keys, sort->length);
        const Entry *sorted = merge_sort(entries, entries + sort->kept, sort->kept);
        int64_t *order = sort->order + row * sort->count;
        for (int64_t i = 0; i < sort->count; i++) order[i] = sorted[i].index;
    }
}

int64_t kiln_sort(KilnRun *run, const int64_t *keys, int64_t *order, int64_t rows, int64_t length,
                  int64_t count) {
    if (count < 0 || count > length) {
        kiln_fail(run, "cannot take {} of {} sorted elements", 2, (int64_t[]){count, length});
        return 1;
    }
    if (rows == 0 || count == 0) return 0;
    int64_t kept = count <= length / SELECTION_RATIO ? count : length;
    Sort sort = {keys, order, rows, length, count, TASK_KEYS / length + 1, kept};
    int64_t tasks = (rows + sort.rows_per_task - 1) / sort.rows_per_task;
    return kiln_parallel(run, sort_rows, &sort, tasks, 2 * kept * sizeof(Entry));
}
