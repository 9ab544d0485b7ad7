// A patch of quantised weights: a pair from each word of a cell.

template <u32 OPERAND, u32 DEPTH_>
struct Codes {
    static constexpr u32 ROWS = 1, DEPTH = DEPTH_, COUNT = DEPTH;
    // For each field of the codes, the cell and the bit at which the pairs start in its words.
    Array<u32, DEPTH / 2> cells[FIELDS];
    u32 first_bits[FIELDS];
    // The upper level of the scales and the mins, the group's scale, and its zero or min.
    Array<f16, 2> upper;
    WeightScale scale;
    u8 shift;

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        const Column<OPERAND> column(args, work.site, row, k);
        *this = {};
        if (!column.exists() || k >= work.k_end) return;
        UNROLL for (u32 field = 0; field < FIELDS; field++) {
            const auto [line, bit] = code_place(field, k % CHUNK).at;
            cells[field] = load<Array<u32, DEPTH / 2>>(column.cell(line));
            first_bits[field] = bit;
        }
        const auto [scale_at, shift_at] = group_place(k % CHUNK).at;
        scale = load<WeightScale>(column.record() + scale_at);
        if (HAS_ZEROS || HAS_MINS) shift = load<u8>(column.record() + shift_at);
        if (TWO_LEVELS) upper = load<Array<f16, 2>>(column.record());
    }

    template <class To>
    DEVICE Array<To, COUNT> as() const {
        const f32 factor = convert<f32>(scale) * (TWO_LEVELS ? f32(upper[0]) : 1);
        const f32 least = HAS_MINS ? shift * f32(upper[1]) : 0;
        Array<To, COUNT> weights;
        UNROLL for (u32 i = 0; i < COUNT; i++) {
            i32 code = -i32(HAS_ZEROS ? shift : MIDDLE);
            UNROLL for (u32 field = 0; field < FIELDS; field++) {
                code += code_bits(field, cells[field][i / 2] >> (first_bits[field] + i % 2 * 16));
            }
            weights[i] = convert<To>(mad(f32(code), factor, -least));
        }
        return weights;
    }
};
