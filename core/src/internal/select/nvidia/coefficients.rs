//! The overheads of NVIDIA's kernels, fitted to an H100. The other cards borrow them.
//!
//! A *step* is one k tile in one block. Cycles are a multiprocessor's.

crate::internal::select::coefficients::coefficients! {
    /// The share of memory's peak that a stream reaches.
    memory_efficiency = 0.915,
    /// From one kernel's end to the next one's first load.
    launch_us = 1.49,
    /// What a kernel that leaves partial sums loses by not letting the next one start early.
    unadmitted_us = 0.26,

    /// A repack's launch.
    repack_us = 0.722,
    /// The bytes that pass through memory for each that it copies. The cache often holds the copy.
    repack_traffic = 1.49,

    /// A reduce pass's launch.
    reduce_us = 0.882,
    /// For each slot that its threads add in turn.
    reduce_slot_us = 0.0335,
    /// For each of its blocks.
    reduce_block_us = 0.000847,
    /// The bytes that pass through memory for each of the slots'. The rest come from the cache.
    reduce_traffic = 0.852,

    /// Instructions that decode a weight, if two of them take the same ones.
    paired_decoding = 4.67,
    /// The same for a weight of eight bits.
    byte_decoding = 4.86,
    /// The same for any other weight.
    single_decoding = 7.62,
    /// Cycles for an element's exact GELU.
    gelu_cycles = 0.365,
    /// For its SiLU or tanh GELU.
    activation_cycles = 0.192,
    /// For its value of a bias or a scale.
    line_cycles = 0.0443,

    /// Cycles to gather an element from a line whose others are gathered beside it.
    gather_cycles = 0.0707,
    /// The same against the grain, where each element is a request of its own.
    scatter_cycles = 0.264,
    /// Cycles that the `vector` kernel takes for each of its FMAs'. Widening costs more than multiplying.
    vector_per_fma = 3.88,
    /// The share of decoding that is left to it, since it scales sums and not weights.
    vector_decoding = 0.239,
    /// Cycles for each byte that it loads.
    vector_byte_cycles = 0.00281,
    /// Cycles that one of its steps waits for memory.
    vector_latency = 1160.0,
    /// What it takes beyond a launch.
    vector_start_us = 0.343,
    /// Its time over that of streaming its matrices.
    vector_streaming = 1.04,
    /// Cycles that a tiled kernel takes for each of its FMAs'.
    tiled_per_fma = 1.03,
    /// Cycles for each byte that it stages, whose loads share the FMAs' issue slots.
    fma_byte_cycles = 0.0414,
    /// The share of the tensor cores' time that also keeps the issue slots busy.
    mma_issue = 1.23,
    /// Cycles of those slots for each staged byte.
    mma_issue_byte_cycles = 0.00863,
    /// Cycles that a kernel takes for each of the tensor cores'.
    tiled_per_mma = 0.47,
    /// Cycles for which each staged byte keeps the tensor cores waiting.
    mma_byte_cycles = 0.0176,
    /// The share of a kernel's time that it takes more if each scheduler has one wave.
    lone_wave = 0.027,
    /// What decoding into fragments takes, over the time of its instructions.
    unpacking = 0.812,
    /// The same for bare codes.
    bare_unpacking = 0.388,
    /// Cycles to scale one sum of a group of those.
    scaled_sum_cycles = 0.022,
    /// The share of the tensor cores' time in which such a kernel can't decode.
    unpacking_mma_issue = 0.733,
    /// Cycles for each byte that its waves read from shared memory.
    unpacking_byte_cycles = 0.00399,
    /// Cycles for the barriers at which teams join.
    team_join_cycles = 160.0,
    /// For each sum that a team hands over.
    handed_sum_cycles = 0.0897,
    /// Cycles from a load to its data, which a kernel's stages share.
    tiled_latency = 863.0,
    /// The second barrier of each step under `basic`.
    basic_barrier_cycles = 167.0,
    /// The share of a lone block's step that doesn't hide behind that latency.
    tiled_unhidden = 0.75,
    /// What a tiled kernel takes beyond a launch.
    tiled_start_us = 0.98,
    /// Its time over that of streaming. Between its barriers, fewer loads are in flight than memory needs.
    tiled_streaming = 1.07,
    /// Cycles of the L2 cache for each line that a kernel with `mma.sync` touches.
    tiled_line_cycles = 3.78,
    /// The further bytes that pass through memory for each that it stores in parts of sectors.
    short_store_traffic = 1.57,
    /// Cycles for it to store a partial sum.
    tiled_partial_cycles = 0.272,
    /// Cycles to store an element from registers, along D's rows.
    store_cycles = 0.28,
    /// The same for a run of four columns of weights.
    store_run_cycles = 0.0771,
    /// The same across D's rows.
    store_across_cycles = 0.5,
    /// The same along rows that allow no vectors, so that each store fills a part of several sectors.
    store_singly_cycles = 2.58,

    /// Cycles of the L2 cache for a line that one cluster reads, if all multiprocessors ask.
    own_line_cycles = 1.02,
    /// The same for a line of A that several read.
    shared_a_line_cycles = 3.24,
    /// The same for a line of B.
    shared_b_line_cycles = 2.03,
    /// The most lines that one multiprocessor takes in a cycle.
    unit_lines_per_cycle = 0.487,
    /// Cycles of a step for a producer's barriers.
    producer_cycles = 104.0,
    /// For each box that it loads.
    box_cycles = 74.4,
    /// For each line of a box that starts inside a sector.
    unaligned_line_cycles = 0.753,
    /// From a stage's release to its being full again.
    refill_cycles = 1810.0,
    /// Cycles for each line that passes through shared memory, with dense or sparse operands.
    smem_line_cycles = 0.762,
    /// The share of the cache's time that slows the products down, since the card runs at its power limit.
    moving_share = 0.0812,
    /// What that share grows by in a long run.
    hot_moving_share = 0.048,
    /// Cycles that a line which arrives by multicast costs in the same way.
    multicast_line_cycles = 0.371,
    /// Cycles that `wgmma` takes for each of its peak's.
    wgmma_per_peak = 1.13,
    /// The same for a consumer that promotes its sums, while a second one multiplies.
    paired_promotion = 1.27,
    /// The same for one that is alone at its tile.
    lone_promotion = 2.03,
    /// Cycles of a step for each column that has a block scale of its own.
    column_scale_cycles = 1.53,
    /// Cycles of a step that a consumer needs for its barriers and its chain of `wgmma`s.
    consumer_cycles = 118.0,
    /// What waiting for each step's sums adds to that.
    promotion_cycles = 229.0,
    /// The share of its decoding that a lone pair's waves wait for.
    lone_decoding = 0.178,
    /// The share of a pair's products that doesn't overlap its decoding.
    decoding_unhidden = 0.451,
    /// The share of decoding that is left to a kernel that scales its sums, and not its weights.
    bare_decoding = 0.758,
    /// Lines that TMA pads with zeros in a microsecond, for all multiprocessors together.
    clipped_lines_per_us = 18100.0,
    /// The share of A that comes from memory again, if many clusters read it. Each half of the L2 cache fetches for itself.
    refetched_a = 0.56,
    /// The same for B.
    refetched_b = 0.41,
    /// What a stream's time grows by, from a full card to a nearly idle one.
    idle_streaming = 0.188,

    /// A persistent kernel's barriers, tensor maps and first load.
    persistent_start_us = 0.429,
    /// What starting as clusters adds.
    multicast_start_us = 0.0712,
    /// The steps that pass until its ring runs steadily.
    first_steps = 1.29,
    /// Cycles of its epilogue, besides those for each element.
    epilogue_cycles = 121.0,
    /// For each byte of D.
    staged_byte_cycles = 0.0543,
    /// For each box beyond those that the widest would make, where the tile's width rules those out.
    narrow_box_cycles = 346.0,
    /// For each element that TMA can't store.
    by_lanes_cycles = 0.127,
    /// The same if D's lines run across the tile's.
    across_lanes_cycles = 0.19,
    /// The share of an epilogue that slows the other consumer's products under `pingpong`.
    pingpong_unhidden = 0.422,
    /// Cycles that a producer takes to find its next tile.
    seek_cycles = 145.0,
    /// The share of the last tile's epilogue that the kernel's end waits for.
    last_epilogue = 0.607,
    /// Cycles to store a partial sum.
    partial_cycles = 0.161,
    /// The same under stream-K, whose blocks store twice and lose the cache by being out of step along k.
    streamed_partial_cycles = 0.698,

    /// What a small product takes from its first load to its last store, besides its steps and elements.
    cluster_start_us = 0.0739,
    /// What it takes more if the kernel before it leaves it no room to start early.
    crowded_start_us = 0.351,
    /// What each later round of its blocks takes to start.
    round_us = 1.85,
    /// What its blocks take to agree that their rings are free, if the sums land there.
    free_ring_us = 0.191,
    /// Cycles for each of a block's sums on its way to its owner.
    joined_sum_cycles = 0.161,
    /// What that grows by if the owner is another block.
    sent_sum_cycles = 0.0902,
    /// Its time to store an element over that of a tiled kernel.
    joined_store = 0.253,
    /// A small product's time over that of streaming.
    cluster_streaming = 1.08,
    /// What it adds to that, though the next kernel fetches meanwhile.
    early_streaming_us = 0.934,
    /// What it adds again if the next kernel has too little room.
    late_streaming_us = 0.203,
}
