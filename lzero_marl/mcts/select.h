/* The arithmetic over one node's actions, four lanes at a time (SSE2 or NEON, which every target has).
 * Rows are padded to a multiple of four; `n` is the padded length. */
#ifndef LZ_SELECT_H
#define LZ_SELECT_H

#include <float.h>
#include <math.h>
#include <stdint.h>

/* Values of `child` that are not a node. */
enum { UNEXPANDED = -1, ILLEGAL = -2, PADDING = -3 };

typedef float f4 __attribute__((vector_size(16), aligned(4), may_alias));
typedef int32_t i4 __attribute__((vector_size(16), aligned(4), may_alias));
#define F4(p) (*(f4 *)(p))
#define I4(p) (*(i4 *)(p))
#define INLINE static inline __attribute__((always_inline))

INLINE f4 all4(float x) { return (f4){x, x, x, x}; }
INLINE f4 where4(i4 m, f4 a, f4 b) { return (f4)((m & (i4)a) | (~m & (i4)b)); }
#if defined(__SSE2__)
#include <emmintrin.h>
INLINE f4 max4(f4 a, f4 b) { return _mm_max_ps(a, b); }
INLINE f4 min4(f4 a, f4 b) { return _mm_min_ps(a, b); }
#else
INLINE f4 max4(f4 a, f4 b) { return where4(a > b, a, b); }
INLINE f4 min4(f4 a, f4 b) { return where4(a < b, a, b); }
#endif
INLINE f4 halves4(f4 a) { return (f4){a[2], a[3], a[0], a[1]}; }
INLINE f4 pairs4(f4 a) { return (f4){a[1], a[0], a[3], a[2]}; }
/* Reductions leave their answer in every lane. */
INLINE f4 top4(f4 a) { a = max4(a, halves4(a)); return max4(a, pairs4(a)); }
INLINE f4 bottom4(f4 a) { a = min4(a, halves4(a)); return min4(a, pairs4(a)); }
INLINE f4 sum4(f4 a) { a += halves4(a); return a + pairs4(a); }

/* exp(x) for x <= 0, as 2^k * exp(r) with |r| <= ln(2) / 2. Exactly 0 below -80, so no denormal arises. */
INLINE f4 exp4(f4 x) {
    const i4 alive = x > -80.0f;
    x = max4(x, all4(-80.0f));
    const i4 k = __builtin_convertvector(x * 1.44269504f - 0.5f, i4);
    const f4 whole = __builtin_convertvector(k, f4);
    const f4 r = x - whole * 0.693359375f + whole * 2.12194440e-4f, r2 = r * r;
    const f4 high = (1.0f / 24 + r * (1.0f / 120)) + r2 * (1.0f / 720 + r * (1.0f / 5040));
    const f4 series = (1.0f + r) + r2 * ((0.5f + r * (1.0f / 6)) + r2 * high);
    return (f4)(alive & (i4)(series * (f4)((k + 127) << 23)));
}

/* Softmax of `x` into `out`, which may be `x`. Returns the largest logit. */
INLINE float softmax(const float *x, float *out, int n) {
    f4 top = F4(x), total = all4(0);
    for (int i = 4; i < n; i += 4) top = max4(top, F4(x + i));
    top = top4(top);
    for (int i = 0; i < n; i += 4) total += F4(out + i) = exp4(F4(x + i) - top);
    total = 1.0f / sum4(total);
    for (int i = 0; i < n; i += 4) F4(out + i) *= total;
    return top[0];
}

/* A running arg max, in which ties go to the lowest action. The answer is a valid index even among NaNs. */
typedef struct { f4 score, action; } Best;
INLINE Best no_best(void) { return (Best){all4(-INFINITY), all4(0)}; }
INLINE void offer(Best *best, f4 score, int first, i4 allowed) {
    const i4 better = allowed & (score > best->score);
    best->action = where4(better, (f4){0, 1, 2, 3} + (float)first, best->action);
    best->score = where4(better, score, best->score);
}
INLINE int winner(Best best) {
    return (int)bottom4(where4(best.score == top4(best.score), best.action, all4(1e9f)))[0];
}

/* A node's rows, which lie one after another. */
#define EDGES(edges, n)                                                        \
    const float *prior = edges, *q = edges + n, *visits = edges + 2 * n;       \
    const int32_t *child = (const int32_t *)(edges + 3 * n)

/* Fills a new node's rows from `count` logits, and keeps those, less their maximum, in `logit`.
 * A logit of -inf is an illegal action. Returns 0 if there is a NaN, a +inf or nothing legal. */
INLINE int open_node(float *edges, float *logit, const float *given, int count, int n) {
    i4 bad = {0};
    for (int i = 0; i < n; i += 4) {
        const int left = count - i;
        const f4 x = left >= 4 ? F4(given + i)
                               : (f4){given[i], left > 1 ? given[i + 1] : -INFINITY,
                                      left > 2 ? given[i + 2] : -INFINITY, -INFINITY};
        bad |= ~(x < INFINITY);
        F4(logit + i) = x;
        F4(edges + n + i) = F4(edges + 2 * n + i) = all4(0);
        I4(edges + 3 * n + i) = UNEXPANDED + (x == -INFINITY) + ((i4){0, 1, 2, 3} >= left);
    }
    const float top = softmax(logit, edges, n);
    for (int i = 0; i < n; i += 4) F4(logit + i) -= top;
    return !(bad[0] | bad[1] | bad[2] | bad[3]) && top > -INFINITY;
}

/* The range of a node's value and its visited children's Q. */
typedef struct { f4 low, size; } Range;
INLINE Range q_range(const float *edges, int n, float value, float min_range) {
    const float *q = edges + n;
    const int32_t *child = (const int32_t *)(edges + 3 * n);
    f4 low = all4(value), high = low;
    for (int i = 0; i < n; i += 4) {
        const f4 x = where4(I4(child + i) >= 0, F4(q + i), all4(value));
        low = min4(low, x);
        high = max4(high, x);
    }
    low = bottom4(low);
    return (Range){low, max4(top4(high) - low, all4(min_range))};
}

/* PUCT, with Q rescaled by that range. */
INLINE Best best_by_puct(const float *edges, int n, Range range, float explore) {
    EDGES(edges, n);
    Best best = no_best();
    for (int i = 0; i < n; i += 4) {
        const f4 gain = (f4)((I4(child + i) >= 0) & (i4)((F4(q + i) - range.low) / range.size));
        offer(&best, gain + explore * F4(prior + i) / (F4(visits + i) + 1.0f), i, I4(child + i) > ILLEGAL);
    }
    return best;
}

/* Gumbel MuZero's logits + sigma(completed Q), into `out`. Returns the largest visit count.
 * With a `min_range` of 0, Q is not rescaled. */
INLINE float improved_logits(const float *edges, const float *logit, int n, float raw_value, float total,
                             float value_scale, float visit_offset, float min_range, float *out) {
    EDGES(edges, n);
    f4 mass = all4(0), most = all4(0), mean = all4(0);
    for (int i = 0; i < n; i += 4) {
        /* Scaled up so that a vanishing prior times Q stays a normal float. */
        const f4 p = (f4)((I4(child + i) >= 0) & (i4)(max4(F4(prior + i), all4(FLT_MIN)) * 0x1p40f));
        mass += p;
        mean += p * F4(q + i);
        most = max4(most, F4(visits + i));
    }
    const f4 mixed = (raw_value + total * (sum4(mean) / max4(sum4(mass), all4(FLT_MIN)))) / (total + 1.0f);
    f4 low = all4(INFINITY), high = all4(-INFINITY);
    for (int i = 0; i < n; i += 4) {
        const i4 real = I4(child + i) != PADDING;
        const f4 x = F4(out + i) = where4(I4(child + i) >= 0, F4(q + i), mixed);
        low = min4(low, where4(real, x, low));
        high = max4(high, where4(real, x, high));
    }
    low = bottom4(low);
    most = top4(most);
    const f4 range = min_range > 0 ? max4(top4(high) - low, all4(min_range)) : all4(1);
    const f4 weight = (visit_offset + most) * value_scale / range;
    for (int i = 0; i < n; i += 4) F4(out + i) = F4(logit + i) + (F4(out + i) - low) * weight;
    return most[0];
}

/* Sequential halving at the root: the best of the actions that have exactly `wanted` visits. */
INLINE Best best_considered(const float *edges, int n, const float *improved, const float *gumbel, float wanted) {
    Best best = no_best();
    for (int i = 0; i < n; i += 4)
        offer(&best, max4(F4(gumbel + i) + F4(improved + i), all4(-1e9f)), i,
              (I4(edges + 3 * n + i) > ILLEGAL) & (F4(edges + 2 * n + i) == wanted));
    return best;
}

/* Below the root: the action whose share of the visits lags furthest behind the improved policy. */
INLINE Best best_lagging(const float *edges, int n, float *improved, float total) {
    softmax(improved, improved, n);
    Best best = no_best();
    for (int i = 0; i < n; i += 4)
        offer(&best, F4(improved + i) - F4(edges + 2 * n + i) / (total + 1.0f), i, I4(edges + 3 * n + i) > ILLEGAL);
    return best;
}

#endif
