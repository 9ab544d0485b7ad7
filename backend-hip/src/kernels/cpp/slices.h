// Threads stand in a grid of columns by slices of k, and the slices add up their sums through shared memory.

template <u32 COLUMNS>
DEVICE void add_slices(const Arguments& args, const Work& work, const Sum (&sums)[TILE_M][COLUMNS]) {
    const auto [slice, first] = slice_and_column(thread()).at;
    UNROLL for (u32 i = 0; i < TILE_M * COLUMNS; i++) {
        store(staged(slice, i / COLUMNS, first + i % COLUMNS), sums[i / COLUMNS][i % COLUMNS]);
    }
    barrier();
    for (u32 index = thread() * SIDES; index < TILE_M * TILE_N; index += THREADS * SIDES) {
        const Pair in_tile = {index / TILE_N, index % TILE_N};
        Array<Sum, SIDES> total = {};
        for (u32 i = 0; i < SLICES; i++) {
            UNROLL for (u32 side = 0; side < SIDES; side++) {
                total[side] = mad(Sum(1), load<Sum>(staged(i, in_tile[0], in_tile[1] + side)), total[side]);
            }
        }
        finish_run(args, work, in_tile, total);
    }
}
