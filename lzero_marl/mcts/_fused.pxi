# Whole searches in one call: selection, network, expansion and backup, with threads over blocks of roots.

cdef extern from "<pthread.h>" nogil:
    ctypedef struct pthread_t:
        pass
    int pthread_create(pthread_t* thread, void* attributes, void* (*run)(void*) noexcept nogil, void* argument)
    int pthread_join(pthread_t thread, void** result)

cdef extern from * nogil:
    """
    #define take_next(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
    """
    Py_ssize_t take_next(Py_ssize_t* counter)

cdef enum:
    MAX_THREADS = 256
    ACTION_LAYER = 0
    STATE_LAYER = 1

cdef struct Job:
    const Forest* forest
    const Summary* summary
    Block block
    Slot state, memory, action, next_state, next_memory, reward, value, logits
    const float* root_state
    const float* root_logits
    const float* root_psi
    const float* table
    Py_ssize_t row_size, blocks, next_block
    Py_ssize_t term_size    # 0 unless the network opens with a sum of two terms
    bint needs_state, needs_action  # in their slots, at every simulation
    float discount
    int level

cdef struct Worker:
    Job* job
    Block block
    float* states           # [M, rows, stride]: the network writes each next state straight to its place here
    float* memories         # [M, rows, width]
    float* action_terms     # [A, term_size], if the roots share their actions
    float* state_terms      # in the order that nodes got their first child, which is when one is computed
    int32_t* term_of        # [M, rows] a node's place among those, or -1
    int32_t terms
    bint failed


cdef Py_ssize_t lay_out(Worker* worker, Job* job, float* memory) noexcept nogil:
    """Gives a worker its arrays, and returns how many numbers they hold."""
    cdef Py_ssize_t nodes = (job.forest.M * job.block.capacity + 15) // 16 * 16
    cdef Py_ssize_t states = job.row_size * job.block.capacity, memories = states + nodes * job.state.stride
    cdef Py_ssize_t action_terms = memories + nodes * job.memory.width
    cdef Py_ssize_t state_terms = action_terms + job.forest.A * job.term_size
    cdef Py_ssize_t term_of = state_terms + nodes * job.term_size
    if memory:
        worker[0] = Worker(job, job.block, memory + states, memory + memories, memory + action_terms,
                           memory + state_terms, <int32_t*>(memory + term_of), 0, False)
        worker.block.work = memory
    return term_of + nodes


cdef inline Py_ssize_t parent_of(const Worker* worker, Py_ssize_t first, Py_ssize_t r) noexcept nogil:
    """The place, among a block's nodes, of the one that its row r expands next."""
    return worker.job.forest.leaves[first + r].parent * worker.block.rows + r


cdef void compute_action_terms(Worker* worker) noexcept nogil:
    cdef const Job* job = worker.job
    cdef Py_ssize_t done = 0, r, rows, width = job.action.width
    while done < job.forest.A:
        rows = min(job.forest.A - done, worker.block.capacity)
        for r in range(rows):
            memcpy(row_of(&worker.block, job.action, r), job.table + (done + r) * width, width * 4)
        linear_term(&worker.block, ACTION_LAYER, rows, worker.action_terms + done * job.term_size, job.level)
        done += rows


cdef void open_with_sum(Worker* worker, Py_ssize_t first) noexcept nogil:
    """The first two layers. Siblings share their parent's term, so only a first child pays for it."""
    cdef const Job* job = worker.job
    cdef Block* block = &worker.block
    cdef Terms terms[BLOCK_ROWS]
    cdef float* target = slot_at(block, block.layers[STATE_LAYER].target)
    cdef Py_ssize_t parents[BLOCK_ROWS]
    cdef Py_ssize_t r, parent, new = 0
    for r in range(block.rows):  # with no branch, which would be a coin toss
        parent = parents[new] = parent_of(worker, first, r)
        new += worker.term_of[parent] < 0
    for r in range(new):
        memcpy(row_of(block, job.state, r), worker.states + parents[r] * job.state.stride, job.state.width * 4)
        worker.term_of[parents[r]] = worker.terms + r
    for r in range(block.rows):
        terms[r].of_state = worker.state_terms + worker.term_of[parent_of(worker, first, r)] * job.term_size
        if block.table_stride:
            terms[r].of_action = target + r * job.term_size
        else:
            terms[r].of_action = worker.action_terms + job.forest.leaves[first + r].action * job.term_size
    linear_term(block, STATE_LAYER, new, worker.state_terms + worker.terms * job.term_size, job.level)
    worker.terms += new
    if block.table_stride:
        linear_term(block, ACTION_LAYER, block.rows, target, job.level)
    join_terms(block, STATE_LAYER, terms, job.level)


cdef void run_model(Worker* worker, Py_ssize_t first) noexcept nogil:
    """One step of the network, from each root's leaf."""
    cdef const Job* job = worker.job
    cdef Block* block = &worker.block
    cdef Py_ssize_t S = job.state.width, H = job.memory.width, width = job.action.width, r, parent
    if job.needs_action:
        for r in range(block.rows):
            memcpy(row_of(block, job.action, r),
                   block.table + r * block.table_stride + job.forest.leaves[first + r].action * width, width * 4)
    if job.term_size:
        open_with_sum(worker, first)
    for r in range(block.rows):
        parent = parent_of(worker, first, r)
        if job.needs_state:
            memcpy(row_of(block, job.state, r), worker.states + parent * job.state.stride, S * 4)
        if H and prefix_restarts(job.forest, first + r):
            memset(row_of(block, job.memory, r), 0, H * 4)
        elif H:
            memcpy(row_of(block, job.memory, r), worker.memories + parent * H, H * 4)
    run_layers(block, STATE_LAYER + 1 if job.term_size else 0, job.level)


cdef bint search_block(Worker* worker, Py_ssize_t first) noexcept nogil:
    """Whole searches of one block of roots, so that their trees stay in the cache however many roots there are."""
    cdef const Job* job = worker.job
    cdef const Forest* f = job.forest
    cdef Block* block = &worker.block
    cdef Py_ssize_t S = job.state.width, H = job.memory.width, r, b, m
    cdef const float* given
    block.table = job.table + first * block.table_stride
    worker.terms = 0
    memset(worker.term_of, -1, f.M * block.rows * 4)
    for r in range(block.rows):
        given = job.root_state + (first + r) * (S + H)
        memcpy(worker.states + r * job.state.stride, given, S * 4)
        memcpy(worker.memories + r * H, given + S, H * 4)
    for b in range(first, first + block.rows):
        if not plant(f, b, job.root_logits + b * f.A, job.root_psi + b * f.D):
            return False
    for m in range(1, f.M):
        descend(f, first, block.rows)
        for r in range(block.rows):
            fetch_ahead(f, first + r, m)
        block.moved = worker.states + m * block.rows * job.state.stride
        run_model(worker, first)
        for r in range(block.rows):
            if H:
                memcpy(worker.memories + (m * block.rows + r) * H, row_of(block, job.next_memory, r), H * 4)
            if not grow(f, first + r, m, row_of(block, job.logits, r), row_of(block, job.reward, r),
                        row_of(block, job.value, r), job.discount):
                return False
        back_up(f, first, block.rows)
    summarise(f, first, block.rows, job.summary)
    return True


cdef void* search_blocks(void* argument) noexcept nogil:
    cdef Worker worker = (<Worker*>argument)[0]  # a copy, which shares no cache line with another thread's
    cdef Job* job = worker.job
    cdef Py_ssize_t index, first, B = job.forest.B
    memset(worker.block.work, 0, job.row_size * worker.block.capacity * sizeof(float))
    if job.term_size and not worker.block.table_stride:
        compute_action_terms(&worker)
    while not worker.failed:
        index = take_next(&job.next_block)
        if index >= job.blocks:
            break
        first = index * B // job.blocks
        worker.block.rows = (index + 1) * B // job.blocks - first
        worker.failed = not search_block(&worker, first)
    (<Worker*>argument).failed = worker.failed
    return NULL


cdef bint search_fused(const Forest* f, const Summary* summary, tree, root, model, int threads) except -1:
    cdef Job job
    cdef Worker workers[MAX_THREADS]
    cdef pthread_t handles[MAX_THREADS]
    cdef int i, started = 1
    network, table = model.network, model.actions
    memset(&job, 0, sizeof(Job))
    threads = max(1, min(threads, MAX_THREADS, f.B // 8))
    job.blocks = (f.B + BLOCK_ROWS * threads - 1) // (BLOCK_ROWS * threads) * threads
    job.block = block_of(network, (f.B + job.blocks - 1) // job.blocks)
    job.forest, job.summary, job.discount = f, summary, model.discount
    job.level, job.row_size = min(network.level, widest_level()), network.row_size
    job.state, job.next_state = slot_of(network, "state"), slot_of(network, "next_state")
    job.action, job.logits = slot_of(network, "action"), slot_of(network, "logits")
    job.reward, job.value = slot_of(network, "reward"), slot_of(network, "value")
    if "memory" in network.inputs:
        job.memory, job.next_memory = slot_of(network, "memory"), slot_of(network, "next_memory")
    job.block.moved_slot = job.next_state.offset
    job.block.table_stride = f.A * job.action.width if table.ndim == 3 else 0
    job.term_size = job.block.layers[STATE_LAYER].target_stride if network.opens_with_sum else 0
    read = network.read_after_opening
    job.needs_state, job.needs_action = "state" in read, "action" in read or table.ndim == 3
    job.table = <const float*>address(table, "f", (f.B if table.ndim == 3 else 1) * f.A * job.action.width)
    job.root_state = <const float*>address(root.state, "f", f.B * (job.state.width + job.memory.width))
    job.root_logits = <const float*>address(root.logits, "f", f.B * f.A)
    job.root_psi = <const float*>address(root.value, "f", f.B * f.D)

    cdef Py_ssize_t each = lay_out(NULL, &job, NULL)
    memory = tree.room(4 * threads * each + 64)
    cdef float* start = aligned(address(memory, "B", memory.size))
    with nogil:
        for i in range(threads):
            lay_out(&workers[i], &job, start + i * each)
        # A thread that cannot start is no loss: the others take its blocks.
        while started < threads and pthread_create(&handles[started], NULL, search_blocks, &workers[started]) == 0:
            started += 1
        search_blocks(&workers[0])
        for i in range(1, started):
            pthread_join(handles[i], NULL)
    for i in range(threads):
        if workers[i].failed:
            return False
    return True
