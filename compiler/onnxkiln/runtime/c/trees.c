/* Walks rows down decision trees. ops/ml/tree_walk.py makes the tables, and says what they hold.
 *
 * A step has no branch, and eight walks advance together to hide its latency: eight rows down one
 * tree, or the last few rows each down eight trees. They stop when all have reached leaves. */

#include <string.h>

#include "run.h"

#define INLINE static inline __attribute__((always_inline))
#define WORD _Alignas(KilnWord) /* pointers may be narrower */
#define EACH_LANE _Pragma("clang loop unroll(full)") for (int lane = 0; lane < LANES; lane++)

enum { LANES = 8, STEPS_IN_A_TASK = 1 << 13 };
/* Each tree in turn is read for all the rows of a block, whose keys stay in the first cache. If the
 * trees do not stay in the second, the blocks are larger, so that they are fetched less often. */
enum { SMALL_BLOCK_BYTES = 24 << 10, LARGE_BLOCK_BYTES = 256 << 10, LEAST_BLOCK = 8 * LANES };
enum { MANY_NODE_BYTES = 512 << 10 };
/* The fields of a node, counted from its index. */
enum { CUT = 0, COLUMN = 2, CHILDREN = 4, VOTES = 6 };
enum { SUM, MIN, MAX };

typedef struct {
    WORD double *scores;
    WORD const void *x, *nodes;
    WORD const int64_t *sources, *roots, *targets;
    WORD const double *votes;
    int64_t rows, features, columns, trees, width, score_count, aggregate, is_wide, node_bytes;
} Forest;

typedef struct {
    Forest forest;
    int64_t block;
} Job;

INLINE uint64_t word(const void *words, uint64_t at, bool wide) {
    return wide ? ((const uint64_t *)words)[at] : ((const uint32_t *)words)[at];
}

/* Unsigned integers in the order of the floats, with NaN at the end that the source asks for. */
INLINE void make_keys(const Forest *f, int64_t row, void *keys, bool wide) {
    uint64_t sign = wide ? 1ull << 63 : 1u << 31, infinity = wide ? 0x7ffull << 52 : 0xffu << 23;
    for (int64_t column = 0; column < f->columns; column++) {
        int64_t source = f->sources[column];
        uint64_t bits = word(f->x, row * f->features + (source >> 1), wide);
        uint64_t magnitude = bits & (sign - 1), negative = -(bits >> (wide ? 63 : 31));
        uint64_t key = magnitude > infinity ? -(source & 1) : sign + (magnitude ^ negative) - negative;
        if (wide) ((uint64_t *)keys)[column * LANES] = key;
        else ((uint32_t *)keys)[column * LANES] = key;
    }
}

/* With `by_rows` each lane has keys of its own. */
INLINE void descend(const void *nodes, const void *keys, uint64_t *at, bool by_rows, bool wide) {
    for (uint64_t leaf_cut = wide ? UINT64_MAX : UINT32_MAX, cuts = 0; cuts != leaf_cut;) {
        _Pragma("clang loop unroll(full)") for (int step = 0; step < 2; step++) EACH_LANE {
            uint64_t place = word(nodes, at[lane] + COLUMN, wide) + (by_rows ? lane : 0);
            bool above = wide ? word(keys, place, true) > word(nodes, at[lane] + CUT, true)
                              : ((const uint32_t *)keys)[place] > ((const uint32_t *)nodes)[at[lane]];
            at[lane] = word(nodes, at[lane] + CHILDREN, wide) + above;
        }
        cuts = leaf_cut;
        EACH_LANE cuts &= word(nodes, at[lane] + CUT, wide);
    }
}

INLINE void vote(const Forest *f, double *restrict to, uint64_t leaf, bool plain, bool wide) {
    const double *votes = f->votes + word(f->nodes, leaf + VOTES, wide);
    if (plain) {
        *to += *votes;
    } else if (f->aggregate == SUM) {
        _Pragma("clang loop vectorize(disable) unroll(disable)")
        for (int64_t i = 0; i + 1 < f->width; i += 2) {
            typedef double Pair __attribute__((vector_size(16), aligned(8)));
            *(Pair *)(to + i) += *(const Pair *)(votes + i);
        }
        if (f->width & 1) to[f->width - 1] += votes[f->width - 1];
    } else {
        _Pragma("clang loop vectorize(disable) unroll(disable)")
        for (int64_t i = 0; i < f->width; i++) {
            if (f->aggregate == MIN ? votes[i] < to[i] : votes[i] > to[i]) to[i] = votes[i];
        }
    }
}

INLINE void walk(const Forest *f, int64_t first, int64_t count, char *keys, bool plain, bool wide) {
    int64_t key_bytes = wide ? 8 : 4, whole = count / LANES * LANES, stride = f->score_count;
    double *scores = f->scores + first * stride;
    uint64_t at[LANES];
#define KEYS_OF(row) (keys + ((row) / LANES * LANES * f->columns + (row) % LANES) * key_bytes)
    for (int64_t row = 0; row < count; row++) make_keys(f, first + row, KEYS_OF(row), wide);
    for (int64_t tree = 0; whole && tree < f->trees; tree++) {
        for (int64_t row = 0; row < whole; row += LANES) {
            EACH_LANE at[lane] = f->roots[tree];
            descend(f->nodes, keys + row * f->columns * key_bytes, at, true, wide);
            double *to = scores + row * stride + f->targets[tree];
            EACH_LANE vote(f, to + lane * stride, at[lane], plain, wide);
        }
    }
    for (int64_t tree = 0; whole < count && tree < f->trees; tree += LANES) {
        for (int64_t row = whole; row < count; row++) {
            EACH_LANE at[lane] = f->roots[tree + lane]; /* which are padded to whole groups */
            descend(f->nodes, KEYS_OF(row), at, false, wide);
            EACH_LANE if (tree + lane < f->trees) {
                vote(f, scores + row * stride + f->targets[tree + lane], at[lane], plain, wide);
            }
        }
    }
}

static void walk_block(const void *argument, int64_t index, void *keys) {
    const Job *job = argument;
    const Forest forest = job->forest, *f = &forest;
    int64_t first = index * job->block;
    int64_t count = f->rows - first < job->block ? f->rows - first : job->block;
    double nothing = f->aggregate == SUM ? 0 : f->aggregate == MIN ? __builtin_inf() : -__builtin_inf();
    for (int64_t i = 0; i < count * f->score_count; i++) f->scores[first * f->score_count + i] = nothing;
    if (f->is_wide) walk(f, first, count, keys, false, true);
    else if (f->width == 1 && f->aggregate == SUM) walk(f, first, count, keys, true, false);
    else walk(f, first, count, keys, false, false);
}

int64_t kiln_routine_tree_scores(KilnRun *run, const KilnWord *words) {
    Job job;
    memcpy(&job.forest, words, sizeof job.forest);
    const Forest *f = &job.forest;
    int64_t row_bytes = f->columns * (f->is_wide ? 8 : 4);
    int64_t fitting = (f->node_bytes < MANY_NODE_BYTES ? SMALL_BLOCK_BYTES : LARGE_BLOCK_BYTES) / row_bytes;
    int64_t most = fitting > LEAST_BLOCK ? fitting : LEAST_BLOCK;
    int64_t blocks = (f->rows + most - 1) / most;
    /* A second block lets a second thread help. A walk takes about eight steps. */
    if (f->rows * f->trees * 8 >= STEPS_IN_A_TASK) blocks += blocks % 2;
    if (!blocks) return 0;
    job.block = kiln_round_up((f->rows + blocks - 1) / blocks, LANES);
    blocks = (f->rows + job.block - 1) / job.block;
    return kiln_parallel(run, walk_block, &job, blocks, job.block * row_bytes);
}
