// A patch of 2:4 sparse weights: the half that is kept, and a bit of positions for each k.

template <u32 OPERAND, class T, u32 DEPTH_>
struct Kept {
    static constexpr u32 ROWS = 1, DEPTH = DEPTH_, COUNT = DEPTH;
    Raw<DEPTH / 2 * sizeof(T)> bits;
    Raw<DEPTH / 8> positions;

    DEVICE void start(const Arguments&, const Work&, u32) {}

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        k = inside<DEPTH>(k, work.k_end);
        const Column<OPERAND> column(args, work.site, row, k);
        const auto [line, byte, bit] = kept_place(k % CHUNK).at;
        bits = load<decltype(bits)>(column.vector(line) + byte);
        positions = load<decltype(positions)>(column.record() + bit / 8);
    }

    DEVICE void trim(const Work& work, u32 k) { bits = k < work.k_end ? bits : decltype(bits)(0); }

    template <class To>
    DEVICE Array<To, COUNT> as() const {
        const auto kept = cast<Array<Raw<sizeof(T)>, DEPTH / 2>>(bits);
        Array<To, COUNT> weights;
        UNROLL for (u32 k = 0; k < COUNT; k++) {
            const u32 first = k / 4 * 2, both = positions >> (2 * first);
            const u32 weight = (both & 3) == k % 4 ? kept[first] : (both >> 2 & 3) == k % 4 ? kept[first + 1] : 0;
            weights[k] = convert<To>(cast<T>(Raw<sizeof(T)>(weight)));
        }
        return weights;
    }
};
