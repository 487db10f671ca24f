/* Independent multiply-adds on registers: all the f32 arithmetic that one core can do. */
#include <stdint.h>

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
#define SUMS 12
#define STEPS 1000000

typedef float Vector __attribute__((vector_size(4 * LANES)));
volatile Vector operand;

/* Gives the number of operations that it did. */
int64_t multiply_add(void) {
    Vector factor = operand, sums[SUMS];
    for (int i = 0; i < SUMS; i++) sums[i] = operand;
    for (int step = 0; step < STEPS; step++)
        for (int i = 0; i < SUMS; i++) sums[i] = sums[i] * factor + factor;
    for (int i = 0; i < SUMS; i++) operand = sums[i];
    return 2LL * LANES * SUMS * STEPS;
}
