// From sums to D.

// An element of the matrix that the site's product takes.
DEVICE char* address(const Matrix& matrix, const Site& site, u32 row, u32 col) {
    return matrix.address + batch_offset(matrix, site.batch) + row * matrix.row_stride + col * matrix.col_stride;
}

// Zero, if the launch is without the matrix.
template <class T>
DEVICE Scalar term(const Matrix& matrix, const Site& site, u32 row, u32 col) {
    return matrix.address ? convert<Scalar>(load<T>(address(matrix, site, row, col))) : 0;
}

DEVICE Scalar scalar(u64 bits) {
    return cast<Array<Scalar, 8 / sizeof(Scalar)>>(bits)[0];
}

DEVICE D result(const Arguments& args, const Site& site, u32 row, u32 col, Sum sum);

// Stores the results of some neighbours in a row of the tile, as far as they are inside D.
template <u32 N>
DEVICE void store_run(const Arguments& args, const Site& site, Pair in_tile, const Array<Sum, N>& sums) {
    const u32 row = site.origin[0] + in_tile[0], first = site.origin[1] + in_tile[1];
    UNROLL for (u32 i = 0; i < N; i += D_PACK) {
        if (row >= site.end[0] || first + i >= site.end[1]) continue;
        Array<D, D_PACK> results;
        UNROLL for (u32 j = 0; j < D_PACK; j++) results[j] = result(args, site, row, first + i + j, sums[i + j]);
        store(address(args.d, site, row, first + i), results);
    }
}

// An element of a slot of partial sums.
DEVICE char* partial(const Arguments& args, u32 slot, Pair in_tile) {
    return args.partials + (u64(slot) * (TILE_M * TILE_N) + in_tile[0] * TILE_N + in_tile[1]) * sizeof(Sum);
}
