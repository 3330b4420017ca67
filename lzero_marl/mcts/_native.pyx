# cython: language_level=3, boundscheck=False, wraparound=False, cdivision=True, initializedcheck=False
"""The compiled search. Private: api.py and network.py check every argument first."""

from cpython.buffer cimport PyBUF_C_CONTIGUOUS, PyBuffer_Release, PyObject_GetBuffer
from libc.float cimport FLT_MIN
from libc.math cimport INFINITY, exp, isfinite, log, logf
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

import numpy as np


cdef void* address(array, str code, Py_ssize_t count) except? NULL:
    """The data of a C-contiguous array of `count` items of NumPy type `code`. The caller keeps the array alive."""
    if array.dtype.char != code or array.size != count:
        raise ValueError(f"Expected {count} items of type '{code}', not {array.size} of '{array.dtype.char}'.")
    return data_of(array)


cdef inline void* data_of(array) except? NULL:
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_C_CONTIGUOUS)
    cdef void* data = view.buf
    PyBuffer_Release(&view)
    return data


include "_roots.pxi"
include "_tree.pxi"
include "_network.pxi"
include "_fused.pxi"


cdef object ndarray = np.ndarray, empty = np.empty, FLOAT = np.dtype(np.float32), INDEX = np.dtype(np.int64)


cdef object conform(value, str name, tuple shape, dtype):
    """`value` as a C-contiguous array of this shape and type; at no cost if it already is one."""
    if type(value) is ndarray and value.dtype is dtype and value.shape == shape and value.flags.c_contiguous:
        return value
    array = np.asarray(value)
    if array.shape != shape:
        raise ValueError(f"Step.{name} has shape {array.shape}, but the root calls for {shape}.")
    if not np.can_cast(array.dtype, dtype, "same_kind"):
        raise TypeError(f"Step.{name} has type {array.dtype}, but the root calls for {dtype}.")
    return np.ascontiguousarray(array, dtype)


cdef bint search_callback(const Forest* f, const Summary* summary, tree, root, expand) except -1:
    cdef Py_ssize_t B = f.B, b, m, block, first, count, size = root.state.nbytes // B
    cdef Py_ssize_t forgotten = root.memory * root.state.itemsize
    cdef tuple state_shape = root.state.shape, value_shape = root.value.shape, logits_shape = (B, f.A), flat = (B,)
    state_type = root.state.dtype
    room = tree.room(f.M * B * size)
    cdef char* states = <char*>data_of(room)  # [M, B, size]
    cdef const float* logits = <const float*>address(root.logits, "f", B * f.A)
    cdef const float* psi = <const float*>address(root.value, "f", B * f.D)
    cdef const float* reward
    cdef const float* discounts = NULL
    cdef const char* after
    cdef char* before
    cdef int64_t* actions
    cdef float discount = 0
    cdef bint fine = True
    cdef const float* weights = NULL
    cdef float* sides = NULL
    kept = None  # what `sides` points into
    memcpy(states, data_of(root.state), B * size)
    with nogil:
        for b in range(B):
            fine = fine and plant(f, b, logits + b * f.A, psi + b * f.D)
            if fine:
                descend(f, b, 1)

    for m in range(1, f.M):
        if not fine:
            break
        # Fresh arrays, since the callback may keep them.
        state, action = empty(state_shape, state_type), empty(flat, INDEX)
        before, actions = <char*>data_of(state), <int64_t*>data_of(action)
        for b in range(B):
            actions[b] = f.leaves[b].action
            memcpy(before + b * size, states + (f.leaves[b].parent * B + b) * size, size)
            if forgotten and prefix_restarts(f, b):
                memset(before + (b + 1) * size - forgotten, 0, forgotten)
        step = expand(state, action)
        if not isinstance(step, tuple) or len(step) not in (5, 6):
            raise TypeError(f"The callback must return a Step, not {type(step).__name__}.")
        state, step_logits, step_value, step_reward, step_discount = step[:5]
        step_weights = step[5] if len(step) == 6 else None
        if m > 1 and (step_weights is None) != (kept is None):
            raise ValueError("Step.weights must be given at every simulation, or at none.")
        if step_weights is not None:
            step_weights = conform(step_weights, "weights", (B, f.D), FLOAT)
            weights = <const float*>data_of(step_weights)
            if kept is None:
                kept = empty((f.M + 1, B, 2, f.D), FLOAT)  # the last row is scratch
                kept[0, :, 0], kept[0, :, 1] = root.weights, root.value.reshape(B, f.D)
                sides = <float*>data_of(kept)
        state = conform(state, "state", state_shape, state_type)
        step_logits = conform(step_logits, "logits", logits_shape, FLOAT)
        step_value = conform(step_value, "value", value_shape, FLOAT)
        step_reward = conform(step_reward, "reward", value_shape, FLOAT)
        if type(step_discount) is float or np.ndim(step_discount) == 0:
            discount, discounts = step_discount, NULL
        else:
            step_discount = conform(step_discount, "discount", flat, FLOAT)
            discounts = <const float*>data_of(step_discount)
        after, logits = <const char*>data_of(state), <const float*>data_of(step_logits)
        psi, reward = <const float*>data_of(step_value), <const float*>data_of(step_reward)
        with nogil:
            memcpy(states + m * B * size, after, B * size)
            first = 0
            while fine and first < B:  # down again at once, while the block's paths are in the cache
                count = min(B - first, BLOCK_ROWS)
                for b in range(first, first + count):
                    fetch_ahead(f, min(b + 4, B - 1), m)
                    fine = fine and grow(f, b, m, logits + b * f.A, reward + b * f.D, psi + b * f.D,
                                         discounts[b] if discounts else discount)
                if fine:
                    if sides:
                        for b in range(first, first + count):
                            back_up_by_side(f, b, weights + b * f.D, sides, sides + f.M * B * 2 * f.D)
                    else:
                        back_up(f, first, count)
                    if m + 1 < f.M:
                        descend(f, first, count)
                first += count
    if fine:
        with nogil:
            for block in range((B + BLOCK_ROWS - 1) // BLOCK_ROWS):
                first = block * BLOCK_ROWS
                summarise(f, first, min(B - first, BLOCK_ROWS), summary)
    return fine


def run_search(tree, root, model, options, gumbel, plan, halving, explore, action, policy, action_psi, int threads):
    """Searches into `tree` and fills the last three arrays. False if the model gave a number that is not finite."""
    cdef Forest f
    f.B, f.M, f.A, f.D = tree.shape
    f.P = (f.A + 3) // 4 * 4
    f.stride, f.row = sizeof(Node) + 16 * f.P, tree.nodes.shape[1]
    f.is_gumbel = options.algorithm == "gumbel"
    f.max_depth = min(options.max_depth or f.M, f.M)
    f.prefix_steps = min(root.prefix_steps, f.M)
    f.min_range = max(options.min_q_range, 1e-20) if options.rescale or options.algorithm == "puct" else 0
    f.value_scale, f.visit_offset = options.value_scale, options.visit_offset
    nodes, vectors, logits = tree.nodes, tree.vectors, tree.logits
    scratch, leaves = empty((f.B, f.P), FLOAT), empty((f.B, sizeof(Leaf)), np.uint8)
    if f.row < f.B or nodes.nbytes != f.M * f.row * f.stride:
        raise ValueError("The tree's nodes do not fit its shape.")
    f.nodes = <char*>data_of(nodes)
    f.vectors = <float*>address(vectors, "f", f.M * f.row * 3 * f.D)
    f.logits = <float*>address(logits, "f", f.M * f.row * f.P)
    f.scratch, f.leaves = <float*>data_of(scratch), <Leaf*>data_of(leaves)
    f.w = <const float*>address(root.weights, "f", f.B * f.D)
    f.gumbel = <const float*>address(gumbel, "f", f.B * f.P)
    f.plan = <const int32_t*>address(plan, "i", f.B)
    f.halving = <const float*>address(halving, "f", len(halving) * f.M)
    f.explore = <const float*>address(explore, "f", f.M + 1)
    cdef Summary summary
    summary.action = <int64_t*>address(action, INDEX.char, f.B)
    summary.policy = <float*>address(policy, "f", f.B * f.A)
    summary.action_psi = <float*>address(action_psi, "f", f.B * f.A * f.D)
    if callable(model):
        return search_callback(&f, &summary, tree, root, model)
    return search_fused(&f, &summary, tree, root, model, threads)
