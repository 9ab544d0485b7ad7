// A patch of quantised weights: a pair from each word of a vector.

// One instruction widens a value, scales it, and rounds it if an f16 is wanted. The first of a pair is `opaque`,
// or the compiler would rather scale both at once, and convert each by itself.
template <class To>
DEVICE Array<To, 2> round_pair(f32 first, f32 second) { return {opaque(convert<To>(first)), convert<To>(second)}; }

// To nearest even. A NaN must have room for the carry, as `with_plain_nan` gives it.
DEVICE u32 round_upper_half(u32 bits) { return bits + 0x7fff + (bits >> 16 & 1); }

// As unsigned integers, negative NaNs are the greatest floats. As signed ones, positive NaNs are.
DEVICE f32 with_plain_nan(f32 x) {
    const i32 bits = min(cast<u32>(x), 0xffc00000);
    return cast<f32>(bits < 0x7fc00000 ? bits : 0x7fc00000);
}

template <>
DEVICE Array<bf16, 2> round_pair<bf16>(f32 first, f32 second) {
    const u32 low = round_upper_half(cast<u32>(opaque(first))), high = round_upper_half(cast<u32>(second));
    return cast<Array<bf16, 2>>(__builtin_amdgcn_perm(high, low, 0x07060302));
}

template <u32 OPERAND, u32 DEPTH_>
struct Codes {
    static constexpr u32 ROWS = 1, DEPTH = DEPTH_, COUNT = DEPTH;
    // A vector for each field of the codes.
    Array<u32, DEPTH / 2> vectors[FIELDS];
    // The whole word that has each entry of the group. The compiler would put narrower loads of two tiles
    // in one register, and wait for both.
    u32 entries[ENTRIES];
    f32 inverse;
    // It keeps a fourth entry from being loaded with its neighbours. On CDNA the compiler would copy a load
    // of three words to other registers at the end of the loop, and wait for every load to do so.
    u32 unknown_zero;
    // Two pairs in each: one in the low bytes of its halves, and the next in the high bytes.
    u32 codes[DEPTH / 4];

    DEVICE void start(const Arguments& args, const Work& work, u32 row) {
        inverse = inverse_of_factor(Column<OPERAND>(args, work.site, row, 0));
        unknown_zero = opaque(0u);
    }

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        k = inside<DEPTH>(k, work.k_end);
        const Column<OPERAND> column(args, work.site, row, k);
        UNROLL for (u32 field = 0; field < FIELDS; field++) {
            vectors[field] = load<Array<u32, DEPTH / 2>>(column.vector(code_place(field, k % CHUNK)[0]));
        }
        UNROLL for (u32 i = 0; i < ENTRIES; i++) {
            entries[i] = load<u32>(column.record() + entry_place(i, k % CHUNK)[0] / 4 * 4 + (i == 3 ? unknown_zero : 0));
        }
    }

    // It also brings the patch's codes to bytes of their own, and its entries to the low ends of their words.
    DEVICE void trim(const Work& work, u32 k) {
        UNROLL for (u32 i = 0; i < DEPTH / 4; i++) {
            u32 words[FIELDS];
            UNROLL for (u32 field = 0; field < FIELDS; field++) {
                const u32 bit = code_place(field, k % CHUNK)[1];
                words[field] = interleave(vectors[field][2 * i], vectors[field][2 * i + 1], bit) >> bit % 8;
            }
            codes[i] = join_bytes(words);
        }
        UNROLL for (u32 i = 0; i < ENTRIES; i++) {
            entries[i] = select(0, entries[i] >> entry_place(i, k % CHUNK)[0] % 4 * 8, k < work.k_end);
        }
    }

    template <class To>
    DEVICE Array<To, COUNT> as() const {
        Group group = group_of(entries, inverse);
        if constexpr (SAME<To, bf16>) group = {with_plain_nan(group.scale), with_plain_nan(group.offset)};
        Array<Array<To, 2>, COUNT / 2> pairs;
        UNROLL for (u32 i = 0; i < COUNT / 2; i++) {
            const auto values = values_of(codes[i / 2], i % 2 * 8, group);
            pairs[i] = round_pair<To>(weight_of(values[0], group), weight_of(values[1], group));
        }
        return cast<Array<To, COUNT>>(pairs);
    }
};
