// A block's unit of work: some of the k of one tile.

struct Work {
    Site site;
    u32 k, k_end, k_tiles;
    // Whether its sums go to a slot, for the reduce pass.
    bool is_partial;
    u32 slot;
};

DEVICE Work find_work(const Arguments& args) {
    const u32 index = block();
    if (index >= args.partition.units) return {};
    const auto [tile, first_k_tile, k_tiles, slot] = unit_at(args.partition, index).at;
    const Site site = find_tile(args, tile);
    const u32 k = first_k_tile * TILE_K, k_end = site.is_void ? 0 : min(k + k_tiles * TILE_K, args.k);
    return {site, k, k_end, k_tiles, SPLITS && index >= args.partition.whole, slot};
}

template <u32 N>
DEVICE void finish_run(const Arguments& args, const Work& work, Pair in_tile, const Array<Sum, N>& sums) {
    if (!work.is_partial) return store_run(args, work.site, in_tile, sums);
    UNROLL for (u32 i = 0; i < N; i++) store(partial(args, work.slot, in_tile) + i * sizeof(Sum), sums[i]);
}

// A patch is what a thread loads of an input at once: ROWS of m or n by DEPTH of k, of which one is 1.
// `start` loads what all the k of a row of the tile share, `fetch` asks for one k, and `trim` waits for it.
//
// No load stands under a branch. Loads return in order, so a wave can wait for all but its latest few,
// but only where the compiler can count them. A patch that is outside the unit of work therefore loads
// the nearest one inside. The sums of such a row are never stored, and `trim` zeroes such a k.

// The start of a patch of this extent, or of the last one before `end`.
template <u32 EXTENT>
DEVICE u32 inside(u32 start, u32 end) { return min(start, (end - 1) / EXTENT * EXTENT); }

// Whether a row of the tile of A or of B is UP's, and the row of the matrix that it is.
template <u32 OPERAND>
DEVICE bool of_up(u32 row) { return OPERAND == 1 && row % SIDES == 1; }

template <u32 OPERAND, u32 EXTENT>
DEVICE u32 row_of(const Site& site, u32 row) {
    return inside<EXTENT>(site.origin[OPERAND] + row / (OPERAND == 1 ? SIDES : 1), site.end[OPERAND]);
}

// A patch of elements, of A if OPERAND is 0 and of B if it is 1.
template <u32 OPERAND, class T, u32 ROWS_, u32 DEPTH_, bool ALONG_K>
struct Elements {
    static constexpr u32 ROWS = ROWS_, DEPTH = DEPTH_, COUNT = ROWS * DEPTH;
    // A patch that runs across the columns of B and UP has a half of each, whose elements take turns.
    static constexpr u32 PARTS = OPERAND == 1 && ROWS > 1 ? SIDES : 1, EACH = COUNT / PARTS;
    Raw<COUNT * sizeof(T)> bits;

    DEVICE void start(const Arguments&, const Work&, u32) {}

    DEVICE void fetch(const Arguments& args, const Work& work, u32 row, u32 k) {
        const char* own = find(OPERAND == 0 ? args.a : args.b, work, row, k);
        if constexpr (PARTS == 1) {
            bits = load<decltype(bits)>(of_up<OPERAND>(row) ? find(args.up, work, row, k) : own);
        } else {
            typedef Raw<EACH * sizeof(T)> Half;
            bits = cast<decltype(bits)>(Array<Half, 2>{load<Half>(own), load<Half>(find(args.up, work, row, k))});
        }
    }

    DEVICE static const char* find(Matrix matrix, const Work& work, u32 row, u32 k) {
        if (COUNT > 1) (ALONG_K ? matrix.col_stride : matrix.row_stride) = sizeof(T);
        return address(matrix, work.site, row_of<OPERAND, ROWS / PARTS>(work.site, row), inside<DEPTH>(k, work.k_end));
    }

    DEVICE void trim(const Work& work, u32 k) { bits = k < work.k_end ? bits : decltype(bits)(0); }

    template <class To>
    DEVICE Array<To, COUNT> as() const {
        const auto elements = cast<Array<T, COUNT>>(bits);
        if constexpr (SAME<To, T> && PARTS == 1) {
            return elements;
        } else {
            Array<To, COUNT> values;
            UNROLL for (u32 i = 0; i < COUNT; i++) values[i] = convert<To>(elements[i % PARTS * EACH + i / PARTS]);
            return values;
        }
    }
};
