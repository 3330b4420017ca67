/* The layers, for one instruction set. layers.h includes this once for each, with NAME, TARGET, LANES and the
 * size of the tile of outputs that fits in registers. */

typedef float NAME(vec) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t NAME(mask) __attribute__((vector_size(4 * LANES)));
#define VEC(p) (*(NAME(vec) *)(p))
#define UNROLL _Pragma("GCC unroll 8")

/* `rows` and `panels` are constants wherever this is inlined, so the sums stay in registers. */
TARGET INLINE void NAME(tile)(const int rows, const int panels, const Layer *l, const float *x, const float *w,
                              const float *bias, const float *add, float *y) {
    const int columns = panels * PANEL / LANES, per_panel = PANEL / LANES;
    const ptrdiff_t inputs = l->inputs, xs = l->source_stride, ys = l->target_stride;
    NAME(vec) sum[6][4 * PANEL / LANES];
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++) sum[r][c] = VEC(bias + c * LANES);
    for (ptrdiff_t k = 0; k < inputs; k++) {
        NAME(vec) weight[4 * PANEL / LANES];
        UNROLL for (int c = 0; c < columns; c++)
            weight[c] = VEC(w + (c / per_panel * inputs + k) * PANEL + c % per_panel * LANES);
        UNROLL for (int r = 0; r < rows; r++)
            UNROLL for (int c = 0; c < columns; c++) sum[r][c] += weight[c] * x[r * xs + k];
    }
    const int relu = l->option;
    UNROLL for (int r = 0; r < rows; r++)
        UNROLL for (int c = 0; c < columns; c++) {
            NAME(vec) v = sum[r][c];
            if (add) v += VEC(add + r * ys + c * LANES);
            if (relu) v = (NAME(vec))((NAME(mask))v & ~(v < 0.0f)); /* keeps a NaN */
            VEC(y + r * ys + c * LANES) = v;
        }
}

TARGET INLINE void NAME(strip)(const int panels, int rows, const Layer *l, const float *x, const float *w,
                               const float *bias, const float *add, float *y) {
    /* Tiles of even height: 8 rows are 4 + 4, since a tile of 2 would leave the multipliers waiting. */
    for (int tiles = (rows + TILE_ROWS - 1) / TILE_ROWS; tiles > 0; tiles--) {
        const int height = (rows + tiles - 1) / tiles;
#define HEIGHT(h) case h: if (h <= TILE_ROWS) NAME(tile)(h, panels, l, x, w, bias, add, y); break
        switch (height) { HEIGHT(1); HEIGHT(2); HEIGHT(3); HEIGHT(4); HEIGHT(5); HEIGHT(6); }
#undef HEIGHT
        rows -= height;
        x += (ptrdiff_t)height * l->source_stride;
        y += (ptrdiff_t)height * l->target_stride;
        if (add) add += (ptrdiff_t)height * l->target_stride;
    }
}

TARGET static void NAME(linear)(const Layer *l, int rows, const float *x, const float *weights, const float *add,
                                float *y) {
    for (ptrdiff_t at = 0; at < l->target_stride; at += TILE_PANELS * PANEL) {
        const int left = (l->target_stride - at) / PANEL;
        const float *w = weights + l->weight + at * l->inputs, *bias = weights + l->bias + at;
#define PANELS(p) \
    case p: if (p <= TILE_PANELS) NAME(strip)(p, rows, l, x, w, bias, add ? add + at : NULL, y + at); break
        switch (left < TILE_PANELS ? left : TILE_PANELS) { PANELS(1); PANELS(2); PANELS(3); PANELS(4); }
#undef PANELS
    }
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

TARGET static void NAME(norm)(const Layer *l, int rows, const float *x, const float *weights, float *y) {
    const int n = l->inputs, stride = l->target_stride;
    const float *gain = weights + l->weight, *bias = weights + l->bias;
    for (int r = 0; r < rows; r++, x += stride, y += stride) {
        NAME(vec) sum = {0};
        int i = 0;
        for (; i + LANES <= n; i += LANES) sum += VEC(x + i);
        float mean = NAME(total)(sum);
        for (; i < n; i++) mean += x[i];
        mean /= n;
        for (i = 0; i < stride; i += LANES) VEC(y + i) = VEC(x + i) - mean;
        const float scale = 1.0f / sqrtf(NAME(dot)(y, y, n) / n + 1e-5f);
        for (i = 0; i < stride; i += LANES) VEC(y + i) = VEC(y + i) * scale * VEC(gain + i) + VEC(bias + i);
    }
}

/* Attention among one group's rows, each of which is [query, key, value]. */
TARGET static void NAME(attend)(const Layer *l, int rows, const float *x, float *y, float *scores) {
    const int width = l->outputs, size = width / l->option, padded = (rows + 3) & ~3;
    const ptrdiff_t xs = l->source_stride, ys = l->target_stride;
    const float scale = 1.0f / sqrtf(size);
    /* Three passes over all queries, not one per query, so that their long dependency chains overlap. */
    for (int head = 0; head < width; head += size) {
        for (ptrdiff_t i = 0; i < rows; i++)
            for (int j = 0; j < padded; j++)
                scores[i * padded + j] =
                    j < rows ? scale * NAME(dot)(x + i * xs + head, x + j * xs + width + head, size) : -INFINITY;
        for (ptrdiff_t i = 0; i < rows; i++) softmax(scores + i * padded, scores + i * padded, padded);
        for (ptrdiff_t i = 0; i < rows; i++) {
            const float *values = x + 2 * width + head, *weight = scores + i * padded;
            int c = 0;
            for (; c + LANES <= size; c += LANES) {
                NAME(vec) sum = {0};
                for (int j = 0; j < rows; j++) sum += weight[j] * VEC(values + j * xs + c);
                VEC(y + i * ys + head + c) = sum;
            }
            for (; c < size; c++) {
                float sum = 0;
                for (int j = 0; j < rows; j++) sum += weight[j] * values[j * xs + c];
                y[i * ys + head + c] = sum;
            }
        }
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

TARGET static void NAME(run)(const Block *b) {
    int rows = b->rows;
    for (const Layer *l = b->layers; l < b->layers + b->count; l++) {
        const ptrdiff_t xs = l->source_stride, ys = l->target_stride;
        const float *x = b->work + l->source * b->capacity;
        float *y = b->work + l->target * b->capacity;
        switch (l->kind) {
        case LINEAR:
            NAME(linear)(l, rows, x, b->weights, l->add < 0 ? NULL : b->work + l->add * b->capacity, y);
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

#undef VEC
#undef UNROLL
#undef NAME
#undef TARGET
#undef LANES
#undef TILE_PANELS
#undef TILE_ROWS
