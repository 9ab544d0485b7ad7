// Quantised weights stream past a few rows of A. A thread takes a whole chunk of one column, so it uses
// every byte that it loads, and the place of each code and scale is a constant. A passes through shared
// memory, where the threads of a slice all read the same address.

// The block's rows of A in one k tile. A thread copies runs of RUN elements.
struct Rows {
    static constexpr u32 ACROSS = TILE_K / RUN, RUNS = TILE_M * ACROSS, EACH = (RUNS + THREADS - 1) / THREADS;
    static constexpr u32 DEPTH = PatchA::DEPTH, PATCHES = RUN / DEPTH;
    typedef Array<Array<Staged, PACK>, RUN / PACK> Packs;
    PatchA patches[EACH][PATCHES];

    // Spare threads repeat the runs of others.
    DEVICE static Pair place(u32 i) {
        const u32 index = (i * THREADS + thread() % THREADS) % RUNS;
        return {index / ACROSS, index % ACROSS * RUN};
    }

    DEVICE void fetch(const Arguments& args, const Work& work, u32 k) {
        UNROLL for (u32 i = 0; i < EACH; i++) {
            UNROLL for (u32 j = 0; j < PATCHES; j++) patches[i][j].fetch(args, work, place(i)[0], k + place(i)[1] + j * DEPTH);
        }
    }

    DEVICE void store_shared(const Work& work, u32 k) {
        UNROLL for (u32 i = 0; i < EACH; i++) {
            const auto [row, first] = place(i).at;
            Array<Array<Staged, DEPTH>, PATCHES> run;
            f32 total = 0;
            UNROLL for (u32 j = 0; j < PATCHES; j++) {
                patches[i][j].trim(work, k + first + j * DEPTH);
                run[j] = patches[i][j].template as<Staged>();
            }
            UNROLL for (u32 j = 0; j < RUN / PACK; j++) store(staged_a(row, first + j * PACK), cast<Packs>(run)[j]);
            // An FMA widens an f16 as it reads it, and an addition doesn't.
            UNROLL for (u32 j = 0; j < RUN; j++) total = mad(widen(run[j / DEPTH][j % DEPTH]), opaque(1.0f), total);
            if constexpr (MINS_APART) store(total_of_run(row, first / RUN), total);
        }
    }

    DEVICE static Array<Staged, RUN> read(u32 row, u32 k) {
        Packs packs;
        UNROLL for (u32 i = 0; i < RUN / PACK; i++) packs[i] = load<Array<Staged, PACK>>(staged_a(row, k + i * PACK));
        return cast<Array<Staged, RUN>>(packs);
    }
};

// The k of A that a thread reads at a time, into 32 registers. Left alone, the compiler reads so far ahead
// that few waves fit a compute unit, or that it spills.
constexpr u32 READ_AHEAD = 32 * 4 / (TILE_M * sizeof(Staged));

struct Chunk {
    Lines lines;
    u32 record[RECORD_BYTES / 4];

    // The last chunk may lack some lines. Others take their place, and meet zeros of A.
    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        const Column<1> column(args, work.site, row, inside<CHUNK>(k, work.k_end));
        const u32 last = last_line(work.k_end)[0] - column.chunk * LINES_PER_CHUNK;
        UNROLL for (u32 i = 0; i < RECORD_BYTES / 4; i++) record[i] = load<u32>(column.record() + 4 * i);
        UNROLL for (u32 line = 0; line < LINES_PER_CHUNK; line++) {
            lines[line] = load<Words>(column.vector(WHOLE_CHUNKS ? line : min(line, last)));
        }
    }

    DEVICE void trim(const Work& work, u32 k) {
        UNROLL for (u32 i = 0; i < RECORD_BYTES / 4; i++) record[i] = select(0, record[i], k < work.k_end);
    }

    DEVICE Group group_at(u32 k) const {
        u32 entries[ENTRIES];
        UNROLL for (u32 i = 0; i < ENTRIES; i++) entries[i] = record[entry_place(i, k)[0] / 4] >> entry_place(i, k)[0] % 4 * 8;
        return group_of(entries, 1);
    }

    // Adds the products of the group at `first` in the chunk, which is at `start` in the tile.
    DEVICE void multiply(u32 start, u32 first, Sum (&sums)[TILE_M][1]) const {
        const Group group = group_at(first);
        f32 products[TILE_M] = {}, totals[TILE_M] = {};
        UNROLL for (u32 k = first; k < first + GROUP; k += RUN) {
            if (k % READ_AHEAD == 0) PIN;
            f32 values[RUN];
            UNROLL for (u32 i = 0; i < RUN; i += 2) {
                const auto pair = factors_of(joined(lines, i / 2, k), bit_of(k), group);
                values[i] = pair[0], values[i + 1] = pair[1];
            }
            UNROLL for (u32 i = 0; i < RUN && !SCALES_SUMS; i++) values[i] = weight_of(values[i], group);
            Array<Staged, RUN> a[TILE_M];
            UNROLL for (u32 row = 0; row < TILE_M; row++) a[row] = Rows::read(row, start + k);
            UNROLL for (u32 i = 0; i < RUN; i++) {
                UNROLL for (u32 row = 0; row < TILE_M; row++) products[row] = mad(widen(a[row][i]), values[i], products[row]);
            }
            // The products so far take the next run's worth, and after the last run their own.
            const f32 next = k + RUN < first + GROUP ? worth_at(k + RUN) : 1;
            UNROLL for (u32 row = 0; row < TILE_M; row++) products[row] *= worth_at(k) / next;
            UNROLL for (u32 row = 0; row < TILE_M && MINS_APART; row++) {
                const f32 total = load<f32>(total_of_run(row, (start + k) / RUN));
                totals[row] = k == first ? total : totals[row] + total;
            }
        }
        // If it could pair up the rows, the compiler would widen every f16 with an instruction of its own.
        UNROLL for (u32 row = 0; row < TILE_M; row++) {
            sums[row][0] = mad(opaque(products[row]), SCALES_SUMS ? group.scale : 1, sums[row][0]);
            if constexpr (MINS_APART) sums[row][0] = mad(totals[row], group.offset, sums[row][0]);
        }
    }
};

// Multiplies the tile at `k`, if it `exists`, while the next is in flight. The loads stand under no branch.
DEVICE void multiply_tile(const Arguments& args, const Work& work, u32 k, bool exists, Rows& rows, Chunk& chunk,
                          Chunk& next, Sum (&sums)[TILE_M][1]) {
    const auto [slice, column] = slice_and_column(thread()).at;
    const u32 start = slice * CHUNK;
    if (exists) {
        rows.store_shared(work, k);
        barrier();
    }
    rows.fetch(args, work, k + TILE_K);
    next.fetch(args, work, column, k + TILE_K + start);
    PIN;
    if (exists) {
        chunk.trim(work, k + start);
        UNROLL for (u32 first = 0; first < CHUNK; first += GROUP) chunk.multiply(start, first, sums);
        barrier();
    }
}

DEVICE void multiply_by_vectors(const Arguments& args, const Work& work) {
    const auto [slice, column] = slice_and_column(thread()).at;
    Sum sums[TILE_M][1] = {};
    if (work.k < work.k_end) {
        Rows rows;
        // Two chunks take turns, so that none is copied between registers.
        Chunk even, odd;
        rows.fetch(args, work, work.k);
        even.fetch(args, work, column, work.k + slice * CHUNK);
        for (u32 k = work.k; k < work.k_end; k += 2 * TILE_K) {
            multiply_tile(args, work, k, true, rows, even, odd, sums);
            multiply_tile(args, work, k + TILE_K, k + TILE_K < work.k_end, rows, odd, even, sums);
        }
    }
    add_slices(args, work, sums);
}
