// The second pass of split-K: adds up each tile's partial sums, always in one order.

DEVICE void reduce(const Arguments& args) {
    const auto [tile, element] = reduce_place(block(), thread()).at;
    if (tile >= args.partition.steps / args.partition.span || element >= TILE_M * TILE_N) return;
    const Site site = find_tile(args, args.partition.whole + tile);
    if (!site.exists) return;
    const auto [first_slot, slots] = slots_of(args.partition, tile).at;
    const Pair in_tile = {element / TILE_N, element % TILE_N};
    Array<Sum, WIDTH> sums = {};
    for (u32 slot = first_slot; slot < first_slot + slots; slot++) {
        UNROLL for (u32 i = 0; i < WIDTH; i++) {
            sums[i] = mad(Sum(1), load<Sum>(partial(args, slot, in_tile) + i * sizeof(Sum)), sums[i]);
        }
    }
    store_run(args, site, in_tile, sums);
}
