/* Generated code sees a string as a number, equal for equal strings. The model's constants come
 * first, and the other strings that a run is given or makes are numbered after them. */

#include <errno.h>
#include <string.h>

#include "interning.h"

#define BATCH 32
#define LEAST_SHARED 512

/* An element of a tensor of strings. It takes eight bytes even where a pointer takes four. */
typedef union {
    const char *text;
    int64_t id;
} Cell;

static KilnOffset constant_offset(int64_t id) {
    return ((const KilnOffset *)kiln_at(kiln_model.strings))[id];
}

const char *kiln_constant_text(int64_t id) { return kiln_text(llabs(constant_offset(id))); }

/* FNV-1a, as linking/description.py has it for the constants. */
static uint64_t hash_of(const char *text) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *at = text; *at; at++) hash = (hash ^ (uint8_t)*at) * 0x100000001b3;
    return hash ^ hash >> 32;
}

static int64_t find_constant(const char *text, uint64_t hash) {
    const int64_t *table = kiln_at(kiln_model.string_table);
    for (;; hash++) {
        int64_t id = table[hash & (kiln_model.string_cells - 1)];
        if (id < 0 || strcmp(text, kiln_constant_text(id)) == 0) return id;
    }
}

/* The cell of the table that holds `text`, or else the vacant one where it belongs. */
static int64_t *find_cell(const KilnStrings *strings, const char *text, uint64_t hash) {
    for (;; hash++) {
        int64_t *cell = &strings->table[hash & (2 * strings->capacity - 1)];
        if (!*cell || strcmp(strings->texts[*cell - 1], text) == 0) return cell;
    }
}

static bool make_room(KilnRun *run) {
    KilnStrings old = run->strings;
    if (old.count < old.capacity) return true;
    int64_t capacity = 2 * old.capacity ?: 64, table_bytes = 2 * capacity * sizeof *old.table;
    KilnStrings grown = {kiln_temporary(run, capacity * sizeof *old.texts),
                         kiln_temporary(run, table_bytes), old.count, capacity};
    if (!grown.texts || !grown.table) return false;
    memset(grown.table, 0, table_bytes);
    for (int64_t i = 0; i < old.count; i++) {
        grown.texts[i] = old.texts[i];
        *find_cell(&grown, old.texts[i], hash_of(old.texts[i])) = i + 1;
    }
    run->strings = grown;
    return true;
}

static int64_t number_of(KilnRun *run, const char *text, uint64_t hash) {
    int64_t id = find_constant(text, hash);
    if (id >= 0 || !make_room(run)) return id;
    KilnStrings *strings = &run->strings;
    int64_t *cell = find_cell(strings, text, hash);
    if (!*cell) {
        strings->texts[strings->count] = text;
        *cell = ++strings->count;
    }
    return kiln_model.string_count + *cell - 1;
}

int64_t kiln_string_number(KilnRun *run, const char *text) { return number_of(run, text, hash_of(text)); }

char *kiln_append_text(char *to, const char *text) {
    size_t length = strlen(text);
    return (char *)memcpy(to, text, length + 1) + length;
}

/* Each step waits for memory, so it is taken for a whole batch, whose waits then overlap. */
static void fetch_constants(const uint64_t *hashes, int64_t count) {
    const int64_t *table = kiln_at(kiln_model.string_table);
    int64_t ids[BATCH];
    for (int64_t i = 0; i < count; i++) ids[i] = table[hashes[i] & (kiln_model.string_cells - 1)];
    for (int64_t i = 0; i < count; i++) {
        if (ids[i] >= 0) __builtin_prefetch(kiln_constant_text(ids[i]));
    }
}

bool kiln_intern_strings(KilnRun *run, const KilnPort *port, void *elements, int64_t count) {
    for (Cell *cells = elements; count > 0; cells += BATCH, count -= BATCH) {
        int64_t length = count < BATCH ? count : BATCH;
        uint64_t hashes[BATCH];
        for (int64_t i = 0; i < length; i++) {
            if (!cells[i].text) {
                return kiln_error(run, EINVAL, "input '%s' holds a NULL string", kiln_text(port->name));
            }
            hashes[i] = hash_of(cells[i].text);
        }
        fetch_constants(hashes, length);
        for (int64_t i = 0; i < length; i++) {
            if ((cells[i].id = number_of(run, cells[i].text, hashes[i])) < 0) return false;
        }
    }
    return true;
}

const char *kiln_string_text(KilnRun *run, int64_t id) {
    int64_t constants = kiln_model.string_count;
    if (id < 0 || id - constants >= run->strings.count) {
        kiln_error(run, EINVAL, "a tensor holds a number that stands for no string");
        return NULL;
    }
    if (id >= constants) return run->strings.texts[id - constants];
    if (constant_offset(id) > 0) return kiln_constant_text(id);
    kiln_error(run, EINVAL, "a string of the model has a NUL character, where a C string would end");
    return NULL;
}

static bool shares_texts;

/* For the Python loader, which then makes one object of each. Where an output's strings must repeat,
 * as a classifier's labels do, equal ones share their text. The last keeps its own, to mark the end. */
KILN_EXPORT void kiln_share_texts(void) { shares_texts = true; }

OMTensor *kiln_spell_strings(KilnRun *run, const int64_t *ids, const int64_t *shape, int64_t rank) {
    int64_t count = kiln_byte_count(shape, rank, 1), text_bytes = 0;
    int64_t known = kiln_model.string_count + run->strings.count;
    int64_t *firsts = NULL; /* for each string, the first element that holds it */
    if (shares_texts && count >= LEAST_SHARED && count > known) {
        if (!(firsts = kiln_temporary(run, (known + 1) * sizeof *firsts))) return NULL;
        for (int64_t id = 0; id < known; id++) firsts[id] = count;
    }
    for (int64_t i = 0; i < count; i++) {
        bool may_share = firsts && i < count - 1 && (uint64_t)ids[i] < (uint64_t)known;
        if (may_share && firsts[ids[i]] < i) continue;
        const char *text = kiln_string_text(run, ids[i]);
        if (!text) return NULL;
        if (may_share) firsts[ids[i]] = i;
        text_bytes += strlen(text) + 1;
    }
    OMTensor *tensor = kiln_new_tensor(shape, rank, ONNX_TYPE_STRING, text_bytes);
    if (!tensor) {
        kiln_out_of_memory(run, text_bytes);
        return NULL;
    }
    Cell *cells = tensor->data;
    char *next = (char *)(cells + count);
    for (int64_t i = 0; i < count; i++) {
        if (firsts && i < count - 1 && firsts[ids[i]] < i) {
            cells[i] = cells[firsts[ids[i]]];
        } else {
            cells[i].text = next;
            next = kiln_append_text(next, kiln_string_text(run, ids[i])) + 1;
        }
    }
    return tensor;
}
