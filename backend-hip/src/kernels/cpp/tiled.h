// The steps of a mainloop.

// The matrix cores would only truncate f32 to tf32, which biases the sums.
DEVICE f32 round_to_tf32(f32 x) { return cast<f32>(select((cast<u32>(x) + 0x1000) & ~0x1fffu, cast<u32>(x), x != x)); }

// A thread's part in bringing the tiles of one input to shared memory. Threads stand side by side along
// the input's lines in global memory, a patch each.
template <class Patch, class Stage>
struct Loader {
    static constexpr u32 PATCHES = Stage::PATCHES, EACH = (PATCHES + THREADS - 1) / THREADS;
    typedef typename Stage::Element Element;
    Patch slots[SLOTS][EACH];
    Array<Element, Patch::COUNT> decoded[EACH];

    // The row and the k of the thread's ith patch in a tile. Spare threads repeat the patches of others.
    DEVICE static Pair place(u32 i) { return Stage::patch_place((i * THREADS + thread() % THREADS) % PATCHES); }

    // The row of the input that the patch comes from. A k-major stage has its rows in the order in which
    // lanes take them. Any other has them in the input's order, and lanes pick theirs as they read.
    DEVICE static u32 source(u32 i) { return Stage::K_MAJOR ? Stage::source(place(i)[0]) : place(i)[0]; }

    DEVICE void start(const Arguments& args, const Work& work) {
        UNROLL for (u32 i = 0; i < SLOTS * EACH; i++) slots[i / EACH][i % EACH].start(args, work, source(i % EACH));
    }

    DEVICE void load_global(u32 slot, const Arguments& args, const Work& work, u32 k) {
        UNROLL for (u32 i = 0; i < EACH; i++) slots[slot][i].fetch(args, work, source(i), k + place(i)[1]);
    }

    // A sparse stage takes its patches as they are.
    DEVICE void decode(u32 slot, const Work& work, u32 k) {
        UNROLL for (u32 i = 0; i < EACH; i++) {
            slots[slot][i].trim(work, k + place(i)[1]);
            if constexpr (!Stage::SPARSE) decoded[i] = slots[slot][i].template as<Element>();
        }
    }

    DEVICE void store_shared(u32 slot, u32 stage) const {
        UNROLL for (u32 i = 0; i < EACH; i++) put(slots[slot][i], decoded[i], stage, place(i)[0], place(i)[1]);
    }

    // Transposes as the stage needs.
    DEVICE static void put(const Patch& patch, Array<Element, Patch::COUNT> elements, u32 stage, u32 row, u32 k) {
        if constexpr (Stage::SPARSE) {
            constexpr u32 PACKS = Patch::DEPTH / 2 / Stage::PACK;
            const auto packs = cast<Array<Array<Element, Stage::PACK>, PACKS>>(patch.bits);
            UNROLL for (u32 i = 0; i < PACKS; i++) store(Stage::at(stage, row, k / 2 + i * Stage::PACK), packs[i]);
            store(Stage::metadata(stage, row) + k / 8, patch.positions);
        } else {
            constexpr bool RUNS_ALONG_K = Patch::DEPTH > 1;
            constexpr u32 WIDTH = RUNS_ALONG_K != Stage::K_MAJOR ? 1 : Patch::COUNT < Stage::PACK ? Patch::COUNT : Stage::PACK;
            if constexpr (Stage::TF32) {
                UNROLL for (u32 i = 0; i < Patch::COUNT; i++) elements[i] = round_to_tf32(elements[i]);
            }
            const auto packs = cast<Array<Array<Element, WIDTH>, Patch::COUNT / WIDTH>>(elements);
            UNROLL for (u32 i = 0; i < Patch::COUNT; i += WIDTH) {
                store(RUNS_ALONG_K ? Stage::at(stage, row, k + i) : Stage::at(stage, row + i, k), packs[i / WIDTH]);
            }
        }
    }
};

// A thread's sums, as the Multiplier's runs of neighbours in a row. Under block scales the multiplier
// sums each k tile from zero, and the totals are kept here.
template <class Multiplier>
struct Totals {
    static constexpr u32 RUNS = Multiplier::RUNS, RUN = Multiplier::RUN;
    Array<Sum, RUN> runs[RUNS] = {};

    // The scale of A or B at a row of the tile. A tile lies within one block of several rows.
    template <u32 OPERAND, u32 BLOCK>
    DEVICE static f32 scale(const Arguments& args, const Site& site, u32 in_tile, u32 k) {
        const u32 row = min(site.origin[OPERAND] + (BLOCK == 1 ? in_tile : 0), site.end[OPERAND] - 1);
        return load<f32>(address(OPERAND == 0 ? args.scale_a : args.scale_b, site, row / BLOCK, k / SCALE_BLOCK));
    }

    template <u32 BLOCK_M, u32 BLOCK_N>
    DEVICE void promote(Multiplier& multiplier, const Arguments& args, const Site& site, u32 k) {
        UNROLL for (u32 run = 0; run < RUNS; run++) {
            const auto [row, col] = multiplier.place(run).at;
            const auto terms = multiplier.run(run);
            UNROLL for (u32 i = 0; i < RUN; i++) {
                const f32 factor = scale<0, BLOCK_M>(args, site, row, k) * scale<1, BLOCK_N>(args, site, col + i, k);
                runs[run][i] = mad(terms[i], factor, runs[run][i]);
            }
        }
        multiplier.clear();
    }

    DEVICE void take(const Multiplier& multiplier) {
        UNROLL for (u32 run = 0; run < RUNS; run++) runs[run] = multiplier.run(run);
    }

    DEVICE void finish(const Arguments& args, const Work& work) const {
        UNROLL for (u32 run = 0; run < RUNS; run++) finish_run(args, work, Multiplier::place(run), runs[run]);
    }
};
