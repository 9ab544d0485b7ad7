// From sums to D.

// An element of the matrix that the site's product takes.
DEVICE char* address(const Matrix& matrix, const Site& site, u32 row, u32 col) {
    return matrix.address + batch_offset(matrix, site.batch) + row * matrix.row_stride + col * matrix.col_stride;
}

// The same in a matrix that has D's rows. Sorted pairs find theirs through the order.
DEVICE char* placed(const Arguments& args, const Matrix& matrix, const Site& site, u32 row, u32 col) {
    if (SCATTERS_ROWS) row = index_at(args.offsets, 0, args.groups.table_words + row);
    if (SCATTERS_COLS) col = index_at(args.offsets, 0, args.groups.table_words + col);
    return address(matrix, site, row, col);
}

// Neighbours in a row, or zeros if the launch is without the matrix. Their loads are in flight together.
template <class T, u32 N, bool VARIES_BY_ROW, bool VARIES_BY_COL>
DEVICE Array<Scalar, N> terms(const Arguments& args, const Matrix& matrix, const Site& site, u32 row, u32 first) {
    Array<Scalar, N> values = {};
    if (!matrix.address || site.is_void) return values;
    UNROLL for (u32 i = 0; i < N; i++) {
        const u32 col = min(first + i, site.end[1] - 1);
        const char* at = VARIES_BY_ROW && VARIES_BY_COL ? placed(args, matrix, site, row, col)
                                                        : address(matrix, site, row * VARIES_BY_ROW, col * VARIES_BY_COL);
        values[i] = convert<Scalar>(load<T>(at));
    }
    return values;
}

DEVICE Scalar scalar(u64 bits) {
    return cast<Array<Scalar, 8 / sizeof(Scalar)>>(bits)[0];
}

template <u32 N>
DEVICE Array<D, N> results(const Arguments& args, const Site& site, u32 row, u32 first, const Array<Sum, N * SIDES>& sums);

// Stores the results of some neighbours in a row of the tile, as far as they are inside D. Beside UP, the
// tile's columns are B's and UP's in turn.
template <u32 SUMS>
DEVICE void store_run(const Arguments& args, const Site& site, Pair in_tile, const Array<Sum, SUMS>& sums) {
    constexpr u32 N = SUMS / SIDES;
    const u32 row = site.origin[0] + in_tile[0], first = site.origin[1] + in_tile[1] / SIDES;
    if (row >= site.end[0] || first >= site.end[1]) return;
    constexpr u32 WIDTH = N < D_PACK ? N : D_PACK;
    const auto packs = cast<Array<Array<D, WIDTH>, N / WIDTH>>(results<N>(args, site, row, first, sums));
    UNROLL for (u32 i = 0; i < N; i += WIDTH) {
        if (first + i < site.end[1]) store(placed(args, args.d, site, row, first + i), packs[i / WIDTH]);
    }
}

// An element of a slot of partial sums.
DEVICE char* partial(const Arguments& args, u32 slot, Pair in_tile) {
    return args.partials + (u64(slot) * (TILE_M * TILE_N) + in_tile[0] * TILE_N + in_tile[1]) * sizeof(Sum);
}
