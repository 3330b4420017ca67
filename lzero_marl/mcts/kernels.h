/* The layers, for one instruction set. layers.h includes this once for each, with NAME, TARGET, LANES and the
 * size of the tile of outputs that fits in registers. */

typedef float NAME(vec) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t NAME(mask) __attribute__((vector_size(4 * LANES)));
#define VEC(p) (*(NAME(vec) *)(p))
#define UNROLL _Pragma("GCC unroll 12")

TARGET INLINE void NAME(finish)(const Product *p, ptrdiff_t at, NAME(vec) v) {
    if (p->add) v += VEC(p->add + at);
    if (p->relu) v = (NAME(vec))((NAME(mask))v & ~(v < 0.0f)); /* keeps a NaN */
    VEC(p->y + at) = v;
}

/* `rows` and `columns`, in vectors, are constants wherever this is inlined, so the sums stay in registers. */
TARGET INLINE void NAME(tile)(const int rows, const int columns, const Product *p, ptrdiff_t row, ptrdiff_t column) {
    const int per_panel = PANEL / LANES;
    const ptrdiff_t depth = p->depth, xs = p->x_row, xk = p->x_step, ws = p->w_panel, wk = p->w_step;
    const float *x = p->x + row * xs, *w = p->w + column / PANEL * ws;
    NAME(vec) sum[8][4 * PANEL / LANES];
    UNROLL for (int c = 0; c < columns; c++) {
        const NAME(vec) bias = p->bias ? VEC(p->bias + column + c * LANES) : (NAME(vec)){0};
        UNROLL for (int r = 0; r < rows; r++) sum[r][c] = bias;
    }
    for (ptrdiff_t k = 0; k < depth; k++) {
        NAME(vec) weight[4 * PANEL / LANES];
        UNROLL for (int c = 0; c < columns; c++)
            weight[c] = VEC(w + c / per_panel * ws + k * wk + c % per_panel * LANES);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int c = 0; c < columns; c++) sum[r][c] += weight[c] * x[r * xs + k * xk];
    }
    const Product own = *p; /* which no store can change */
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++) NAME(finish)(&own, (row + r) * own.y_row + column + c * LANES, sum[r][c]);
}

TARGET INLINE void NAME(strip)(const int tallest, const int columns, const Product *p, ptrdiff_t column) {
    /* Tiles of even height: 8 rows are 4 + 4, since a tile of 2 would leave the multipliers waiting. */
    const int tiles = (p->rows + tallest - 1) / tallest, least = p->rows / tiles, taller = p->rows % tiles;
    for (int i = 0, row = 0; i < tiles; row += least + (i < taller), i++) {
#define HEIGHT(h) case h: if (h <= tallest) NAME(tile)(h, columns, p, row, column); break
        switch (least + (i < taller)) {
            HEIGHT(1); HEIGHT(2); HEIGHT(3); HEIGHT(4); HEIGHT(5); HEIGHT(6); HEIGHT(7); HEIGHT(8);
        }
#undef HEIGHT
    }
}

/* The panels from `done` on. */
TARGET static void NAME(multiply_from)(const Product *p, int done) {
    const int panels = p->y_row / PANEL - done, strips = (panels + TILE_PANELS - 1) / TILE_PANELS;
    for (int i = 0; i < strips; i++) {
        const int width = panels / strips + (i < panels % strips);
#define PANELS(n) case n: if (n <= TILE_PANELS) NAME(strip)(TILE_ROWS, n * PANEL / LANES, p, done * PANEL); break
        switch (width) { PANELS(1); PANELS(2); PANELS(3); PANELS(4); }
#undef PANELS
        done += width;
    }
}

TARGET static void NAME(multiply)(const Product *p) { NAME(multiply_from)(p, 0); }

#if LANES == 8
#include <immintrin.h>

#include "single.h"
#include "sparse.h"
#endif

/* A layer's product, of which only the first `outputs` columns are read. */
TARGET static void NAME(forward)(const Product *p, int outputs) {
    int done = 0;
#if LANES == 8
    if (outputs == 1 && suits_single(p)) {
        multiply_single(*p);
        return;
    }
#endif
    if (outputs <= LANES && LANES < PANEL) { /* a head */
        NAME(strip)(8, 1, p, 0);
        return;
    }
#if LANES == 8
    if (is_sparse(p)) done = multiply_sparse(p);
#endif
    NAME(multiply_from)(p, done);
}

TARGET INLINE float NAME(total)(NAME(vec) v) {
    union { NAME(vec) whole; f4 part[LANES / 4]; } lanes = {v};
    UNROLL for (int half = LANES / 8; half > 0; half /= 2)
        UNROLL for (int i = 0; i < half; i++) lanes.part[i] += lanes.part[i + half];
    return sum4(lanes.part[0])[0];
}

TARGET INLINE float NAME(dot)(const float *a, const float *b, int n) {
    NAME(vec) sum = {0};
    int i = 0;
    for (; i + LANES <= n; i += LANES) sum += VEC(a + i) * VEC(b + i);
    float total = NAME(total)(sum);
    for (; i < n; i++) total += a[i] * b[i];
    return total;
}

/* Writes x less its mean to y, and returns one over the standard deviation. */
TARGET INLINE float NAME(centre)(const float *x, float *y, int n) {
    NAME(vec) sum = {0};
    int i = 0;
    for (; i + LANES <= n; i += LANES) sum += VEC(x + i);
    float mean = NAME(total)(sum);
    for (; i < n; i++) mean += x[i];
    mean /= n;
    for (i = 0; i < n; i += LANES) VEC(y + i) = VEC(x + i) - mean;
    return 1.0f / sqrtf(NAME(dot)(y, y, n) / n + 1e-5f);
}

TARGET static void NAME(norm)(const Layer *l, int rows, const float *x, const float *weights, float *y) {
    const float *gain = weights + l->weight, *bias = weights + l->bias;
    const int n = l->inputs, stride = l->target_stride;
    for (int r = 0; r < rows; r++, x += stride, y += stride) {
        const float scale = NAME(centre)(x, y, n);
        for (int i = 0; i < n; i += LANES) VEC(y + i) = VEC(y + i) * scale * VEC(gain + i) + VEC(bias + i);
    }
}

/* y[0:size] = the sum over j of weight[j * step] * x[j * stride + 0:size], added to y if `add`. */
TARGET INLINE void NAME(blend)(const int add, const float *weight, ptrdiff_t step, int count, const float *x,
                               ptrdiff_t stride, int size, float *y) {
    int c = 0;
    for (; c + LANES <= size; c += LANES) {
        NAME(vec) sum = add ? VEC(y + c) : (NAME(vec)){0};
        for (ptrdiff_t j = 0; j < count; j++) sum += weight[j * step] * VEC(x + j * stride + c);
        VEC(y + c) = sum;
    }
    for (; c < size; c++) {
        float sum = add ? y[c] : 0;
        for (ptrdiff_t j = 0; j < count; j++) sum += weight[j * step] * x[j * stride + c];
        y[c] = sum;
    }
}

/* One head's attention weights, [rows, rows padded to 4]. In two passes, so that the long chains overlap. */
TARGET INLINE void NAME(weigh)(const float *query, const float *key, ptrdiff_t stride, int rows, int size, float *out) {
    const int padded = (rows + 3) & ~3;
    const float scale = 1.0f / sqrtf(size);
    for (ptrdiff_t i = 0; i < rows; i++)
        for (int j = 0; j < padded; j++)
            out[i * padded + j] = j < rows ? scale * NAME(dot)(query + i * stride, key + j * stride, size) : -INFINITY;
    for (ptrdiff_t i = 0; i < rows; i++) softmax(out + i * padded, out + i * padded, padded);
}

/* Attention among one group's rows, each of which is [query, key, value]. */
TARGET static void NAME(attend)(const Layer *l, int rows, const float *x, float *y, float *scores) {
    const int width = l->outputs, size = width / l->option, padded = (rows + 3) & ~3;
    const ptrdiff_t xs = l->source_stride, ys = l->target_stride;
    for (int head = 0; head < width; head += size) {
        NAME(weigh)(x + head, x + width + head, xs, rows, size, scores);
        for (ptrdiff_t i = 0; i < rows; i++)
            NAME(blend)(0, scores + i * padded, 1, rows, x + 2 * width + head, xs, size, y + i * ys + head);
    }
}

/* One group's first row, then the mean of its rows. */
TARGET static void NAME(pool)(const Layer *l, int rows, const float *restrict x, float *restrict y) {
    const int n = l->inputs;
    for (int c = 0; c < n; c++) y[c] = y[n + c] = x[c];
    for (ptrdiff_t r = 1; r < rows; r++)
        for (int c = 0; c < n; c++) y[n + c] += x[r * l->source_stride + c];
    for (int c = 0; c < n; c++) y[n + c] /= rows;
}

/* A linear layer into y. With `whole` it is finished, by its `add` and its ReLU. */
TARGET static void NAME(linear)(const Block *b, const Layer *l, int rows, float *y, int whole) {
    NAME(forward)(&(Product){
        .rows = rows, .depth = l->inputs, .x = slot_at(b, l->source), .x_row = l->source_stride,
        .x_step = 1, .w = b->weights + l->weight, .w_panel = (ptrdiff_t)l->inputs * PANEL, .w_step = PANEL,
        .bias = b->weights + l->bias, .y = y, .y_row = l->target_stride, .relu = whole && l->option,
        .add = whole && l->add >= 0 ? slot_at(b, l->add) : NULL}, l->outputs);
}

/* Finishes a linear layer from two terms of each row, which may lie anywhere. */
TARGET static void NAME(join)(const Block *b, const Layer *l, const Terms *terms) {
    for (ptrdiff_t r = 0, n = l->target_stride; r < b->rows; r++) {
        const Product p = {.add = terms[r].of_action, .relu = l->option, .y = slot_at(b, l->target) + r * n};
        const float *x = terms[r].of_state;
        for (ptrdiff_t c = 0; c < n; c += LANES) NAME(finish)(&p, c, VEC(x + c));
    }
}

TARGET static void NAME(run)(const Block *b, int first) {
    int rows = b->rows;
    for (const Layer *l = b->layers + first; l < b->layers + b->count; l++) {
        const ptrdiff_t xs = l->source_stride, ys = l->target_stride;
        const float *x = slot_at(b, l->source);
        float *y = slot_at(b, l->target);
        switch (l->kind) {
        case LINEAR:
            NAME(linear)(b, l, rows, y, 1);
            break;
        case NORM:
            NAME(norm)(l, rows, x, b->weights, y);
            break;
        case ATTEND:
            for (const int32_t *s = b->starts; s < b->starts + b->groups; s++)
                NAME(attend)(l, s[1] - s[0], x + s[0] * xs, y + s[0] * ys, b->scores);
            break;
        case POOL:
            for (int g = 0; g < b->groups; g++)
                NAME(pool)(l, b->starts[g + 1] - b->starts[g], x + b->starts[g] * xs, y + g * ys);
            rows = b->groups;
            break;
        case MATCH:
            for (ptrdiff_t r = 0; r < rows; r++)
                for (ptrdiff_t a = 0; a < l->outputs; a++)
                    y[r * ys + a] = NAME(dot)(x + r * xs, b->table + r * b->table_stride + a * l->inputs, l->inputs);
            break;
        }
    }
}

#include "gradients.h"

#undef VEC
#undef UNROLL
#undef NAME
#undef TARGET
#undef LANES
#undef TILE_PANELS
#undef TILE_ROWS
