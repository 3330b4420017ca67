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
    float discount
    int level

cdef struct Worker:
    Job* job
    float* memory
    bint failed


cdef bint search_block(const Job* job, Block* block, float* states, Py_ssize_t first) noexcept nogil:
    """Whole searches of one block of roots, so that their trees stay in the cache however many roots there are."""
    cdef const Forest* f = job.forest
    cdef Py_ssize_t S = job.state.width, H = job.memory.width, size = S + H, r, b, m
    cdef float* state
    block.table = job.table + first * block.table_stride
    for r in range(block.rows):
        b = first + r
        memcpy(states + r * size, job.root_state + b * size, size * 4)
        if not plant(f, b, job.root_logits + b * f.A, job.root_psi + b * f.D):
            return False
    for m in range(1, f.M):
        for r in range(block.rows):
            b = first + r
            state = states + (f.leaves[b].parent * block.rows + r) * size
            fetch_ahead(f, b, m)
            memcpy(row_of(block, job.state, r), state, S * 4)
            if H and prefix_restarts(f, b):
                memset(row_of(block, job.memory, r), 0, H * 4)
            elif H:
                memcpy(row_of(block, job.memory, r), state + S, H * 4)
            memcpy(row_of(block, job.action, r),
                   block.table + r * block.table_stride + f.leaves[b].action * job.action.width, job.action.width * 4)
        run_layers(block, job.level)
        for r in range(block.rows):
            state = states + (m * block.rows + r) * size
            memcpy(state, row_of(block, job.next_state, r), S * 4)
            if H:
                memcpy(state + S, row_of(block, job.next_memory, r), H * 4)
            if not grow(f, first + r, m, row_of(block, job.logits, r), row_of(block, job.reward, r),
                        row_of(block, job.value, r), job.discount, False):
                return False
        for r in range(block.rows):  # apart from the backups, so that none waits for the one before
            descend(f, first + r)
            state = states + (f.leaves[first + r].parent * block.rows + r) * size
            for b in range(0, size, 16):
                prefetch_to_l2(state + b, 0, 2)
    for r in range(block.rows):
        summarise(f, first + r, job.summary)
    return True


cdef void* search_blocks(void* argument) noexcept nogil:
    cdef Worker* worker = <Worker*>argument
    cdef Job* job = worker.job
    cdef Block block = job.block
    cdef Py_ssize_t index, first, B = job.forest.B
    block.work = worker.memory
    memset(block.work, 0, job.row_size * block.capacity * sizeof(float))
    while not worker.failed:
        index = take_next(&job.next_block)
        if index >= job.blocks:
            break
        first = index * B // job.blocks
        block.rows = (index + 1) * B // job.blocks - first
        worker.failed = not search_block(job, &block, block.work + job.row_size * block.capacity, first)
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
    cdef Py_ssize_t size = job.state.width + job.memory.width
    job.block.table_stride = f.A * job.action.width if table.ndim == 3 else 0
    job.table = <const float*>address(table, "f", (f.B if table.ndim == 3 else 1) * f.A * job.action.width)
    job.root_state = <const float*>address(root.state, "f", f.B * size)
    job.root_logits = <const float*>address(root.logits, "f", f.B * f.A)
    job.root_psi = <const float*>address(root.value, "f", f.B * f.D)

    cdef Py_ssize_t each = (job.block.capacity * (job.row_size + f.M * size) + 15) // 16 * 16
    memory = tree.room(4 * threads * each + 64)
    cdef float* start = aligned(address(memory, "B", memory.size))
    with nogil:
        for i in range(threads):
            workers[i] = Worker(&job, start + i * each, False)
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
