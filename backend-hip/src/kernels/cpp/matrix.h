// A wave multiplies on the matrix cores. The instruction's first operand, the left, comes from the tile
// of B, and its right from the tile of A. So a lane's sums lie in a row of D.

// The packs: two bytes or two halves side by side, or the bytes that a selector names.
DEVICE u32 pack_bytes(u32 low, u32 high) { return __builtin_amdgcn_perm(high, low, 0x0c0c0400); }
DEVICE u32 pack_halves(u32 low, u32 high) { return __builtin_amdgcn_perm(high, low, 0x05040100); }
DEVICE u32 pack_positions(u32 word, u32 selector) { return __builtin_amdgcn_perm(word, word, selector); }

DEVICE u32 lane() { return thread() % WAVE; }

// What a lane has read of one operand: its run of k in each of the wave's fragments.
template <class Stage, u32 AXIS, u32 FRAGMENTS>
struct Side {
    static constexpr u32 BYTES = sizeof(typename Stage::Element), ELEMENTS = Stage::SPARSE ? LANE_RUN / 2 : LANE_RUN;
    // Neighbours along k come in packs of up to 16 bytes. Others take a read, and at least a register, each.
    static constexpr u32 WIDTH = !Stage::K_MAJOR ? 1 : ELEMENTS < Stage::PACK ? ELEMENTS : Stage::PACK;
    static constexpr u32 WORDS_PER_READ = (WIDTH * BYTES + 3) / 4;
    u32 words[SETS][FRAGMENTS][ELEMENTS / WIDTH * WORDS_PER_READ];
    u32 positions[SETS][FRAGMENTS];

    // The row of the stage that has this row of the operands.
    DEVICE static u32 stored(u32 row) { return Stage::K_MAJOR ? row : Stage::source(row); }

    DEVICE void read(u32 set, u32 stage, u32 slice) {
        const u32 first = stored(wave_origin(thread() / WAVE)[AXIS] + run_place(lane())[0]);
        const u32 k = slice * SLICE + run_place(lane())[1];
        UNROLL for (u32 fragment = 0; fragment < FRAGMENTS; fragment++) {
            // Every layout repeats within a fragment's rows, so one register has the address for them all.
            const u32 down = stored(fragment * SIDE), bytes_down = Stage::at(0, down, 0) - Stage::at(0, 0, 0);
            UNROLL for (u32 i = 0; i < ELEMENTS; i += WIDTH) {
                const char* from = Stage::at(stage, first, (Stage::SPARSE ? k / 2 : k) + i) + bytes_down;
                u32* to = &words[set][fragment][i / WIDTH * WORDS_PER_READ];
                if constexpr (WIDTH * BYTES < 4) {
                    *to = load<Raw<BYTES>>(from);
                } else {
                    const auto pack = load<Array<u32, WORDS_PER_READ>>(from);
                    UNROLL for (u32 j = 0; j < WORDS_PER_READ; j++) to[j] = pack[j];
                }
            }
            if constexpr (Stage::SPARSE) positions[set][fragment] = load<u32>(Stage::metadata(stage, first + down) + k / 32 * 4);
        }
    }
};

struct Multiplier {
    static constexpr u32 DOWN = WAVE_M / SIDE, ACROSS = WAVE_N / SIDE;
    static constexpr u32 RUN = NEIGHBOURS, FRAGMENTS_PER_RUN = RUN / LANE_SUMS, RUNS = DOWN * ACROSS / FRAGMENTS_PER_RUN;
    Side<StageB, 1, ACROSS> left;
    Side<StageA, 0, DOWN> right;
    Sums sums[DOWN * ACROSS];

    DEVICE void read(u32 set, u32 stage, u32 slice) {
        left.read(set, stage, slice);
        right.read(set, stage, slice);
    }

    DEVICE void multiply(u32 set);

    // Picks the lane's bits, one for each k of its run, from a word of positions.
    DEVICE static u32 selector() {
        const u32 byte = run_place(lane())[1] % 32 / 8;
        return LANE_RUN == 8 ? 0x0c0c0c00 + byte : 0x0c0c0100 + 0x0101 * byte;
    }

    DEVICE void clear() { UNROLL for (u32 i = 0; i < DOWN * ACROSS; i++) sums[i] = 0; }

    DEVICE Array<Sum, RUN> run(u32 index) const {
        Array<Sum, RUN> run;
        UNROLL for (u32 i = 0; i < RUN; i++) run[i] = sums[index * FRAGMENTS_PER_RUN + i / LANE_SUMS][i % LANE_SUMS];
        return run;
    }

    DEVICE static Pair place(u32 run) {
        const u32 fragment = run * FRAGMENTS_PER_RUN;
        const Pair wave = wave_origin(thread() / WAVE), own = sum_place(lane(), 0);
        return {wave[0] + fragment / ACROSS * SIDE + own[0], StageB::source(wave[1] + own[1]) + fragment % ACROSS * SIDE};
    }
};
