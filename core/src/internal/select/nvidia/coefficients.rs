//! The overheads of NVIDIA's kernels, fitted to an H100. The other cards borrow them.
//!
//! A *step* is one k tile in one block. Cycles are a multiprocessor's.

crate::internal::select::coefficients::coefficients! {
    /// The share of memory's peak that a stream reaches.
    memory_efficiency = 0.886,
    /// From one kernel's end to the next one's first load.
    launch_us = 1.7,
    /// What a kernel that leaves partial sums loses by not letting the next one start early.
    unadmitted_us = 0.259,

    /// A repack's launch.
    repack_us = 0.537,
    /// The bytes that pass through memory for each that it copies. The cache often holds the copy.
    repack_traffic = 1.55,

    /// A reduce pass's launch.
    reduce_us = 0.855,
    /// For each slot that its threads add in turn.
    reduce_slot_us = 0.0266,
    /// For each of its blocks.
    reduce_block_us = 0.00185,
    /// The bytes that pass through memory for each of the slots'. The rest come from the cache.
    reduce_traffic = 0.506,

    /// Instructions that decode a weight, if two of them take the same ones.
    paired_decoding = 3.88,
    /// The same for any other weight.
    single_decoding = 5.56,
    /// Cycles for an element's exact GELU.
    gelu_cycles = 0.396,
    /// For its SiLU or tanh GELU.
    activation_cycles = 0.184,
    /// For its value of a bias or a scale.
    line_cycles = 0.0606,

    /// Cycles to gather an element from a line whose others are gathered beside it.
    gather_cycles = 0.0521,
    /// The same against the grain, where each element is a request of its own.
    scatter_cycles = 0.329,
    /// Cycles that the `vector` kernel takes for each of its FMAs'. Widening costs more than multiplying.
    vector_per_fma = 3.09,
    /// Cycles for each byte that it loads.
    vector_byte_cycles = 0.00262,
    /// Cycles that one of its steps waits for memory.
    vector_latency = 1180.0,
    /// What it takes beyond a launch.
    vector_start_us = 0.103,
    /// Its time over that of streaming its matrices.
    vector_streaming = 1.04,
    /// Cycles that a tiled kernel takes for each of its FMAs'.
    tiled_per_fma = 1.01,
    /// Cycles for each byte that it stages, whose loads share the FMAs' issue slots.
    fma_byte_cycles = 0.0401,
    /// The share of the tensor cores' time that also keeps the issue slots busy.
    mma_issue = 0.864,
    /// Cycles of those slots for each staged byte.
    mma_issue_byte_cycles = 0.0158,
    /// Cycles that a kernel takes for each of the tensor cores'.
    tiled_per_mma = 0.991,
    /// Cycles for which each staged byte keeps the tensor cores waiting.
    mma_byte_cycles = 0.00669,
    /// The share of a kernel's time that it takes more if each scheduler has one wave.
    lone_wave = 0.0542,
    /// What decoding into fragments takes, over the time of its instructions.
    unpacking = 0.8,
    /// The same for bare codes.
    bare_unpacking = 0.45,
    /// Cycles to scale one sum of a group of those.
    scaled_sum_cycles = 0.012,
    /// The share of the tensor cores' time in which such a kernel can't decode.
    unpacking_mma_issue = 0.2,
    /// Cycles for each byte that its waves read from shared memory.
    unpacking_byte_cycles = 0.003,
    /// Cycles for the barriers at which teams join.
    team_join_cycles = 179.0,
    /// For each sum that a team hands over.
    handed_sum_cycles = 0.0593,
    /// Cycles from a load to its data, which a kernel's stages share.
    tiled_latency = 866.0,
    /// The second barrier of each step under `basic`.
    basic_barrier_cycles = 176.0,
    /// The share of a lone block's step that doesn't hide behind that latency.
    tiled_unhidden = 0.872,
    /// What a tiled kernel takes beyond a launch.
    tiled_start_us = 0.461,
    /// Its time over that of streaming. Between its barriers, fewer loads are in flight than memory needs.
    tiled_streaming = 1.22,
    /// Cycles to store an element from registers, along D's rows.
    store_cycles = 0.386,
    /// The same for a run of four columns of weights.
    store_run_cycles = 0.1,
    /// The same across D's rows.
    store_across_cycles = 0.531,
    /// The same along rows that allow no vectors, so that each store fills a part of several sectors.
    store_singly_cycles = 2.17,

    /// Lines that the L2 cache delivers in a cycle, for each multiprocessor of the card.
    cache_lines_per_cycle = 0.22,
    /// The most that one multiprocessor takes in a cycle.
    unit_lines_per_cycle = 0.415,
    /// Cycles of a step for a producer's barriers.
    producer_cycles = 131.0,
    /// For each box that it loads.
    box_cycles = 28.4,
    /// For each line of a box that starts inside a sector.
    unaligned_line_cycles = 0.725,
    /// From a stage's release to its being full again.
    refill_cycles = 2370.0,
    /// Cycles for each line that passes through shared memory, with dense or sparse operands.
    smem_line_cycles = 0.71,
    /// The share of the cache's time that slows the products down, since the card runs at its power limit.
    moving_share = 0.212,
    /// What that share grows by in a long run.
    hot_moving_share = 0.0402,
    /// Cycles that a line which arrives by multicast costs in the same way.
    multicast_line_cycles = 0.0952,
    /// Cycles that `wgmma` takes for each of its peak's.
    wgmma_per_peak = 1.1,
    /// The same for a consumer that promotes its sums, while a second one multiplies.
    paired_promotion = 1.24,
    /// The same for one that is alone at its tile.
    lone_promotion = 2.08,
    /// Cycles of a step that a consumer needs for its barriers and its chain of `wgmma`s.
    consumer_cycles = 108.0,
    /// What waiting for each step's sums adds to that.
    promotion_cycles = 172.0,
    /// Cycles of a step in which a pair's waves wait for their own decoding.
    decoding_latency = 175.0,
    /// The share of a pair's products that doesn't overlap its decoding.
    decoding_unhidden = 0.544,
    /// The share of decoding that is left to a kernel that scales its sums, and not its weights.
    bare_decoding = 0.802,
    /// Lines that TMA pads with zeros in a microsecond, for all multiprocessors together.
    clipped_lines_per_us = 14400.0,
    /// The share of the bytes that several clusters read which both halves of the L2 cache fetch.
    fetched_twice = 0.194,

    /// A persistent kernel's barriers, tensor maps and first load.
    persistent_start_us = 0.475,
    /// What starting as clusters adds.
    multicast_start_us = 0.0224,
    /// Cycles of its epilogue, besides those for each element.
    epilogue_cycles = 150.0,
    /// For each byte of D.
    staged_byte_cycles = 0.0491,
    /// For each box beyond those that the widest would make, where the tile's width rules those out.
    narrow_box_cycles = 293.0,
    /// For each element that TMA can't store.
    by_lanes_cycles = 0.14,
    /// The share of an epilogue that slows the other consumer's products under `pingpong`.
    pingpong_unhidden = 0.501,
    /// The share of an epilogue that is left when results wait in registers for the next mainloop.
    held_unhidden = 0.777,
    /// Cycles that a producer takes to find its next tile.
    seek_cycles = 207.0,
    /// The share of the last tiles' bytes that reach memory after the last product.
    last_traffic = 0.609,
    /// Cycles to store a partial sum.
    partial_cycles = 0.433,
    /// The same under stream-K, whose blocks store twice and lose the cache by being out of step along k.
    streamed_partial_cycles = 1.93,

    /// What a small product takes from its first load to its last store, besides its steps and elements.
    cluster_start_us = 0.0969,
    /// What it takes more if the kernel before it leaves it no room to start early.
    crowded_start_us = 0.147,
    /// What each later round of its blocks takes to start.
    round_us = 1.27,
    /// From a block's sending its sums to their owners' having them.
    join_us = 0.0269,
    /// What each block of the cluster adds to that.
    join_block_us = 0.00566,
    /// Cycles for each sum that a block sends.
    sent_sum_cycles = 0.298,
    /// Its time to store an element over that of a tiled kernel.
    joined_store = 0.803,
    /// How often two of its blocks share a multiprocessor though each could have one, on a full card.
    doubling_up = 1.38,
    /// A small product's time over that of streaming.
    cluster_streaming = 1.04,
    /// What it adds to that, though the next kernel fetches meanwhile.
    early_streaming_us = 1.38,
    /// The same if the next kernel has no room.
    late_streaming_us = 1.6,
}
