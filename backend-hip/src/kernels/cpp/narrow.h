// Rounds a matrix to 16 bits, after a power of two for each row.

// The elements of a vector as f32, with zeros past the end of the row.
DEVICE Array<f32, PACK> load_vector(const Copy& copy, const char* row, u32 col) {
    Array<f32, PACK> values = {};
    UNROLL for (u32 i = 0; i < PACK; i++) {
        if (col + i < copy.cols) values[i] = widen(load<From>(row + (col + i) * copy.from.col_stride));
    }
    return values;
}

DEVICE void run(const Arguments& args) {
    const bool is_second = block() >= args.first_blocks;
    const Copy& copy = args.copies[is_second];
    const auto [own_row, lane] = row_place(thread()).at;
    const u32 index = (is_second ? block() - args.first_blocks : block()) * ROWS + own_row;
    const u32 matrix = index / copy.rows, row = index % copy.rows;
    const Pair batch = {matrix / copy.inner, matrix % copy.inner};
    const u32 cols = batch[0] < copy.outer ? copy.cols : 0;
    const char* from = copy.from.address + batch_offset(copy.from, batch) + row * copy.from.row_stride;
    char* to = copy.to.address + batch_offset(copy.to, batch) + row * copy.to.row_stride;

    u32 largest = 0;
    for (u32 col = lane * PACK; col < cols; col += LANES * PACK) {
        for (const f32 value : load_vector(copy, from, col).at) largest = greater(largest, cast<u32>(value))[0];
    }
    char* found = smem + own_row * LANES * sizeof(u32);
    store(found + lane * sizeof(u32), largest);
    barrier();
    for (u32 other = 0; other < LANES; other++) largest = greater(largest, load<u32>(found + other * sizeof(u32)))[0];
    const auto [factor, scale] = factors(largest).at;
    if (lane == 0 && cols > 0) copy.scales[index] = scale;

    for (u32 col = lane * PACK; col < cols; col += LANES * PACK) {
        const Array<f32, PACK> values = load_vector(copy, from, col);
        UNROLL for (u32 part = 0; part < PARTS; part++) {
            Array<To, PACK> rounded;
            UNROLL for (u32 i = 0; i < PACK; i++) rounded[i] = convert<To>(part_of(part, cast<u32>(values[i] * cast<f32>(factor))));
            store(to + (part * part_pitch(cols)[0] + col) * sizeof(To), rounded);
        }
    }
}
