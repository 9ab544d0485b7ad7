// B streams past a few rows of A, a patch at a time.

DEVICE void multiply_by_vectors(const Arguments& args, const Work& work) {
    constexpr u32 COLUMNS = PatchB::ROWS, DEPTH = PatchB::DEPTH, STEP = SLICES * DEPTH, LOADS = TILE_K / STEP;
    const auto [slice, first] = slice_and_column(thread()).at;
    Sum sums[TILE_M][COLUMNS] = {};

    for (u32 tile_k = work.k; tile_k < work.k_end; tile_k += TILE_K) {
        const u32 k = tile_k + slice * DEPTH;
        // All of a tile's loads of B are in flight before the first is used.
        PatchB loads[LOADS];
        UNROLL for (u32 i = 0; i < LOADS; i++) {
            loads[i].start(args, work, first);
            loads[i].fetch(args, work, first, k + i * STEP);
        }
        UNROLL for (u32 i = 0; i < LOADS; i++) {
            // Single elements of A take a register each, and those of a whole tile would spill.
            if (i > 0 && TILE_M > 1 && PatchA::DEPTH < DEPTH) PIN;
            loads[i].trim(work, k + i * STEP);
            const auto b = loads[i].as<Sum>();
            UNROLL for (u32 row = 0; row < TILE_M; row++) {
                UNROLL for (u32 done = 0; done < DEPTH; done += PatchA::DEPTH) {
                    PatchA patch;
                    patch.fetch(args, work, row, k + i * STEP + done);
                    patch.trim(work, k + i * STEP + done);
                    const auto a = patch.as<Sum>();
                    // B's patch is one column or one k.
                    UNROLL for (u32 j = 0; j < PatchA::DEPTH * COLUMNS; j++) {
                        sums[row][j % COLUMNS] = mad(a[j / COLUMNS], b[done + j], sums[row][j % COLUMNS]);
                    }
                }
            }
        }
    }
    add_slices(args, work, sums);
}
