/* The layers' gradients, for one instruction set; kernels.h includes this. Every `d` array is added to. */

TARGET static void NAME(linear_back)(const Block *b, const Layer *l, int rows, const float *x, const float *y,
                                     float *dx, float *dy) {
    const ptrdiff_t xs = l->source_stride, ys = l->target_stride;
    float *dadd = l->add < 0 ? NULL : b->dwork + l->add * b->capacity, *dbias = b->dweights + l->bias;
    for (ptrdiff_t c = 0; c < ys; c += LANES) {
        NAME(vec) sum = VEC(dbias + c);
        for (ptrdiff_t at = c; at < rows * ys; at += ys) {
            if (l->option) VEC(dy + at) = (NAME(vec))((NAME(mask))VEC(dy + at) & (VEC(y + at) > 0.0f));
            if (dadd) VEC(dadd + at) += VEC(dy + at);
            sum += VEC(dy + at);
        }
        VEC(dbias + c) = sum;
    }
    float *dw = b->dweights + l->plain;
    NAME(multiply)(&(Product){.rows = l->outputs, .depth = rows, .x = dy, .x_row = 1, .x_step = ys, .w = x,
                              .w_panel = PANEL, .w_step = xs, .add = dw, .y = dw, .y_row = xs});
    if (l->source > 0 || b->to_input)
        NAME(multiply)(&(Product){.rows = rows, .depth = l->outputs, .x = dy, .x_row = ys, .x_step = 1,
                                  .w = b->weights + l->plain, .w_panel = PANEL, .w_step = xs, .add = dx, .y = dx,
                                  .y_row = xs});
}

/* Uses y, which no earlier layer needs, as room for the normalised row. */
TARGET static void NAME(norm_back)(const Block *b, const Layer *l, int rows, const float *x, float *restrict y,
                                   float *restrict dx, float *restrict dy) {
    const int n = l->inputs, stride = l->target_stride;
    const float *gain = b->weights + l->weight;
    float *dgain = b->dweights + l->weight, *dbias = b->dweights + l->bias;
    for (int r = 0; r < rows; r++, x += stride, y += stride, dx += stride, dy += stride) {
        const float scale = NAME(centre)(x, y, n), mean = NAME(dot)(dy, gain, n) / n;
        for (int i = 0; i < n; i += LANES) {
            VEC(y + i) *= scale;
            VEC(dgain + i) += VEC(dy + i) * VEC(y + i);
            VEC(dbias + i) += VEC(dy + i);
            VEC(dy + i) *= VEC(gain + i);
        }
        const float slope = NAME(dot)(dy, y, n) / n;
        for (int i = 0; i < n; i++) dx[i] += scale * (dy[i] - mean - slope * y[i]);
    }
}

TARGET static void NAME(attend_back)(const Layer *l, int rows, const float *x, const float *y, float *dx,
                                     const float *dy, float *scores) {
    const int width = l->outputs, size = width / l->option, padded = (rows + 3) & ~3;
    const ptrdiff_t xs = l->source_stride, ys = l->target_stride;
    const float scale = 1.0f / sqrtf(size);
    for (int query = 0; query < width; query += size) {
        const int key = width + query, value = 2 * width + query;
        NAME(weigh)(x + query, x + key, xs, rows, size, scores);
        for (ptrdiff_t j = 0; j < rows; j++)
            NAME(blend)(1, scores + j, padded, rows, dy + query, ys, size, dx + j * xs + value);
        for (ptrdiff_t i = 0; i < rows; i++) { /* each weight becomes the gradient of its logit */
            const float *out = dy + i * ys + query, mean = NAME(dot)(out, y + i * ys + query, size);
            for (int j = 0; j < rows; j++)
                scores[i * padded + j] *= scale * (NAME(dot)(out, x + j * xs + value, size) - mean);
        }
        for (ptrdiff_t i = 0; i < rows; i++) {
            NAME(blend)(1, scores + i * padded, 1, rows, x + key, xs, size, dx + i * xs + query);
            NAME(blend)(1, scores + i, padded, rows, x + query, xs, size, dx + i * xs + key);
        }
    }
}

TARGET static void NAME(pool_back)(const Layer *l, int rows, float *restrict dx, const float *restrict dy) {
    const int n = l->inputs;
    for (int c = 0; c < n; c++) dx[c] += dy[c];
    for (ptrdiff_t r = 0; r < rows; r++)
        for (int c = 0; c < n; c++) dx[r * l->source_stride + c] += dy[n + c] * (1.0f / rows);
}

/* After a forward run of a network in which no slot is written twice. */
TARGET static void NAME(back)(const Block *b) {
    int rows = b->groups;
    for (int i = b->count - 1; i >= 0; i--) {
        const Layer *l = b->layers + i;
        const ptrdiff_t xs = l->source_stride, ys = l->target_stride;
        float *x = b->work + l->source * b->capacity, *y = b->work + l->target * b->capacity;
        float *dx = b->dwork + l->source * b->capacity, *dy = b->dwork + l->target * b->capacity;
        switch (l->kind) {
        case LINEAR:
            NAME(linear_back)(b, l, rows, x, y, dx, dy);
            break;
        case NORM:
            NAME(norm_back)(b, l, rows, x, y, dx, dy);
            break;
        case ATTEND:
            for (const int32_t *s = b->starts; s < b->starts + b->groups; s++)
                NAME(attend_back)(l, s[1] - s[0], x + *s * xs, y + *s * ys, dx + *s * xs, dy + *s * ys, b->scores);
            break;
        case POOL:
            for (int g = 0; g < b->groups; g++)
                NAME(pool_back)(l, b->starts[g + 1] - b->starts[g], dx + b->starts[g] * xs, dy + g * ys);
            rows = b->rows;
            break;
        }
    }
}
