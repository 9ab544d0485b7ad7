//! The overheads of the WGSL kernels, fitted to an H100 through Vulkan. Other devices borrow them.
//!
//! A *step* is one k tile in one block. Cycles are a compute unit's.

crate::internal::select::coefficients::coefficients! {
    /// A dispatch and the barrier after it.
    dispatch_us = 4.0,
    /// The same for a repack.
    repack_us = 4.0,
    /// The same for a reduce pass.
    reduce_us = 4.0,
    /// Cycles from a load of global memory to its result, while memory is busy.
    latency = 1600.0,
    /// The same for a step of the `vector` kernel.
    vector_latency = 1600.0,
    /// The share of memory's peak that a stream reaches.
    memory_efficiency = 0.85,
    /// Bytes a cycle that one unit gets from the L2 cache.
    cache_bytes = 26.0,
    /// The bytes that pass through memory for each that a repack copies.
    repack_traffic = 2.5,
    /// The same for each byte of partial sums, as it is written.
    partial_traffic = 1.0,
    /// The same as a reduce pass reads it.
    reduce_traffic = 1.0,
    /// Cycles for each slot that its threads add in turn.
    reduce_slot_cycles = 200.0,
    /// The same for each byte of an input, where the threads of a `vector` wave are spread over several lines.
    spread_traffic = 1.15,
    /// How many times longer a `vector` step takes if A has several tiles, and so leaves the first cache.
    uncached_a = 2.0,

    /// Cycles that a kernel takes for each of its FMAs'.
    per_fma = 1.15,
    /// The same under the `vector` schedule.
    vector_per_fma = 1.15,
    /// The same for cooperative matrices.
    per_matrix = 1.65,
    /// What reading a thread's factor costs, in multiply-adds.
    factor_read = 1.0,
    /// What reading a row or a column of a wave's fragments costs, in multiply-adds.
    fragment_read = 6.0,
    /// Cycles for each of a thread's loads, with its store to shared memory.
    load_cycles = 0.07,
    /// Cycles for each element that is stored with a bank conflict.
    conflict_cycles = 0.035,
    /// Cycles of a step's barriers, with one stage.
    barrier_cycles = 70.0,
    /// Instructions that turn a code into a weight.
    decoding = 4.0,
    /// The same in a kernel that streams weights, and scales their sums instead.
    streamed_decoding = 1.7,
    /// Its instructions for a column's scales and addresses in each part.
    streamed_part = 37.0,
    /// The share of a step that a lone block waits, though its loads are ahead.
    unhidden = 0.2,
    /// Cycles to finish an element of D.
    store_cycles = 0.145,
    /// The same from cooperative matrices, which pass through shared memory.
    staged_store_cycles = 0.145,
    /// Cycles to start a thread.
    thread_cycles = 0.58,
}
