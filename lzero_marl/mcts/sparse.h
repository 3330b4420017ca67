/* A product that skips the zeros of x, for AVX2. After a ReLU they are about half of it.
 * It adds the other terms in the dense product's order, so the two give the same numbers. */

#include <immintrin.h>

enum { CHUNK = 64 };         /* inputs at a time: their weights for one strip stay in the first-level cache */
enum { SPARSE_PANELS = 4 };  /* a strip's panels: eight sums keep both multipliers busy */
enum { SPARSE_ROWS = 48, SPARSE_CHUNKS = 8 };

/* A bit for each of the first CHUNK inputs that is not zero, a NaN included. */
TARGET INLINE uint64_t nonzero(const float *x, ptrdiff_t count) {
    uint64_t bits = 0;
    if (count < CHUNK) {
        for (int k = 0; k < count; k += 8) bits |= (uint64_t)_mm256_movemask_ps((__m256)(VEC(x + k) != 0.0f)) << k;
        return bits & ~(~(uint64_t)0 << count);
    }
    UNROLL for (int k = 0; k < CHUNK; k += 32) { /* 32 answers are packed to bytes, put in order, and read at once */
        __m256i is[4];
        UNROLL for (int i = 0; i < 4; i++) is[i] = (__m256i)(VEC(x + k + 8 * i) != 0.0f);
        const __m256i bytes = _mm256_packs_epi16(_mm256_packs_epi32(is[0], is[1]), _mm256_packs_epi32(is[2], is[3]));
        const __m256i ordered = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        bits |= (uint64_t)(uint32_t)_mm256_movemask_epi8(ordered) << k;
    }
    return bits;
}

/* Judged by the first row, since either choice is right. */
TARGET INLINE int is_sparse(const Product *p) {
    if (p->depth < CHUNK || p->depth > SPARSE_CHUNKS * CHUNK || p->rows > SPARSE_ROWS) return 0;
    if (p->y_row < SPARSE_PANELS * PANEL || p->add == p->y) return 0;
    return __builtin_popcountll(nonzero(p->x, CHUNK)) <= CHUNK * 2 / 3;
}

TARGET INLINE void sparse_strip(const Product *p, const uint64_t *bits, ptrdiff_t column) {
    enum { COLUMNS = SPARSE_PANELS * PANEL / 8 };
    for (ptrdiff_t first = 0; first < p->depth; first += CHUNK) {
        const float *panel[SPARSE_PANELS];
        UNROLL for (int i = 0; i < SPARSE_PANELS; i++)
            panel[i] = p->w + (column / PANEL + i) * p->w_panel + first * PANEL;
        for (ptrdiff_t r = 0; r < p->rows; r++) {
            const float *x = p->x + r * p->x_row + first;
            float *y = p->y + r * p->y_row + column; /* holds the sums between chunks */
            NAME(vec) sum[COLUMNS];
            UNROLL for (int c = 0; c < COLUMNS; c++)
                sum[c] = first ? VEC(y + c * 8) : p->bias ? VEC(p->bias + column + c * 8) : (NAME(vec)){0};
            for (uint64_t left = *bits++; left; left &= left - 1) {
                const size_t k = __builtin_ctzll(left);
                UNROLL for (int c = 0; c < COLUMNS; c++) sum[c] += VEC(panel[c / 2] + k * PANEL + c % 2 * 8) * x[k];
            }
            if (first + CHUNK < p->depth) UNROLL for (int c = 0; c < COLUMNS; c++) VEC(y + c * 8) = sum[c];
            else UNROLL for (int c = 0; c < COLUMNS; c++) NAME(finish)(p, r * p->y_row + column + c * 8, sum[c]);
        }
    }
}

/* For a layer's packed weights. Returns how many panels it has done, which are whole strips. */
TARGET static int multiply_sparse(const Product p) {
    uint64_t bits[SPARSE_CHUNKS * SPARSE_ROWS], *next = bits;
    for (ptrdiff_t first = 0; first < p.depth; first += CHUNK)
        for (ptrdiff_t r = 0; r < p.rows; r++) *next++ = nonzero(p.x + r * p.x_row + first, p.depth - first);
    int done = 0;
    for (; (done + SPARSE_PANELS) * PANEL <= p.y_row; done += SPARSE_PANELS) sparse_strip(&p, bits, done * PANEL);
    return done;
}
