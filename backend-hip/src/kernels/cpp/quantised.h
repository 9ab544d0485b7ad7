// A patch of quantised weights: a pair from each word of a vector.

template <u32 OPERAND, u32 DEPTH_>
struct Codes {
    static constexpr u32 ROWS = 1, DEPTH = DEPTH_, COUNT = DEPTH;
    // A vector for each field of the codes.
    Array<u32, DEPTH / 2> vectors[FIELDS];
    // The whole word that has each entry of the group. The compiler would put narrower loads of two tiles
    // in one register, and wait for both.
    u32 entries[ENTRIES];
    f32 inverse;

    DEVICE void start(const Arguments& args, const Work& work, u32 row) {
        inverse = inverse_of_factor(Column<OPERAND>(args, work.site, row, 0));
    }

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        k = inside<DEPTH>(k, work.k_end);
        const Column<OPERAND> column(args, work.site, row, k);
        UNROLL for (u32 field = 0; field < FIELDS; field++) {
            vectors[field] = load<Array<u32, DEPTH / 2>>(column.vector(code_place(field, k % CHUNK)[0]));
        }
        UNROLL for (u32 i = 0; i < ENTRIES; i++) entries[i] = load<u32>(column.record() + entry_place(i, k % CHUNK)[0] / 4 * 4);
    }

    // It also shifts the patch's codes and entries to the low ends of their words.
    DEVICE void trim(const Work& work, u32 k) {
        UNROLL for (u32 field = 0; field < FIELDS; field++) {
            UNROLL for (u32 i = 0; i < DEPTH / 2; i++) vectors[field][i] >>= code_place(field, k % CHUNK)[1];
        }
        UNROLL for (u32 i = 0; i < ENTRIES; i++) {
            entries[i] = select(0, entries[i] >> entry_place(i, k % CHUNK)[0] % 4 * 8, k < work.k_end);
        }
    }

    template <class To>
    DEVICE Array<To, COUNT> as() const {
        const Group group = group_of(entries, inverse);
        Array<To, COUNT> weights;
        UNROLL for (u32 i = 0; i < COUNT; i++) {
            u32 words[FIELDS];
            UNROLL for (u32 field = 0; field < FIELDS; field++) words[field] = vectors[field][i / 2] >> i % 2 * 16;
            weights[i] = convert<To>(weight_of(value_of(code_of(words)[0]), group));
        }
        return weights;
    }
};
