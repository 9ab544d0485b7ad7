// Beside a quantised A, a slice is one group. Its products are summed from zero, and then promoted:
//
//     total += scale of the row · scale of the column · sum  +  sum of A's group · offset of the weights
//
// Each operand has SCALES numbers for a row's group: the scale, and its factor of the last term if there is one.
// They pass through shared memory as the tiles do, and a lane reads them with its fragments.

// A patch of what the pass that quantised A has written. Those scales lie as the problem's A does.
template <u32 OPERAND>
struct ScalesOfA {
    static constexpr u32 DEPTH = SCALES, COUNT = DEPTH;
    Raw<COUNT * sizeof(f32)> bits;

    DEVICE void start(const Arguments&, const Work&, u32) {}

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        row = inside<1>(work.site.origin[OPERAND] + row, work.site.end[OPERAND]);
        const char* line = OPERAND == 0 ? address(args.scale_a, work.site, row, 0) : address(args.scale_b, work.site, 0, row);
        bits = load<decltype(bits)>(line + inside<GROUP>(k, work.k_end) / GROUP * GROUP_BYTES);
    }

    DEVICE void trim(const Work& work, u32 k) { bits = k < work.k_end ? bits : decltype(bits)(0); }

    template <class>
    DEVICE Array<f32, COUNT> as() const { return cast<Array<f32, COUNT>>(bits); }
};

// The numbers of the group at k are known by k, k + 1. The rows of A's tile are followed by those of B's.
template <u32 OPERAND>
struct StageOfScales {
    typedef f32 Element;
    static constexpr u32 ROWS = OPERAND == 0 ? TILE_M : TILE_N, GROUPS = TILE_K / GROUP, PATCHES = ROWS * GROUPS, PACK = SCALE_PACK;
    static constexpr bool K_MAJOR = false, SPARSE = false, TF32 = false;

    // In global memory, the groups of a row of A are neighbours, and so are the columns of weights.
    DEVICE static Pair patch_place(u32 index) {
        return OPERAND == QUANTISED ? Pair{index / GROUPS, index % GROUPS * GROUP} : Pair{index % ROWS, index / ROWS * GROUP};
    }

    DEVICE static u32 source(u32 row) { return row; }
    DEVICE static char* at(u32 stage, u32 row, u32 k) { return staged_scale(stage, OPERAND * TILE_M + row, k / GROUP * SCALES + k % GROUP); }
};

// What a lane has read of one operand's scales: those of the rows of its sums, or of their columns.
template <u32 OPERAND>
struct ScalesOfSide {
    static constexpr u32 RUNS_IN_ROW = Multiplier::RUNS / Multiplier::DOWN;
    static constexpr u32 RUNS = OPERAND == 0 ? Multiplier::DOWN : RUNS_IN_ROW;
    static constexpr u32 RUN = OPERAND == 0 ? 1 : Multiplier::RUN, WIDTH = OPERAND == 0 ? 1 : SCALE_PACK;
    // A dense B has none.
    static constexpr bool EXIST = OPERAND == QUANTISED || HAS_WEIGHTS;
    Array<f32, WIDTH> packs[SETS][SCALES][RUNS][RUN / WIDTH];

    DEVICE void read(u32 set, u32 stage, u32 slice) {
        UNROLL for (u32 nth = 0; nth < SCALES && EXIST; nth++) {
            UNROLL for (u32 run = 0; run < RUNS; run++) {
                const u32 first = Multiplier::place(OPERAND == 0 ? run * RUNS_IN_ROW : run)[OPERAND];
                UNROLL for (u32 i = 0; i < RUN; i += WIDTH) {
                    packs[set][nth][run][i / WIDTH] = load<Array<f32, WIDTH>>(StageOfScales<OPERAND>::at(stage, first + i, slice * GROUP + nth));
                }
            }
        }
    }

    // The `nth` number for the ith sum in one of the multiplier's runs.
    DEVICE f32 of(u32 set, u32 nth, u32 run, u32 i) const {
        if (!EXIST) return 1;
        return OPERAND == 0 ? packs[set][nth][run / RUNS_IN_ROW][0][0] : packs[set][nth][run % RUNS_IN_ROW][i / WIDTH][i % WIDTH];
    }
};

// Two totals, as CDNA's packed instructions take them, which must have been computed by this place. The compiler
// would put off the promotions of several groups, and spill their sums and scales meanwhile. It takes no instruction.
DEVICE void settle(f32& first, f32& second) {
#ifdef __AMDGCN__
    Vector<f32, 2> both = {first, second};
    asm volatile("" : "+v"(both));
    first = both[0], second = both[1];
#endif
}

struct Scales {
    ScalesOfSide<QUANTISED> a;
    ScalesOfSide<1 - QUANTISED> b;

    DEVICE void read(u32 set, u32 stage, u32 slice) {
        a.read(set, stage, slice);
        b.read(set, stage, slice);
    }

    // B's scale comes first. The product of the two scales could underflow where that of the elements doesn't.
    DEVICE void promote(u32 set, Multiplier& multiplier, Totals<Multiplier>& totals) const {
        UNROLL for (u32 run = 0; run < Multiplier::RUNS; run++) {
            const auto sums = multiplier.run(run);
            UNROLL for (u32 i = 0; i < Multiplier::RUN; i++) {
                f32& total = totals.runs[run][i];
                total = mad(sums[i] * b.of(set, 0, run, i), a.of(set, 0, run, i), total);
                if (SCALES > 1) total = mad(b.of(set, 1, run, i), a.of(set, 1, run, i), total);
            }
        }
        UNROLL for (auto& run : totals.runs) {
            UNROLL for (u32 i = 0; i < Multiplier::RUN; i += 2) settle(run[i], run[i + 1]);
        }
        multiplier.clear();
    }
};
