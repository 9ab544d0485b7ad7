// Each thread fills whole vectors of a copy. Where it gathers, indices name the columns of the source.

DEVICE void run(const Arguments& args) {
    const bool is_second = block() >= args.first_blocks;
    const Copy& copy = args.copies[is_second];
    const u32 own_block = is_second ? block() - args.first_blocks : block();
    const u32 per_row = (copy.cols + PACK - 1) / PACK, per_matrix = copy.rows * per_row;
    UNROLL for (u32 turn = 0; turn < VECTORS_PER_THREAD; turn++) {
        const u32 index = (own_block * VECTORS_PER_THREAD + turn) * THREADS + thread(), matrix = index / per_matrix;
        const Pair batch = {matrix / copy.inner, matrix % copy.inner};
        if (batch[0] >= copy.outer) return;
        const auto [row, col] = vector_place(index % per_matrix, copy.rows, per_row).at;
        const char* from = copy.from.address + batch_offset(copy.from, batch) + row * copy.from.row_stride;
        Array<Element, PACK> elements = {};
        UNROLL for (u32 i = 0; i < PACK; i++) {
            if (col + i >= copy.cols) continue;
            const u32 source = GATHERS ? min(copy.order[col + i], copy.last) : col + i;
            elements[i] = load<Element>(from + source * copy.from.col_stride);
        }
        store(copy.to.address + batch_offset(copy.to, batch) + row * copy.to.row_stride + col * sizeof(Element), elements);
    }
}
