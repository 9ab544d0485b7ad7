//! The overheads of the WGSL kernels, fitted to an H100 through Vulkan. Other devices borrow them.
//!
//! A *step* is one k tile in one block. Cycles are a compute unit's.

crate::internal::select::coefficients::coefficients! {
    /// A dispatch and the barrier after it.
    dispatch_us = 3.72,
    /// The same for a repack.
    repack_us = 5.02,
    /// The same for a reduce pass.
    reduce_us = 3.36,
    /// Cycles from a load of global memory to its result, while memory is busy.
    latency = 1160.0,
    /// The same for a step of the `vector` kernel.
    vector_latency = 676.0,
    /// The share of memory's peak that a stream reaches.
    memory_efficiency = 0.931,
    /// Bytes a cycle that one unit gets from the L2 cache.
    cache_bytes = 24.3,
    /// The bytes that pass through memory for each that a repack copies.
    repack_traffic = 2.6,
    /// The same for each byte of partial sums, as it is written.
    partial_traffic = 0.997,
    /// The same as a reduce pass reads it.
    reduce_traffic = 1.29,
    /// Cycles for each slot that its threads add in turn.
    reduce_slot_cycles = 52.6,
    /// The same for each byte of an input, where the threads of a `vector` wave are spread over several lines.
    spread_traffic = 0.922,
    /// How many times longer a `vector` step takes if A has several tiles, and so leaves the first cache.
    uncached_a = 0.66,

    /// Cycles that a kernel takes for each of its FMAs'.
    per_fma = 1.31,
    /// The same under the `vector` schedule.
    vector_per_fma = 1.45,
    /// The same for cooperative matrices.
    per_matrix = 0.358,
    /// What reading a thread's factor costs, in multiply-adds.
    factor_read = 0.169,
    /// The same under the `vector` schedule, whose factors come from global memory and may need widening.
    vector_factor_read = 0.822,
    /// What reading a row or a column of a wave's fragments costs, in multiply-adds.
    fragment_read = 44.8,
    /// Cycles for each of a thread's loads, with its store to shared memory.
    load_cycles = 0.0478,
    /// The same for a single element.
    gather_cycles = 0.0903,
    /// The same under the `vector` schedule, which stores nothing.
    vector_load_cycles = 0.203,
    /// Cycles for each element that is stored with a bank conflict.
    conflict_cycles = 0.035,
    /// Cycles of a step's barriers, with one stage.
    barrier_cycles = 339.0,
    /// Instructions that turn a code into a weight.
    decoding = 8.44,
    /// The same if the format has scales of two levels.
    two_level_decoding = 7.58,
    /// How many times more it takes for cooperative matrices, whose weights are rounded to f16.
    rounded_decoding = 1.48,
    /// The same in a kernel that streams weights, and scales their sums instead.
    streamed_decoding = 1.12,
    /// Its instructions for a column's scales and addresses in each part.
    streamed_part = 79.1,
    /// The share of a step that a lone block waits, though its loads are ahead.
    unhidden = 0.0101,
    /// The threads that keep a unit busy. A block that has fewer takes longer by itself.
    saturating_threads = 66.8,
    /// The same under the `vector` schedule.
    vector_saturating_threads = 75.8,
    /// Cycles to finish an element of D.
    store_cycles = 0.144,
    /// The same from cooperative matrices, which pass through shared memory.
    staged_store_cycles = 0.441,
    /// What storing single elements adds to either.
    single_store_cycles = 0.215,
    /// Cycles for each sum that a thread of the `vector` kernel adds up with the others'.
    vector_sum_cycles = 0.333,
    /// Cycles for which a lone block waits at each of its matrices in the epilogue.
    staging_latency = 68.6,
    /// What a `vector` kernel takes from its start to its first step, and after its last.
    vector_start_cycles = 174.0,
    /// Cycles to start a thread.
    thread_cycles = 0.0882,
}
