/* A product with one output, for AVX2: a vector holds eight rows' sums, where a tile would waste seven lanes.
 * It adds the terms in the dense product's order, so the two give the same numbers. */

enum { GROUPS = 3 }; /* of eight rows at a time, so that their chains of sums overlap */

/* Four columns of eight rows, as one vector for each column. */
TARGET INLINE void transposed(const float *x, ptrdiff_t stride, __m256 column[4]) {
    __m256 rows[4]; /* i and i + 4 */
    UNROLL for (int i = 0; i < 4; i++) rows[i] = _mm256_loadu2_m128(x + (i + 4) * stride, x + i * stride);
    const __m256 low01 = _mm256_unpacklo_ps(rows[0], rows[1]), high01 = _mm256_unpackhi_ps(rows[0], rows[1]);
    const __m256 low23 = _mm256_unpacklo_ps(rows[2], rows[3]), high23 = _mm256_unpackhi_ps(rows[2], rows[3]);
    column[0] = _mm256_shuffle_ps(low01, low23, 0x44), column[1] = _mm256_shuffle_ps(low01, low23, 0xee);
    column[2] = _mm256_shuffle_ps(high01, high23, 0x44), column[3] = _mm256_shuffle_ps(high01, high23, 0xee);
}

TARGET INLINE int suits_single(const Product *p) { return p->rows >= 8 && p->depth % 4 == 0 && !p->add && !p->relu; }

/* The last group overlaps the one before it, so that every group is whole. */
TARGET INLINE void single_groups(const int groups, const Product *p, ptrdiff_t row) {
    ptrdiff_t first[GROUPS];
    NAME(vec) sum[GROUPS];
    UNROLL for (int g = 0; g < groups; g++) {
        first[g] = row + 8 * g < p->rows - 8 ? row + 8 * g : p->rows - 8;
        sum[g] = _mm256_set1_ps(p->bias[0]);
    }
    for (ptrdiff_t k = 0; k < p->depth; k += 4)
        UNROLL for (int g = 0; g < groups; g++) {
            __m256 column[4];
            transposed(p->x + first[g] * p->x_row + k, p->x_row, column);
            UNROLL for (int i = 0; i < 4; i++) sum[g] += column[i] * p->w[(k + i) * PANEL];
        }
    UNROLL for (int g = 0; g < groups; g++)
        UNROLL for (int r = 0; r < 8; r++) p->y[(first[g] + r) * p->y_row] = sum[g][r];
}

TARGET static void multiply_single(const Product p) {
    for (ptrdiff_t row = 0; row < p.rows;) {
        const int left = (p.rows - row + 7) / 8, groups = left == 4 ? 2 : left < GROUPS ? left : GROUPS;
        if (groups == 3) single_groups(3, &p, row);
        else if (groups == 2) single_groups(2, &p, row);
        else single_groups(1, &p, row);
        row += 8 * groups;
    }
}
