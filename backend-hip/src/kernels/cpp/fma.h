// Each thread adds up outer products of a few rows of A and columns of B.

struct Multiplier {
    static constexpr u32 RUN = THREAD_RUN, ACROSS = THREAD_N / RUN, RUNS = THREAD_M * ACROSS;
    Sum a[SETS][THREAD_M], b[SETS][THREAD_N];
    Array<Sum, RUN> sums[RUNS];

    template <class Stage, u32 N>
    DEVICE static void read_side(Sum (&values)[N], u32 axis, u32 stage, u32 k) {
        UNROLL for (u32 i = 0; i < N; i += Stage::PACK) {
            const auto pack = load<Array<Sum, Stage::PACK>>(Stage::at(stage, thread_place(thread(), i, i)[axis], k));
            UNROLL for (u32 j = 0; j < Stage::PACK; j++) values[i + j] = pack[j];
        }
    }

    DEVICE void read(u32 set, u32 stage, u32 slice) {
        read_side<StageA>(a[set], 0, stage, slice);
        read_side<StageB>(b[set], 1, stage, slice);
    }

    DEVICE void multiply(u32 set) {
        UNROLL for (u32 row = 0; row < THREAD_M; row++) {
            UNROLL for (u32 col = 0; col < THREAD_N; col++) {
                Sum& sum = sums[row * ACROSS + col / RUN][col % RUN];
                sum = mad(a[set][row], b[set][col], sum);
            }
        }
    }

    DEVICE void clear() { UNROLL for (u32 run = 0; run < RUNS; run++) sums[run] = {}; }
    DEVICE Array<Sum, RUN> run(u32 index) const { return sums[index]; }
    DEVICE static Pair place(u32 run) { return thread_place(thread(), run / ACROSS, run % ACROSS * RUN); }
};
