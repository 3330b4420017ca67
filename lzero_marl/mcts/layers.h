/* Runs a list of layers on a block of rows. The kernels are compiled once per instruction set.
 * A row's result never depends on the rows beside it, so neither blocks nor threads change an answer. */
#ifndef LZ_LAYERS_H
#define LZ_LAYERS_H

#include <stddef.h>
#include <string.h>

#include "select.h"

enum { LINEAR, NORM, ATTEND, POOL, MATCH };
enum { PANEL = 16 }; /* weights are packed as [outputs / PANEL][inputs][PANEL], and rows padded to match */

/* One row of `Network.program`. A slot at offset o with stride s has row r at work + o * capacity + r * s. */
typedef struct {
    int32_t kind, source, source_stride, inputs, target, target_stride, outputs, add, weight, bias, option, plain;
} Layer;

typedef struct {
    const Layer *layers;
    int count;
    const float *weights;
    float *work;
    int moved_slot; /* lies at `moved`, if that is set, and not in `work` */
    float *moved;
    float *scores; /* room for one group's attention weights */
    ptrdiff_t capacity;
    int rows;
    const int32_t *starts; /* first row of each group, and the end; for ATTEND and POOL */
    int groups;
    const float *table; /* action vectors of the first row; for MATCH */
    ptrdiff_t table_stride;
    float *dwork, *dweights; /* gradients, laid out like `work` and `weights` */
    int to_input; /* whether the input gets a gradient too */
} Block;

INLINE float *slot_at(const Block *b, int offset) {
    return b->moved && offset == b->moved_slot ? b->moved : b->work + offset * b->capacity;
}

/* y = x @ w + bias + add, over all `y_row` columns. The strides let either factor be transposed or packed. */
typedef struct {
    int rows, depth, relu;
    const float *x, *w, *bias, *add;
    float *y;
    ptrdiff_t x_row, x_step, w_panel, w_step, y_row;
} Product;

typedef struct { const float *of_state, *of_action; } Terms;

#define NAME(x) x##_base
#define TARGET
#define LANES 4
#define TILE_PANELS 1
#if defined(__aarch64__)
#define TILE_ROWS 6
#else
#define TILE_ROWS 3
#endif
#include "kernels.h"

#if defined(__x86_64__)
#define NAME(x) x##_avx2
#define TARGET __attribute__((target("avx2,fma,bmi")))
#define LANES 8
#define TILE_PANELS 1
#define TILE_ROWS 6
#include "kernels.h"

#define NAME(x) x##_avx512
#define TARGET __attribute__((target("avx512f,avx512vl,avx2,fma")))
#define LANES 16
#define TILE_PANELS 4
#define TILE_ROWS 6
#include "kernels.h"

/* 0, 1 or 2: the widest kernels that this CPU and its operating system can run. */
static int widest_level(void) {
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi")) return 0;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") ? 2 : 1;
}
#define AT_LEVEL(level, name) (level == 2 ? name##_avx512 : level == 1 ? name##_avx2 : name##_base)
static void back_layers(const Block *block, int level) {
    const unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | 0x8040); /* gradients through tiny attention weights are denormal, which is slow: flush them */
    AT_LEVEL(level, back)(block);
    _mm_setcsr(mode);
}
#else
static int widest_level(void) { return 0; }
#define AT_LEVEL(level, name) ((void)level, name##_base)
static void back_layers(const Block *block, int level) { AT_LEVEL(level, back)(block); }
#endif

static void run_layers(const Block *block, int first, int level) { AT_LEVEL(level, run)(block, first); }
static void linear_term(const Block *block, int layer, int rows, float *y, int level) {
    if (rows) AT_LEVEL(level, linear)(block, block->layers + layer, rows, y, 0);
}
static void join_terms(const Block *block, int layer, const Terms *terms, int level) {
    AT_LEVEL(level, join)(block, block->layers + layer, terms);
}

#endif
