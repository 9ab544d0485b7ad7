//! The overheads of the WGSL kernels, fitted to an H100 through Vulkan. Other devices borrow them.
//!
//! A *step* is one k tile in one block. Cycles are a compute unit's.

crate::internal::select::coefficients::coefficients! {
    /// A dispatch and the barrier after it.
    dispatch_us = 3.81,
    /// The same for a repack.
    repack_us = 5.14,
    /// The same for a reduce pass.
    reduce_us = 3.37,
    /// Cycles from a load of global memory to its result, while memory is busy.
    latency = 1120.0,
    /// The same for a step of the `vector` kernel.
    vector_latency = 589.0,
    /// The speed of a kernel's traffic over memory's peak. The cache serves a part of it.
    memory_efficiency = 1.01,
    /// Bytes a cycle that one unit gets from the L2 cache.
    cache_bytes = 26.4,
    /// The bytes that pass through memory for each that a repack copies.
    repack_traffic = 2.75,
    /// The same for each byte of partial sums, as it is written.
    partial_traffic = 1.06,
    /// The same as a reduce pass reads it.
    reduce_traffic = 1.29,
    /// Cycles for each slot that its threads add in turn.
    reduce_slot_cycles = 49.9,
    /// The share by which a `vector` step grows if A has several tiles, and so leaves the first cache.
    uncached_a = 0.0488,

    /// Cycles that a kernel takes for each of its FMAs'.
    per_fma = 1.33,
    /// The same under the `vector` schedule.
    vector_per_fma = 1.53,
    /// The same for cooperative matrices.
    per_matrix = 0.236,
    /// What reading a thread's factor costs, in multiply-adds.
    factor_read = 0.165,
    /// The same under the `vector` schedule, whose factors come from global memory and may need widening.
    vector_factor_read = 0.648,
    /// What reading a row or a column of a wave's fragments costs, in multiply-adds.
    fragment_read = 59.2,
    /// Cycles for each of a thread's loads, with its store to shared memory.
    load_cycles = 0.0427,
    /// The same for a single element.
    gather_cycles = 0.0899,
    /// The same under the `vector` schedule, which stores nothing.
    vector_load_cycles = 0.209,
    /// Cycles for each element that is stored with a bank conflict.
    conflict_cycles = 0.035,
    /// Cycles of a step's barriers, with one stage.
    barrier_cycles = 349.0,
    /// Instructions that turn a code into a weight.
    decoding = 6.94,
    /// The same if the format has scales of two levels.
    two_level_decoding = 6.22,
    /// How many times more it takes for cooperative matrices, whose weights are rounded to f16.
    rounded_decoding = 1.82,
    /// The same in a kernel that streams weights, and scales their sums instead.
    streamed_decoding = 1.09,
    /// Its instructions for a column's scales and addresses in each part.
    streamed_part = 92.0,
    /// The share of a step that a lone block waits, though its loads are ahead.
    unhidden = 0.00743,
    /// The threads that keep a unit busy. A block that has fewer takes longer by itself.
    saturating_threads = 69.7,
    /// The same under the `vector` schedule.
    vector_saturating_threads = 76.0,
    /// Cycles to finish an element of D.
    store_cycles = 0.148,
    /// The same from cooperative matrices, which pass through shared memory.
    staged_store_cycles = 0.524,
    /// What storing single elements adds to either.
    single_store_cycles = 0.215,
    /// Cycles for each sum that a thread of the `vector` kernel adds up with the others'.
    vector_sum_cycles = 0.253,
    /// Cycles for which a lone block waits at each of its matrices in the epilogue.
    staging_latency = 59.2,
    /// What a `vector` kernel takes from its start to its first step, and after its last.
    vector_start_cycles = 104.0,
    /// Cycles to start a thread.
    thread_cycles = 0.0642,
}
