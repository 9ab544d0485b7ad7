//! The overheads of NVIDIA's kernels, fitted to an H100. The other cards borrow them.
//!
//! A *step* is one k tile in one block. Cycles are a multiprocessor's.

crate::internal::select::coefficients::coefficients! {
    /// The share of memory's peak that a stream reaches.
    memory_efficiency = 0.907,
    /// From one kernel's end to the next one's first load.
    launch_us = 1.47,
    /// What a kernel that leaves partial sums loses by not letting the next one start early.
    unadmitted_us = 0.273,

    /// A repack's launch.
    repack_us = 0.542,
    /// That of a pass that rounds, whose threads agree on a scale between their loads and their stores.
    convert_us = 1.46,
    /// The bytes that pass through memory for each that it copies. The cache often holds the copy.
    repack_traffic = 2.15,

    /// A reduce pass's launch.
    reduce_us = 1.06,
    /// For each slot that its threads add in turn.
    reduce_slot_us = 0.045,
    /// For each of its blocks.
    reduce_block_us = 0.000887,
    /// The bytes that pass through memory for each of the slots'. The rest come from the cache.
    reduce_traffic = 0.798,

    /// Instructions that decode a weight, if two of them take the same ones.
    paired_decoding = 4.95,
    /// The same for a weight of eight bits.
    byte_decoding = 5.06,
    /// The same for any other weight.
    single_decoding = 7.17,
    /// The same for each field of a weight that a mask makes a byte of.
    masked_bytes = 1.23,
    /// The same where that takes a table, or a sign and a size.
    made_bytes = 2.82,
    /// Beside those, the instructions of all a column's lanes for each entry of a group.
    group_decoding = 5.91,
    /// Cycles for an element's exact GELU.
    gelu_cycles = 0.321,
    /// For its SiLU or tanh GELU.
    activation_cycles = 0.215,
    /// For its value of a bias or a scale.
    line_cycles = 0.0469,

    /// Cycles to gather an element from a line whose others are gathered beside it.
    gather_cycles = 0.222,
    /// The same against the grain, where each element is a request of its own.
    scatter_cycles = 0.249,
    /// Cycles that the `vector` kernel takes for each of its FMAs'. Widening costs more than multiplying.
    vector_per_fma = 3.96,
    /// The share of decoding that is left to it, since it scales sums and not weights.
    vector_decoding = 0.271,
    /// Cycles for each byte that it loads.
    vector_byte_cycles = 0.00251,
    /// Cycles that one of its steps waits for memory.
    vector_latency = 1050.0,
    /// What it takes beyond a launch.
    vector_start_us = 0.602,
    /// Its time over that of streaming its matrices.
    vector_streaming = 1.01,
    /// Cycles that a tiled kernel takes for each of its FMAs'.
    tiled_per_fma = 0.997,
    /// Cycles for each byte that it stages, whose loads share the FMAs' issue slots.
    fma_byte_cycles = 0.0412,
    /// The share of the tensor cores' time that also keeps the issue slots busy.
    mma_issue = 1.1,
    /// Cycles of those slots for each staged byte.
    mma_issue_byte_cycles = 0.0116,
    /// Cycles that a kernel takes for each of the tensor cores'.
    tiled_per_mma = 0.172,
    /// Cycles for which each staged byte keeps the tensor cores waiting.
    mma_byte_cycles = 0.0202,
    /// The share of a kernel's time that it takes more if each scheduler has one wave.
    lone_wave = 0.019,
    /// What decoding into fragments takes, over the time of its instructions.
    unpacking = 0.736,
    /// The same for bare codes.
    bare_unpacking = 0.348,
    /// Cycles to scale one sum of a group of those.
    scaled_sum_cycles = 0.0238,
    /// What scaling the groups of a quantised A takes, over the time of its instructions.
    tiled_scaling = 1.98,
    /// The share of the tensor cores' time in which such a kernel can't decode.
    unpacking_mma_issue = 0.544,
    /// Cycles for each byte that its waves read from shared memory.
    unpacking_byte_cycles = 0.00648,
    /// Cycles for the barriers at which teams join.
    team_join_cycles = 86.9,
    /// For each sum that a team hands over.
    handed_sum_cycles = 0.282,
    /// Cycles from a load to its data, which a kernel's stages share.
    tiled_latency = 747.0,
    /// The second barrier of each step under `basic`.
    basic_barrier_cycles = 99.2,
    /// The share of a lone block's step that doesn't hide behind that latency.
    tiled_unhidden = 0.837,
    /// What a tiled kernel takes beyond a launch.
    tiled_start_us = 0.736,
    /// Its time over that of streaming. Between its barriers, fewer loads are in flight than memory needs.
    tiled_streaming = 1.15,
    /// Cycles of the L2 cache for each line that a kernel with `mma.sync` touches.
    tiled_line_cycles = 3.82,
    /// The further bytes that pass through memory for each that it stores in parts of sectors.
    short_store_traffic = 2.47,
    /// Cycles for it to store a partial sum.
    tiled_partial_cycles = 0.173,
    /// Cycles to store an element from registers, along D's rows.
    store_cycles = 0.192,
    /// The same for a run of four columns of weights.
    store_run_cycles = 0.159,
    /// The same across D's rows.
    store_across_cycles = 0.522,
    /// The same along rows that allow no vectors, so that each store fills a part of several sectors.
    store_singly_cycles = 0.802,

    /// Cycles of the L2 cache for a line that one cluster reads, if all multiprocessors ask.
    own_line_cycles = 0.595,
    /// The same for a line of A that several read.
    shared_a_line_cycles = 3.27,
    /// The same for a line of B.
    shared_b_line_cycles = 2.01,
    /// The most lines that one multiprocessor takes in a cycle.
    unit_lines_per_cycle = 0.485,
    /// Cycles of a step for a producer's barriers.
    producer_cycles = 117.0,
    /// For each box that it loads.
    box_cycles = 69.9,
    /// For each line of a box that starts inside a sector.
    unaligned_line_cycles = 0.734,
    /// From a stage's release to its being full again.
    refill_cycles = 1840.0,
    /// Cycles for each line that passes through shared memory, with dense or sparse operands.
    smem_line_cycles = 0.768,
    /// The share of the cache's time that slows the products down, since the card runs at its power limit.
    moving_share = 0.082,
    /// What that share grows by in a long run.
    hot_moving_share = 0.0532,
    /// Cycles that a line which arrives by multicast costs in the same way.
    multicast_line_cycles = 0.357,
    /// Cycles that `wgmma` takes for each of its peak's.
    wgmma_per_peak = 1.14,
    /// The same for a consumer that promotes its sums, while a second one multiplies.
    paired_promotion = 1.28,
    /// The same for one that is alone at its tile.
    lone_promotion = 2.03,
    /// Cycles of a step for each column that has a block scale of its own.
    column_scale_cycles = 1.52,
    /// Cycles of a step that a consumer needs for its barriers and its chain of `wgmma`s.
    consumer_cycles = 117.0,
    /// What waiting for each step's sums adds to that.
    promotion_cycles = 226.0,
    /// The share of its decoding that a lone pair's waves wait for.
    lone_decoding = 0.2,
    /// The share of a pair's products that doesn't overlap its decoding.
    decoding_unhidden = 0.405,
    /// The share of decoding that is left to a kernel that scales its sums, and not its weights.
    bare_decoding = 0.784,
    /// What a consumer takes to decode bytes and scale their sums, over the time of its instructions.
    consumer_scaling = 1.42,
    /// The same for their scaling of the sums of bare codes, beside a split A.
    split_scaling = 1.84,
    /// The share of its products that the other consumer doesn't fill with that work.
    scaling_unhidden = 0.744,
    /// Lines that TMA pads with zeros in a microsecond, for all multiprocessors together.
    clipped_lines_per_us = 18600.0,
    /// The share of A that comes from memory again, if many clusters read it. Each half of the L2 cache fetches for itself.
    refetched_a = 0.555,
    /// The same for B.
    refetched_b = 0.406,
    /// What a stream's time grows by, from a full card to a nearly idle one.
    idle_streaming = 0.185,

    /// A persistent kernel's barriers, tensor maps and first load.
    persistent_start_us = 0.45,
    /// What starting as clusters adds.
    multicast_start_us = 0.0618,
    /// The steps that pass until its ring runs steadily.
    first_steps = 1.01,
    /// Cycles of its epilogue, besides those for each element.
    epilogue_cycles = 118.0,
    /// For each byte of D.
    staged_byte_cycles = 0.0543,
    /// For each box beyond those that the widest would make, where the tile's width rules those out.
    narrow_box_cycles = 343.0,
    /// For each element that TMA can't store.
    by_lanes_cycles = 0.127,
    /// The same if D's lines run across the tile's.
    across_lanes_cycles = 0.189,
    /// The share of an epilogue that slows the other consumer's products under `pingpong`.
    pingpong_unhidden = 0.422,
    /// Cycles that a producer takes to find its next tile.
    seek_cycles = 143.0,
    /// The share of the last tile's epilogue that the kernel's end waits for.
    last_epilogue = 0.62,
    /// Cycles to store a partial sum.
    partial_cycles = 0.138,
    /// The same under stream-K, whose blocks store twice and lose the cache by being out of step along k.
    streamed_partial_cycles = 0.661,

    /// What a small product takes from its first load to its last store, besides its steps and elements.
    cluster_start_us = 0.07,
    /// What it takes more if the kernel before it leaves it no room to start early.
    crowded_start_us = 0.356,
    /// What each later round of its blocks takes to start.
    round_us = 1.67,
    /// What its blocks take to agree that their rings are free, if the sums land there.
    free_ring_us = 0.185,
    /// Cycles for each of a block's sums on its way to its owner.
    joined_sum_cycles = 0.174,
    /// What that grows by if the owner is another block.
    sent_sum_cycles = 0.0846,
    /// Its time to store an element over that of a tiled kernel.
    joined_store = 0.229,
    /// A small product's time over that of streaming.
    cluster_streaming = 1.05,
    /// What it adds to that, though the next kernel fetches meanwhile.
    early_streaming_us = 0.964,
    /// What it adds again if the next kernel has too little room.
    late_streaming_us = 0.197,
}
