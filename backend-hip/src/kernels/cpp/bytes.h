// Patches of quantised weights that meet a quantised A: their bare codes as bytes, and what their groups share.

// All the codes that a vector of the widest field has of DEPTH k. They stay in the order in which a mask takes
// them out of its words, since A has been shuffled alike. Past k they meet zeros of A.
template <u32 OPERAND, u32 DEPTH_>
struct Bytes {
    static constexpr u32 ROWS = 1, DEPTH = DEPTH_, COUNT = DEPTH, VECTORS = DEPTH / VECTOR_BYTES, WORDS = VECTOR_BYTES / 4;
    Words fields[FIELDS];
    Array<Words, VECTORS> codes;

    DEVICE void start(const Arguments&, const Work&, u32) {}

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        k = inside<DEPTH>(k, work.k_end);
        const Column<OPERAND> column(args, work.site, row, k);
        UNROLL for (u32 field = 0; field < FIELDS; field++) fields[field] = load<Words>(column.vector(code_place(field, k % CHUNK)[0]));
    }

    // Brings each code to a byte of its own.
    DEVICE void trim(const Work&, u32 k) {
        UNROLL for (u32 word = 0; word < WORDS; word++) {
            UNROLL for (u32 vector = 0; vector < VECTORS; vector++) {
                u32 parts[FIELDS];
                UNROLL for (u32 field = 0; field < FIELDS; field++) {
                    parts[field] = fields[field][word] >> code_place(field, k % CHUNK / DEPTH * DEPTH + vector * CODE_RUN)[1];
                }
                codes[vector][word] = join_bytes(parts);
            }
            if constexpr (REGROUPS) {
                const u32 first = codes[0][word], second = codes[1][word];
                UNROLL for (u32 vector = 0; vector < VECTORS; vector++) codes[vector][word] = interleave(first, second, 8 * vector);
            }
        }
    }

    // If the compiler knew which bits of a word are zero, it would take the word apart, and assemble it again.
    template <class To>
    DEVICE Array<To, COUNT> as() const {
        Array<u32, VECTORS * WORDS> bytes;
        UNROLL for (u32 i = 0; i < VECTORS * WORDS; i++) bytes[i] = opaque(bytes_of(codes[i / WORDS][i % WORDS]));
        return cast<Array<To, COUNT>>(bytes);
    }
};

// What the bytes of one group are multiplied by, and any offset that is then added.
template <u32 OPERAND>
struct ScalesOfWeights {
    static constexpr u32 DEPTH = SCALES, COUNT = DEPTH;
    // Whole words, and a zero that keeps a fourth from being loaded with its neighbours. The compiler would
    // gather narrower loads, or copy one of three words, and wait for every load in flight to do so.
    u32 entries[ENTRIES], unknown_zero;

    DEVICE void start(const Arguments&, const Work&, u32) { unknown_zero = opaque(0u); }

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        k = inside<GROUP>(k, work.k_end);
        const Column<OPERAND> column(args, work.site, row, k);
        UNROLL for (u32 i = 0; i < ENTRIES; i++) {
            entries[i] = load<u32>(column.record() + entry_place(i, k % CHUNK)[0] / 4 * 4 + (i == 3 ? unknown_zero : 0));
        }
    }

    DEVICE void trim(const Work& work, u32 k) {
        UNROLL for (u32 i = 0; i < ENTRIES; i++) {
            entries[i] = select(0, entries[i] >> entry_place(i, k % CHUNK)[0] % 4 * 8, k < work.k_end);
        }
    }

    template <class>
    DEVICE Array<f32, COUNT> as() const { return scales_of(group_of(entries, 1)); }
};
