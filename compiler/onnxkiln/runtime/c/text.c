/* The routines on text. prims/routines.py says what each takes and gives. */

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "interning.h"

#define SPACES " \t\n\v\f\r"
#define ASCII 128
#define LONGEST_NUMBER 32

enum { SIGNED, UNSIGNED, REAL };

typedef union {
    int64_t whole;
    double real;
} Number;

/* Reads the character at `*at`, and moves past it. Gives -1 for what is not UTF-8. */
static int32_t next_character(const char **at) {
    static const int32_t least[] = {0, 0x80, 0x800, 0x10000};
    uint8_t lead = *(*at)++;
    if (lead < 0x80) return lead;
    if (lead < 0xc0 || lead > 0xf4) return -1;
    int more = 1 + (lead >= 0xe0) + (lead >= 0xf0);
    int32_t character = lead & 0x3f >> more;
    for (int i = 0; i < more; i++, ++*at) {
        if ((**at & 0xc0) != 0x80) return -1;
        character = character << 6 | (**at & 0x3f);
    }
    bool is_surrogate = character >> 11 == 0xd800 >> 11;
    return character < least[more] || character > 0x10ffff || is_surrogate ? -1 : character;
}

static char *put_character(char *to, int32_t character) {
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (character >= 0x80) + (character >= 0x800) + (character >= 0x10000);
    *to++ = leads[more] | character >> 6 * more;
    while (more--) *to++ = 0x80 | (character >> 6 * more & 0x3f);
    return to;
}

/* The bytes of the strings, with their NULs; or -1, with the run's error set. Once this has passed,
 * every number has a text, and every text is UTF-8. */
static int64_t checked_bytes(KilnRun *run, const int64_t *ids, int64_t count) {
    int64_t bytes = 0;
    for (int64_t i = 0; i < count; i++) {
        const char *text = kiln_string_text(run, ids[i]), *at = text;
        if (!text) return -1;
        for (int32_t character; (character = next_character(&at));) {
            if (character > 0) continue;
            kiln_error(run, EINVAL, "string %" PRId64 " is not UTF-8", i);
            return -1;
        }
        bytes += at - text;
    }
    return bytes;
}

static char *room_for(KilnRun *run, int64_t bytes) {
    return bytes < 0 ? NULL : kiln_temporary(run, bytes);
}

/* Numbers the string that has been written from `*room` up to `end`, and moves `*room` past it. */
static bool keep(KilnRun *run, char **room, char *end, int64_t *id) {
    *end = 0;
    *id = kiln_string_number(run, *room);
    *room = end + 1;
    return *id >= 0;
}

/* The first place in the ascending `keys` that holds `key` or more. */
static int64_t place_of(int64_t key, const int64_t *keys, int64_t count) {
    int64_t low = 0;
    for (int64_t high = count; low < high;) {
        int64_t middle = (low + high) / 2;
        if (keys[middle] < key) low = middle + 1;
        else high = middle;
    }
    return low;
}

int64_t kiln_routine_find_number(KilnRun *run, const KilnWord *words) {
    (void)run;
    int64_t *places = words[0].buffer, count = words[3].size, key_count = words[4].size;
    const int64_t *sought = words[1].buffer, *keys = words[2].buffer;
    for (int64_t i = 0; i < count; i++) {
        bool is_repeated = i && sought[i] == sought[i - 1]; /* as padding is */
        int64_t place = is_repeated ? places[i - 1] : place_of(sought[i], keys, key_count);
        places[i] = 0 <= place && place < key_count && keys[place] == sought[i] ? place : -1;
    }
    return 0;
}

int64_t kiln_routine_find_string(KilnRun *run, const KilnWord *words) {
    int64_t *places = words[0].buffer, count = words[3].size, key_count = words[4].size;
    const int64_t *sought = words[1].buffer, *keys = words[2].buffer;
    for (int64_t i = 0; i < count; i++) {
        if (i && sought[i] == sought[i - 1]) {
            places[i] = places[i - 1];
            continue;
        }
        /* Keys that no earlier constant holds are numbered in their order. */
        uint64_t guess = key_count ? (uint64_t)sought[i] - keys[0] : 0;
        if (guess < (uint64_t)key_count && keys[guess] == sought[i]) {
            places[i] = guess;
            continue;
        }
        const char *text = kiln_string_text(run, sought[i]);
        if (!text) return 1;
        int64_t low = 0;
        /* The keys are constants, and those are numbered first. */
        for (int64_t high = sought[i] < kiln_model.string_count ? key_count : 0; low < high;) {
            int64_t middle = (low + high) / 2;
            if (strcmp(kiln_constant_text(keys[middle]), text) < 0) low = middle + 1;
            else high = middle;
        }
        places[i] = low < key_count && keys[low] == sought[i] ? low : -1;
    }
    return 0;
}

int64_t kiln_routine_join(KilnRun *run, const KilnWord *words) {
    int64_t *joined = words[0].buffer, count = words[3].size;
    const int64_t *left = words[1].buffer, *right = words[2].buffer;
    int64_t left_bytes = checked_bytes(run, left, count);
    int64_t right_bytes = checked_bytes(run, right, count);
    char *room = left_bytes < 0 || right_bytes < 0 ? NULL : room_for(run, left_bytes + right_bytes);
    if (!room) return 1;
    for (int64_t i = 0; i < count; i++) {
        char *middle = kiln_append_text(room, kiln_string_text(run, left[i]));
        char *end = kiln_append_text(middle, kiln_string_text(run, right[i]));
        if (!keep(run, &room, end, joined + i)) return 1;
    }
    return 0;
}

static int32_t translated(int32_t old, const int64_t *from, const int64_t *to, int64_t pairs) {
    int64_t place = place_of(old, from, pairs);
    return place < pairs && from[place] == old ? to[place] : old;
}

int64_t kiln_routine_translate(KilnRun *run, const KilnWord *words) {
    int64_t *changed = words[0].buffer, count = words[4].size, pairs = words[5].size;
    const int64_t *ids = words[1].buffer, *from = words[2].buffer, *to = words[3].buffer;
    char *room = room_for(run, 4 * checked_bytes(run, ids, count)); /* UTF-8's longest character */
    if (!room) return 1;
    int32_t ascii[ASCII];
    for (int i = 0; i < ASCII; i++) ascii[i] = translated(i, from, to, pairs);
    for (int64_t i = 0; i < count; i++) {
        char *end = room;
        for (const char *at = kiln_string_text(run, ids[i]); *at;) {
            int32_t old = next_character(&at);
            end = put_character(end, old < ASCII ? ascii[old] : translated(old, from, to, pairs));
        }
        if (!keep(run, &room, end, changed + i)) return 1;
    }
    return 0;
}

/* The words that both routines for splitting have after their result. */
typedef struct {
    const int64_t *ids, *edges, *classes, *moves;
    int64_t count, edge_count, class_count, between, least, most_cuts;
    int32_t ascii_classes[ASCII];
} Splitting;

static Splitting splitting(const KilnWord *words) {
    Splitting how = {words[1].buffer, words[2].buffer, words[3].buffer, words[4].buffer,
                     words[5].size,   words[6].size,   words[7].size,   words[8].size,
                     words[9].size,   words[10].size,  {0}};
    for (int character = 1, place = 0; character < ASCII; character++) {
        while (place < how.edge_count && how.edges[place] <= character) place++;
        how.ascii_classes[character] = how.classes[place];
    }
    return how;
}

/* The NUL at the end is of class 0, on which every walk ends. */
static int64_t next_class(const Splitting *how, const char **at) {
    if ((uint8_t)**at < ASCII) return how->ascii_classes[(uint8_t)*(*at)++];
    return how->classes[place_of(next_character(at) + 1, how->edges, how->edge_count)];
}

/* Where the longest match from `at` ends, or NULL. `before` is the class of what precedes it. */
static const char *match_end(const Splitting *how, const char *at, int64_t before) {
    const char *end = NULL;
    for (int64_t state = how->moves[before] / 2; state;) {
        const char *here = at;
        int64_t move = how->moves[state * how->class_count + next_class(how, &at)];
        if (move % 2) end = here;
        state = move / 2;
    }
    return end;
}

typedef struct {
    KilnRun *run;
    int64_t *ids, count; /* without `ids`, the pieces are only counted */
    char *room;
} Pieces;

static bool add_piece(Pieces *pieces, const char *from, const char *to, int64_t least) {
    for (const char *at = from; at < to && least > 0; least--) next_character(&at);
    if (least > 0) return false;
    if (pieces->ids) {
        char *end = (char *)memcpy(pieces->room, from, to - from) + (to - from);
        keep(pieces->run, &pieces->room, end, pieces->ids + pieces->count);
    }
    pieces->count++;
    return true;
}

static void split(const Splitting *how, const char *text, Pieces *pieces) {
    const char *at = text, *rest = text;
    for (int64_t before = 0, cuts = 0; cuts != how->most_cuts;) {
        const char *end = match_end(how, at, before), *next = at + 1;
        if (end && how->between) add_piece(pieces, rest, at, how->least);
        if (end && (how->between || add_piece(pieces, at, end, how->least))) {
            cuts++;
            rest = end;
            if (end > at) next = end;
        }
        if (!*at) break;
        while (at < next) before = next_class(how, &at);
    }
    if (how->between && *text) add_piece(pieces, rest, rest + strlen(rest), how->least);
}

int64_t kiln_routine_count_pieces(KilnRun *run, const KilnWord *words) {
    Splitting how = splitting(words);
    Pieces pieces = {run, NULL, 0, NULL};
    int64_t *bounds = words[0].buffer;
    if (checked_bytes(run, how.ids, how.count) < 0) return 1;
    bounds[0] = 0;
    for (int64_t i = 0; i < how.count; i++) {
        split(&how, kiln_string_text(run, how.ids[i]), &pieces);
        bounds[i + 1] = pieces.count;
    }
    return 0;
}

int64_t kiln_routine_split(KilnRun *run, const KilnWord *words) {
    Splitting how = splitting(words);
    /* Pieces do not overlap, and there is at most one, with its NUL, for each byte. */
    char *room = room_for(run, 2 * checked_bytes(run, how.ids, how.count));
    Pieces pieces = {run, words[0].buffer, 0, room};
    for (int64_t i = 0; i < how.count && !run->error; i++) {
        split(&how, kiln_string_text(run, how.ids[i]), &pieces);
    }
    return run->error != 0;
}

/* The program that loaded the library may have chosen a decimal comma. */
static void *enter_c_locale(KilnRun *run) {
    void *previous = kiln_enter_c_locale();
    if (!previous) kiln_out_of_memory(run, sizeof previous);
    return previous;
}

static int64_t leave_c_locale(KilnRun *run, void *previous) {
    if (previous) kiln_leave_c_locale(previous);
    return run->error != 0;
}

static int write_number(char *to, Number number, int64_t kind) {
    if (kind == SIGNED) return sprintf(to, "%" PRId64, number.whole);
    if (kind == UNSIGNED) return sprintf(to, "%" PRIu64, (uint64_t)number.whole);
    if (__builtin_isfinite(number.real)) return sprintf(to, "%.8g", number.real);
    return sprintf(to, "%s", number.real < 0 ? "-INF" : number.real > 0 ? "INF" : "NaN");
}

int64_t kiln_routine_write_numbers(KilnRun *run, const KilnWord *words) {
    int64_t *ids = words[0].buffer, count = words[2].size, kind = words[3].size;
    const Number *numbers = words[1].buffer;
    char *room = room_for(run, count * LONGEST_NUMBER);
    void *previous = enter_c_locale(run);
    for (int64_t i = 0; i < count && !run->error; i++) {
        keep(run, &room, room + write_number(room, numbers[i], kind), ids + i);
    }
    return leave_c_locale(run, previous);
}

static bool read_number(const char *text, Number *number, int64_t kind) {
    char *end, *whole_end;
    double real = number->real = strtod(text, &end);
    if (end == text || end[strspn(end, SPACES)] || strpbrk(text, "xX(")) return false;
    if (kind == REAL) return true;
    if (kind == UNSIGNED && real <= -1) return false;
    errno = 0;
    if (kind == SIGNED) number->whole = strtoll(text, &whole_end, 10);
    else number->whole = strtoull(text, &whole_end, 10);
    if (whole_end == end) return errno == 0;
    if (!(real >= -0x1p63 && real < (kind == SIGNED ? 0x1p63 : 0x1p64))) return false;
    number->whole = kind == SIGNED ? (int64_t)real : (int64_t)(uint64_t)real;
    return true;
}

int64_t kiln_routine_read_numbers(KilnRun *run, const KilnWord *words) {
    Number *numbers = words[0].buffer;
    const int64_t *ids = words[1].buffer, count = words[2].size, kind = words[3].size;
    if (checked_bytes(run, ids, count) < 0) return 1;
    void *previous = enter_c_locale(run);
    for (int64_t i = 0; i < count && !run->error; i++) {
        const char *text = kiln_string_text(run, ids[i]), *shown = text;
        if (read_number(text, numbers + i, kind)) continue;
        while (*shown && shown - text < 60) next_character(&shown);
        kiln_error(run, EINVAL, "Cast cannot read '%.*s' as a number of the type that it casts to",
                   (int)(shown - text), text);
    }
    return leave_c_locale(run, previous);
}
