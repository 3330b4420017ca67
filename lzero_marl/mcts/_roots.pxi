# The roots' logits, before a search. In NumPy these steps would cost as much as several simulations.

cdef void add_noise(const float* logits, const double* noise, double fraction, Py_ssize_t A, float* out) noexcept nogil:
    """The logits of a mix of the prior and the noise. A NaN stays one, for the search to report."""
    cdef double top = -INFINITY, total = 0, mixed
    cdef Py_ssize_t a
    for a in range(A):
        top = max(top, logits[a])
    for a in range(A):
        total += exp(logits[a] - top)
    for a in range(A):
        mixed = (1 - fraction) * exp(logits[a] - top) / total + fraction * noise[a]
        out[a] = log(FLT_MIN if mixed < FLT_MIN else mixed)


def root_logits(logits, mask, noise, double fraction):
    """`logits` [B, A] after the noise and with -inf where `mask` is 0, and each root's number of legal actions."""
    cdef Py_ssize_t B = logits.shape[0], A = logits.shape[1], b, i
    cdef const float* given = <const float*>address(logits, "f", B * A)
    cdef const float* allowed = NULL if mask is None else <float*>address(mask, "f", B * A)
    cdef const double* drawn = NULL if noise is None else <double*>address(noise, "d", B * A)
    result, counts = logits.copy(), empty(B, np.int32)
    cdef float* out = <float*>data_of(result)
    cdef int32_t* legal = <int32_t*>data_of(counts)
    for b in range(B):
        if drawn:
            add_noise(given + b * A, drawn + b * A, fraction, A, out + b * A)
        legal[b] = A
        for i in range(b * A, (b + 1) * A):
            if given[i] == -INFINITY or (allowed and allowed[i] == 0):
                out[i] = -INFINITY
                legal[b] -= 1
    return result, counts
