# The tree: descent, expansion and backup, without the GIL.
# A block of roots goes down and up a level at a time, so that the processor overlaps their steps and guesses no depth.
# Axes: B roots, M nodes, A actions (padded to P), D features.

cdef extern from "select.h" nogil:
    void prefetch "__builtin_prefetch"(const void* address)
    void prefetch_to_l2 "__builtin_prefetch"(const void* address, int write, int locality)
    float softmax(const float* x, float* out, int n)
    int open_node(float* edges, float* logit, const float* given, int count, int n)
    ctypedef struct Range:
        pass
    ctypedef struct Best:
        pass
    int winner(Best best)
    Range q_range(const float* edges, int n, float value, float min_range)
    Best best_by_puct(const float* edges, int n, Range range, float explore)
    float improved_logits(const float* edges, const float* logit, int n, float raw_value, float total,
                          float value_scale, float visit_offset, float min_range, float* out)
    Best best_considered(const float* edges, int n, const float* improved, const float* gumbel, float wanted)
    Best best_lagging(const float* edges, int n, float* improved, float total)

# Followed in memory by its rows: prior, q, visits, child. `tree.node_dtype` is the same record for NumPy.
cdef struct Node:
    float count
    float value
    float raw_value
    float reward
    float discount
    int32_t parent
    int32_t action
    int32_t depth

cdef enum:
    BLOCK_ROWS = 48  # roots or rows that go through a step together: their numbers stay in the first-level cache

# Where a root's next simulation leaves the tree.
cdef struct Leaf:
    int32_t parent
    int32_t action
    int32_t depth
    int32_t node    # the one that it leads to; negative until that is expanded

# A root on its way down or up.
cdef struct Walk:
    Node* node
    int32_t b, m
    float value     # on the way up, the return from this node on

cdef struct Forest:
    Py_ssize_t B, M, A, P, D, stride, row
    char* nodes             # [M, row] records, of which each row uses B
    float* vectors          # [M, row, 3, D]: phi, psi and value prefix
    float* logits           # [M, row, P] for Gumbel, which needs them again; PUCT uses the first row
    float* scratch          # [B, P]
    Leaf* leaves            # [B]
    const float* w          # [B, D]
    const float* gumbel     # [B, P]
    const int32_t* plan     # [B] the row of `halving` for this root's number of legal actions
    const float* halving    # [rows, M] visits that the next root action must have
    const float* explore    # [M + 1] PUCT's weight on the prior, by the node's count
    bint is_gumbel
    int max_depth, prefix_steps
    float min_range, value_scale, visit_offset


cdef inline Node* node_at(const Forest* f, Py_ssize_t b, Py_ssize_t m) noexcept nogil:
    return <Node*>(f.nodes + (m * f.row + b) * f.stride)

cdef inline float* edges_of(Node* node) noexcept nogil:
    return <float*>(node + 1)

cdef inline int32_t* children_of(const Forest* f, Node* node) noexcept nogil:
    return <int32_t*>(edges_of(node) + 3 * f.P)

cdef inline float* logits_at(const Forest* f, Py_ssize_t b, Py_ssize_t m) noexcept nogil:
    return f.logits + (m * f.row + b if f.is_gumbel else b) * f.P

cdef inline float* vectors_at(const Forest* f, Py_ssize_t b, Py_ssize_t m) noexcept nogil:
    return f.vectors + (m * f.row + b) * 3 * f.D

cdef inline bint prefix_restarts(const Forest* f, Py_ssize_t b) noexcept nogil:
    return f.prefix_steps == 0 or f.leaves[b].depth % f.prefix_steps == 0


cdef inline float improve(const Forest* f, Py_ssize_t b, Py_ssize_t m, int P, float* out) noexcept nogil:
    cdef Node* node = node_at(f, b, m)
    return improved_logits(edges_of(node), logits_at(f, b, m), P, node.raw_value, node.count - 1,
                           f.value_scale, f.visit_offset, f.min_range, out)


cdef inline void fetch_node(const Forest* f, Node* node) noexcept nogil:
    cdef Py_ssize_t line
    for line in range(0, f.stride + 32, 64):
        prefetch_to_l2(<char*>node + min(line, f.stride - 1), 0, 2)  # L1 takes few requests at a time


cdef inline void score_puct(const Forest* f, const Walk* walks, int count, int P, Best* bests) noexcept nogil:
    cdef Range ranges[BLOCK_ROWS]
    cdef int i
    for i in range(count):
        ranges[i] = q_range(edges_of(walks[i].node), P, walks[i].node.value, f.min_range)
    for i in range(count):
        bests[i] = best_by_puct(edges_of(walks[i].node), P, ranges[i], f.explore[<int>walks[i].node.count])


cdef inline void score_gumbel(const Forest* f, const Walk* walks, int count, int P, Best* bests) noexcept nogil:
    cdef int i, b
    cdef Node* node
    for i in range(count):
        improve(f, walks[i].b, walks[i].m, P, f.scratch + walks[i].b * P)
    for i in range(count):
        node, b = walks[i].node, walks[i].b
        if walks[i].m > 0:
            bests[i] = best_lagging(edges_of(node), P, f.scratch + b * P, node.count - 1)
        else:
            bests[i] = best_considered(edges_of(node), P, f.scratch + b * P, f.gumbel + b * P,
                                       f.halving[f.plan[b] * f.M + <int>node.count - 1])


cdef inline void choose(const Forest* f, const Walk* walks, int count) noexcept nogil:
    """Each walk's action at its node, into its root's leaf. In short passes, whose steps the processor can overlap."""
    cdef Best bests[BLOCK_ROWS]
    cdef int i
    if f.is_gumbel and f.P == 8:  # a constant lets the compiler unroll the commonest size
        score_gumbel(f, walks, count, 8, bests)
    elif f.is_gumbel:
        score_gumbel(f, walks, count, f.P, bests)
    elif f.P == 8:
        score_puct(f, walks, count, 8, bests)
    else:
        score_puct(f, walks, count, f.P, bests)
    for i in range(count):
        f.leaves[walks[i].b].action = winner(bests[i])


cdef void descend(const Forest* f, Py_ssize_t first, int count) noexcept nogil:
    """Finds the leaves of up to BLOCK_ROWS roots."""
    cdef Walk walks[BLOCK_ROWS]
    cdef Walk walk
    cdef int i, going, depth = 0
    cdef int32_t child
    for i in range(count):
        walks[i] = Walk(node_at(f, first + i, 0), first + i, 0, 0)
    while count and depth < f.max_depth:
        choose(f, walks, count)
        going = 0
        for i in range(count):
            walk = walks[i]
            f.leaves[walk.b].parent, f.leaves[walk.b].depth = walk.m, depth
            child = f.leaves[walk.b].node = children_of(f, walk.node)[f.leaves[walk.b].action]
            walks[going] = Walk(node_at(f, walk.b, max(child, 0)), walk.b, child, 0)
            fetch_node(f, walks[going].node)
            going += child >= 0
        count, depth = going, depth + 1


cdef inline void fetch_ahead(const Forest* f, Py_ssize_t b, Py_ssize_t m) noexcept nogil:
    """Asks the cache for the places of root b's node m. Many trees together are larger than it is."""
    fetch_node(f, node_at(f, b, m))
    prefetch(vectors_at(f, b, m))
    if f.is_gumbel:
        prefetch(logits_at(f, b, m))


cdef bint plant(const Forest* f, Py_ssize_t b, const float* logits, const float* psi) noexcept nogil:
    """Starts root b's tree. False if its numbers are not finite."""
    cdef Node* root = node_at(f, b, 0)
    cdef float* vectors = vectors_at(f, b, 0)
    cdef float value = 0
    cdef Py_ssize_t d
    for d in range(f.D):
        vectors[d] = vectors[2 * f.D + d] = 0
        vectors[f.D + d] = psi[d]
        value += psi[d] * f.w[b * f.D + d]
    root[0] = Node(1, value, value, 0, 0, -1, -1, 0)
    return open_node(edges_of(root), logits_at(f, b, 0), logits, f.A, f.P) and isfinite(value)


cdef inline bint grow(const Forest* f, Py_ssize_t b, int32_t m, const float* logits, const float* reward,
                      const float* psi, float discount) noexcept nogil:
    """Adds node m at root b's leaf. False if a number is not finite."""
    cdef Leaf* leaf = f.leaves + b
    cdef Node* parent = node_at(f, b, leaf.parent)
    cdef Node* node = node_at(f, b, m)
    cdef int32_t known = leaf.node
    cdef float count = 1, r = 0, value = 0
    cdef Py_ssize_t d
    if known >= 0:  # at the depth limit the leaf is evaluated again, and node m stays empty
        node.count = 0
        m = known
        node = node_at(f, b, m)
        count += node.count
    children_of(f, parent)[leaf.action] = leaf.node = m

    cdef float* vectors = vectors_at(f, b, m)
    cdef const float* before = vectors_at(f, b, leaf.parent) + 2 * f.D
    cdef bint restarts = prefix_restarts(f, b)
    for d in range(f.D):
        vectors[d] = reward[d] if restarts else reward[d] - before[d]
        vectors[f.D + d] = psi[d]
        vectors[2 * f.D + d] = reward[d]
        r += vectors[d] * f.w[b * f.D + d]
        value += psi[d] * f.w[b * f.D + d]
    node[0] = Node(count, value, value, r, discount, leaf.parent, leaf.action, leaf.depth + 1)
    if not isfinite(r + discount * value):
        return False
    if f.P == 8:  # as in `choose`
        return open_node(edges_of(node), logits_at(f, b, m), logits, f.A, 8)
    return open_node(edges_of(node), logits_at(f, b, m), logits, f.A, f.P)


cdef void back_up(const Forest* f, Py_ssize_t first, int count) noexcept nogil:
    """Carries the values of up to BLOCK_ROWS new nodes to their roots."""
    cdef Walk walks[BLOCK_ROWS]
    cdef Node* node
    cdef Node* parent
    cdef int i, b, going
    cdef float value, total
    for i in range(count):
        b = first + i
        node = node_at(f, b, f.leaves[b].node)
        walks[i] = Walk(node, b, f.leaves[b].node, node.value)
    while count:
        going = 0
        for i in range(count):
            node, b = walks[i].node, walks[i].b
            parent = node_at(f, b, node.parent)
            value = node.reward + node.discount * walks[i].value
            total = parent.value * parent.count + value
            parent.count += 1
            parent.value = total / parent.count
            edges_of(parent)[f.P + node.action] = node.reward + node.discount * node.value
            edges_of(parent)[2 * f.P + node.action] += 1
            walks[going] = Walk(parent, b, node.parent, value)
            going += node.parent > 0
        count = going


cdef inline float dot(const float* x, const float* y, Py_ssize_t n) noexcept nogil:
    cdef float total = 0
    cdef Py_ssize_t d
    for d in range(n):
        total += x[d] * y[d]
    return total


cdef void back_up_by_side(const Forest* f, Py_ssize_t b, const float* w, float* sides, float* earned) noexcept nogil:
    """In place of `back_up`, where each node is worth what its own chooser's w makes of psi (max^n).

    `sides` [M, B, 2, D] keeps each node's w and mean psi, and `earned` [D] is scratch.
    """
    cdef Py_ssize_t d, D = f.D, m = f.leaves[b].node
    cdef Node* node = node_at(f, b, m)
    cdef Node* parent
    cdef float* own = sides + (m * f.B + b) * 2 * D
    cdef float* above
    cdef const float* phi
    for d in range(D):
        own[d] = w[d]
        own[D + d] = earned[d] = vectors_at(f, b, m)[D + d]
    node.value = node.raw_value = dot(own, own + D, D)
    while m > 0:
        phi, m = vectors_at(f, b, m), node.parent
        parent, above = node_at(f, b, m), sides + (m * f.B + b) * 2 * D
        parent.count += 1
        for d in range(D):
            earned[d] = phi[d] + node.discount * earned[d]
            above[D + d] += (earned[d] - above[D + d]) / parent.count
        parent.value = dot(above, above + D, D)
        edges_of(parent)[f.P + node.action] = dot(above, phi, D) + node.discount * dot(above, own + D, D)
        edges_of(parent)[2 * f.P + node.action] += 1
        node, own = parent, above


cdef void back_up_vectors(const Forest* f, Py_ssize_t first, int count) noexcept nogil:
    """Turns each node's own psi into the mean over its subtree. Selection never reads it, so once is enough."""
    cdef Py_ssize_t b, m, d
    cdef Node* node
    cdef float* own
    cdef float* above
    cdef float share
    for m in range(f.M):  # a node's own estimate is one of its `count`, unless it lies at the depth limit
        for b in range(first, first + count):
            node, own = node_at(f, b, m), vectors_at(f, b, m) + f.D
            if node.count > 0 and node.depth < f.max_depth:
                for d in range(f.D):
                    own[d] /= node.count
    for m in range(f.M - 1, 0, -1):  # children come after their parents
        for b in range(first, first + count):
            node = node_at(f, b, m)
            if node.count > 0:
                own, above = vectors_at(f, b, m), vectors_at(f, b, node.parent) + f.D
                share = node.count / node_at(f, b, node.parent).count
                for d in range(f.D):
                    above[d] += share * (own[d] + node.discount * own[f.D + d])


cdef struct Summary:
    int64_t* action         # [B]
    float* policy           # [B, A]
    float* action_psi       # [B, A, D]


cdef void summarise(const Forest* f, Py_ssize_t first, int count, const Summary* out) noexcept nogil:
    """Ends the searches of a block of roots."""
    cdef Py_ssize_t b, a
    for b in range(first, first + count):
        for a in range(f.A):  # the network's own psi, before the backup replaces it
            memcpy(out.action_psi + (b * f.A + a) * f.D, vectors_at(f, b, 0) + f.D, f.D * sizeof(float))
    back_up_vectors(f, first, count)
    for b in range(first, first + count):
        summarise_root(f, b, out)


cdef void summarise_root(const Forest* f, Py_ssize_t b, const Summary* out) noexcept nogil:
    """Root b's action, policy target, and psi for each action."""
    cdef Node* root = node_at(f, b, 0)
    cdef float* prior = edges_of(root)
    cdef float* visits = prior + 2 * f.P
    cdef float* scores = f.scratch + b * f.P
    cdef int32_t* child = children_of(f, root)
    cdef float* psi = out.action_psi + b * f.A * f.D
    cdef float* vectors
    cdef Py_ssize_t a, d
    cdef double mass, mean, p, total = root.count - 1
    cdef float most

    if f.is_gumbel:
        most = improve(f, b, 0, f.P, scores)
        out.action[b] = winner(best_considered(prior, f.P, scores, f.gumbel + b * f.P, most))
    else:
        for a in range(f.P):
            scores[a] = logf(visits[a]) if total > 0 else logits_at(f, b, 0)[a]
        out.action[b] = 0
        for a in range(f.A):
            if scores[a] + f.gumbel[b * f.P + a] > scores[out.action[b]] + f.gumbel[b * f.P + out.action[b]]:
                out.action[b] = a
    softmax(scores, scores, f.P)
    memcpy(out.policy + b * f.A, scores, f.A * sizeof(float))

    for d in range(f.D):
        mass = mean = 0
        for a in range(f.A):
            if child[a] >= 0:
                vectors = vectors_at(f, b, child[a])
                psi[a * f.D + d] = vectors[d] + node_at(f, b, child[a]).discount * vectors[f.D + d]
                p = max(prior[a], FLT_MIN)
                mass += p
                mean += p * psi[a * f.D + d]
        for a in range(f.A):  # untried actions get Gumbel MuZero's mixed value
            if child[a] < 0 and mass > 0:
                psi[a * f.D + d] = (psi[a * f.D + d] + total * mean / mass) / (total + 1)
