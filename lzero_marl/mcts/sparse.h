/* A product that skips the zeros of x, for AVX2. After a ReLU they are about half of it.
 * It adds the other terms in the dense product's order, so the two give the same numbers. */

enum { CHUNK = 64 };         /* inputs at a time: their weights for one strip stay in the first-level cache */
enum { SPARSE_PANELS = 4 };  /* a strip's panels: eight sums keep both multipliers busy */
enum { USUAL_TERMS = 22 };   /* which nearly every row has in a chunk, so they need no loop and no guess of its end */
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

enum { COLUMNS = SPARSE_PANELS * PANEL / 8 }; /* a strip's vectors */

/* Adds the term of the first input in `left`, and returns the others. */
TARGET INLINE uint64_t add_term(NAME(vec) sum[COLUMNS], uint64_t left, const float *x, const float *w, ptrdiff_t panel) {
    const size_t k = __builtin_ctzll(left);
    const __m256 factor = _mm256_set1_ps(x[k]);
    w += k * PANEL;
    __asm__("" : "+r"(w)); /* one address with fixed offsets is quicker than the compiler's eight sums */
    UNROLL for (int c = 0; c < COLUMNS; c++) sum[c] += VEC(w + c / 2 * panel + c % 2 * 8) * factor;
    __asm__("" : : "x"(factor)); /* or the last sum would take its register, and have to be moved back */
    return left & (left - 1);
}

TARGET INLINE void sparse_strip(const ptrdiff_t panel, const Product *given, const uint64_t *bits, ptrdiff_t column) {
    const Product own = *given, *p = &own; /* which no store can change */
    for (ptrdiff_t first = 0; first < p->depth; first += CHUNK) {
        const float *w = p->w + column / PANEL * panel + first * PANEL;
        const int last = first + CHUNK >= p->depth;
        for (ptrdiff_t r = 0; r < p->rows; r++) {
            const ptrdiff_t at = r * p->y_row + column;
            const float *x = p->x + r * p->x_row + first, *start = first ? p->y + at : p->bias + column;
            NAME(vec) sum[COLUMNS];
            UNROLL for (int c = 0; c < COLUMNS; c++) sum[c] = VEC(start + c * 8);
            uint64_t left = *bits++;
            if (__builtin_popcountll(left) >= USUAL_TERMS)
                _Pragma("GCC unroll 32") for (int i = 0; i < USUAL_TERMS; i++) left = add_term(sum, left, x, w, panel);
            while (left) left = add_term(sum, left, x, w, panel);
            if (last && p->add) UNROLL for (int c = 0; c < COLUMNS; c++) sum[c] += VEC(p->add + at + c * 8);
            if (last && p->relu) /* keeps a NaN */
                UNROLL for (int c = 0; c < COLUMNS; c++) sum[c] = _mm256_max_ps(_mm256_setzero_ps(), sum[c]);
            UNROLL for (int c = 0; c < COLUMNS; c++) VEC(p->y + at + c * 8) = sum[c]; /* also between chunks */
        }
    }
}

/* The commonest depth is compiled by itself, with constant offsets and every register to spare. */
TARGET __attribute__((noinline)) static void sparse_strip_128(const Product *p, const uint64_t *bits, ptrdiff_t column) {
    sparse_strip(128 * PANEL, p, bits, column);
}

/* For a layer's packed weights. Returns how many panels it has done, which are whole strips. */
TARGET static int multiply_sparse(const Product *p) {
    uint64_t bits[SPARSE_CHUNKS * SPARSE_ROWS], *next = bits;
    for (ptrdiff_t first = 0; first < p->depth; first += CHUNK)
        for (ptrdiff_t r = 0; r < p->rows; r++) *next++ = nonzero(p->x + r * p->x_row + first, p->depth - first);
    int done = 0;
    for (; (done + SPARSE_PANELS) * PANEL <= p->y_row; done += SPARSE_PANELS)
        if (p->depth == 128) sparse_strip_128(p, bits, done * PANEL);
        else sparse_strip(p->w_panel, p, bits, done * PANEL);
    return done;
}
