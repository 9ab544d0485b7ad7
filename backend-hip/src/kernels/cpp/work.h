// A block's unit of work: some of the k of one tile.

struct Work {
    Site site;
    u32 k, k_end;
    // Whether its sums go to a slot, for the reduce pass.
    bool is_partial;
    u32 slot;
};

DEVICE Work find_work(const Arguments& args) {
    const u32 index = block();
    if (index >= args.partition.units) return {};
    const auto [tile, first_k_tile, k_tiles, slot] = unit_at(args.partition, index).at;
    const u32 k = first_k_tile * TILE_K, k_end = min(k + k_tiles * TILE_K, args.k);
    return {find_tile(args, tile), k, k_end, SPLITS && index >= args.partition.whole, slot};
}

template <u32 N>
DEVICE void finish_run(const Arguments& args, const Work& work, Pair in_tile, const Array<Sum, N>& sums) {
    if (!work.is_partial) return store_run(args, work.site, in_tile, sums);
    UNROLL for (u32 i = 0; i < N; i++) store(partial(args, work.slot, in_tile) + i * sizeof(Sum), sums[i]);
}

// A patch is what a thread loads of an input at once: ROWS of m or n by DEPTH of k, of which one is 1.
// `fetch` takes a row of the tile and a k, and what is outside the unit of work is zero.

// A patch of elements, of A if OPERAND is 0 and of B if it is 1.
template <u32 OPERAND, class T, u32 ROWS_, u32 DEPTH_, bool ALONG_K>
struct Elements {
    static constexpr u32 ROWS = ROWS_, DEPTH = DEPTH_, COUNT = ROWS * DEPTH;
    Raw<COUNT * sizeof(T)> bits;

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        row += work.site.origin[OPERAND];
        Matrix matrix = OPERAND == 0 ? args.a : args.b;
        if (COUNT > 1) (ALONG_K ? matrix.col_stride : matrix.row_stride) = sizeof(T);
        bits = 0;
        if (row < work.site.end[OPERAND] && k < work.k_end) bits = load<decltype(bits)>(address(matrix, work.site, row, k));
    }

    template <class To>
    DEVICE Array<To, COUNT> as() const {
        const auto elements = cast<Array<T, COUNT>>(bits);
        if constexpr (SAME<To, T>) {
            return elements;
        } else {
            Array<To, COUNT> values;
            UNROLL for (u32 i = 0; i < COUNT; i++) values[i] = convert<To>(elements[i]);
            return values;
        }
    }
};
