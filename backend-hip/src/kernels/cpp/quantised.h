// A patch of quantised weights: a pair from each word of a vector.

template <u32 OPERAND, u32 DEPTH_>
struct Codes {
    static constexpr u32 ROWS = 1, DEPTH = DEPTH_, COUNT = DEPTH;
    // For each field of the codes, the vector and the bit at which the pairs start in its words.
    Array<u32, DEPTH / 2> vectors[FIELDS];
    u32 first_bits[FIELDS];
    Group group;

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        const Column<OPERAND> column(args, work.site, row, k);
        *this = {};
        if (!column.exists() || k >= work.k_end) return;
        UNROLL for (u32 field = 0; field < FIELDS; field++) {
            const auto [line, bit] = code_place(field, k % CHUNK).at;
            vectors[field] = load<Array<u32, DEPTH / 2>>(column.vector(line));
            first_bits[field] = bit;
        }
        group.fetch(column, k % CHUNK);
    }

    template <class To>
    DEVICE Array<To, COUNT> as() const {
        Array<To, COUNT> weights;
        UNROLL for (u32 i = 0; i < COUNT; i++) {
            u32 words[FIELDS];
            UNROLL for (u32 f = 0; f < FIELDS; f++) words[f] = vectors[f][i / 2] >> (first_bits[f] + i % 2 * 16);
            weights[i] = convert<To>(group.weight(code_of(words)[0]));
        }
        return weights;
    }
};
