# Feeding rows to the layer kernels.

cdef extern from "layers.h" nogil:
    ctypedef struct Layer:
        int32_t target, target_stride
    ctypedef struct Terms:
        const float* of_state
        const float* of_action
    ctypedef struct Block:
        const Layer* layers
        int count
        const float* weights
        float* work
        int moved_slot
        float* moved
        float* scores
        Py_ssize_t capacity
        int rows
        const int32_t* starts
        int groups
        const float* table
        Py_ssize_t table_stride
        float* dwork
        float* dweights
        int to_input
    float* slot_at(const Block* block, int offset)
    int widest_level()
    void run_layers(const Block* block, int first, int level)
    void linear_term(const Block* block, int layer, int rows, float* y, int level)
    void join_terms(const Block* block, int layer, const Terms* terms, int level)
    void back_layers(const Block* block, int level)

cdef struct Slot:
    Py_ssize_t offset, stride, width

WIDEST_LEVEL = widest_level()


cdef inline float* row_of(const Block* block, Slot slot, Py_ssize_t row) noexcept nogil:
    return block.work + slot.offset * block.capacity + row * slot.stride


cdef Slot slot_of(network, str name) except *:
    offset, stride, width = network.slots[name]
    return Slot(offset, stride, width)


cdef Block block_of(network, Py_ssize_t capacity) except *:
    cdef Block block
    memset(&block, 0, sizeof(Block))
    block.count = len(network.program)
    block.layers = <const Layer*>address(network.program, "i", block.count * sizeof(Layer) // 4)
    block.weights = <const float*>address(network.weights, "f", network.weights.size)
    block.capacity = capacity
    return block


cdef inline float* aligned(void* memory) noexcept nogil:
    return <float*>((<size_t>memory + 63) & ~<size_t>63)


def run_network(network, inputs, present, table, outputs, gradient, input_gradient=None):
    """Fills `outputs` (name: [B, width]) from `inputs` [B, E, width], of which `present` [B, E] marks the real rows.

    With `gradient`, which is laid out like the weights, `outputs` are instead read as the gradients to send back.
    `input_gradient`, like `inputs`, then gets those of the real rows.
    """
    cdef Py_ssize_t B = inputs.shape[0], E = inputs.shape[1], b = 0, first, e, i, count = len(outputs)
    cdef Block block = block_of(network, max(BLOCK_ROWS, E))
    cdef Slot source = Slot(network.first_slot[0], network.first_slot[1], network.first_slot[2])
    cdef const float* x = <const float*>address(inputs, "f", B * E * source.width)
    cdef const uint8_t* real = <const uint8_t*>address(present, "?", B * E)
    cdef const float* vectors = NULL
    cdef int level = min(network.level, widest_level())
    cdef int32_t starts[BLOCK_ROWS + 1]
    cdef Slot slots[8]
    cdef float* results[8]
    cdef float* row
    cdef float* dx = NULL
    cdef Py_ssize_t taken
    if count > 8:
        raise ValueError("A network gives at most 8 outputs.")
    for i, (name, array) in enumerate(outputs.items()):
        slots[i] = slot_of(network, name)
        results[i] = <float*>address(array, "f", B * slots[i].width)
    if table is not None:
        block.table_stride = table[0].size if table.ndim == 3 else 0
        vectors = <const float*>address(table, "f", table.size)
    if gradient is not None:
        block.dweights = <float*>address(gradient, "f", network.weights.size)
    if input_gradient is not None:
        dx, block.to_input = <float*>address(input_gradient, "f", B * E * source.width), 1
    cdef Py_ssize_t size = network.row_size * block.capacity
    work = np.empty(2 * size + E * (E + 3) + 16, np.float32)
    block.work = aligned(address(work, "f", work.size))
    block.dwork, block.scores, block.starts = block.work + size, block.work + 2 * size, starts
    with nogil:
        memset(block.work, 0, size * sizeof(float))
        while b < B:
            first = b
            block.rows = block.groups = starts[0] = 0
            while b < B and block.rows + E <= block.capacity and block.groups < BLOCK_ROWS:
                for e in range(E):
                    if real[b * E + e] or e == 0:
                        memcpy(row_of(&block, source, block.rows), x + (b * E + e) * source.width, source.width * 4)
                        block.rows += 1
                block.groups += 1
                starts[block.groups] = block.rows
                b += 1
            if vectors:
                block.table = vectors + first * block.table_stride
            run_layers(&block, 0, level)
            if block.dweights:
                memset(block.dwork, 0, size * sizeof(float))
            for i in range(count):
                for e in range(block.groups):
                    row = row_of(&block, slots[i], e)
                    if block.dweights:
                        memcpy(row + size, results[i] + (first + e) * slots[i].width, slots[i].width * 4)
                    else:
                        memcpy(results[i] + (first + e) * slots[i].width, row, slots[i].width * 4)
            if block.dweights:
                back_layers(&block, level)
            if dx:
                taken = 0
                for i in range(first * E, b * E):
                    if real[i] or i % E == 0:
                        memcpy(dx + i * source.width, row_of(&block, source, taken) + size, source.width * 4)
                        taken += 1
