//! The overheads of the WGSL kernels, fitted to an H100 through Vulkan. Other devices borrow them.
//!
//! A *step* is one k tile in one block. Cycles are a compute unit's. Where three stand together, the
//! first is for tiles that threads multiply, the second for cooperative matrices, and the third for
//! the `vector` schedule.

crate::internal::select::coefficients::coefficients! {
    /// A dispatch and the barrier after it.
    dispatch_us = 3.54,
    /// The same for a repack.
    repack_us = 4.3,
    /// The same for a reduce pass.
    reduce_us = 3.3,
    /// The speed of a kernel's traffic over memory's peak. The cache serves a part of it.
    memory_efficiency = 1.14,
    /// The bytes that pass through memory for each that a repack copies.
    repack_traffic = 2.42,
    /// The same for each byte of partial sums, as it is written.
    partial_traffic = 1.47,
    /// The same as a reduce pass reads it.
    reduce_traffic = 0.456,
    /// Cycles for each slot that its threads add in turn.
    reduce_slot_cycles = 76.1,
    /// Cycles for each element of D that it stores singly.
    reduce_single_cycles = 3.05,

    /// Cycles from a step's loads to their results, if the L2 cache has them.
    latency = 918.0,
    /// The same for cooperative matrices.
    matrix_latency = 642.0,
    /// The same for the `vector` schedule.
    vector_latency = 654.0,
    /// What it adds if they all come from memory.
    miss_latency = 258.0,
    /// The share of the latency that stays in the open where partial sums are stored without a loop.
    /// The compiler then has no registers to spare, and moves loads down to their uses.
    sunk_loads = 1.14,
    /// Bytes a cycle that a unit brings from the L2 cache to its threads.
    cache_bytes = 12.3,
    /// The same for cooperative matrices.
    matrix_cache_bytes = 34.9,
    /// The same for the `vector` schedule.
    vector_cache_bytes = 100.0,
    /// The share of that schedule's A that the first cache doesn't have.
    uncached_a = 0.132,

    /// Cycles that a kernel takes for each of its FMAs'.
    per_fma = 1.21,
    /// The same for cooperative matrices.
    per_matrix = 0.228,
    /// The same for the `vector` schedule.
    vector_per_fma = 1.77,
    /// The same for the dot products of bytes.
    per_dot = 1.11,
    /// What reading a thread's factor costs, in multiply-adds.
    factor_read = 0.0943,
    /// The same for a row or a column of a wave's fragments.
    fragment_read = 74.4,
    /// The same for the `vector` schedule, whose factors come from global memory and may need widening.
    vector_factor_read = 0.273,
    /// Cycles for each thread's addresses and branches in a step.
    step_cycles = 0.0932,
    /// The same for cooperative matrices.
    matrix_step_cycles = 0.643,
    /// Cycles for each of a thread's loads of a vector.
    load_cycles = 0.086,
    /// The same for a single element.
    gather_cycles = 0.0798,
    /// The same for either under the `vector` schedule.
    vector_load_cycles = 0.118,
    /// Cycles for each element that is transposed on its way to shared memory.
    transposing_cycles = 0.0257,
    /// Cycles for each that is stored there with a bank conflict.
    conflict_cycles = 0.035,
    /// Cycles for which a block waits at a step's barriers, with one stage.
    barrier_cycles = 43.7,
    /// The same for cooperative matrices.
    matrix_barrier_cycles = 210.0,
    /// The threads that keep a unit busy. A block that has fewer takes longer by itself.
    saturating_threads = 61.1,
    /// The same for cooperative matrices.
    matrix_saturating_threads = 188.0,
    /// The same for the `vector` schedule.
    vector_saturating_threads = 38.8,

    /// Instructions that load a code and turn it into a weight.
    decoding = 26.5,
    /// The same for cooperative matrices, whose tiles are deeper.
    matrix_decoding = 10.1,
    /// The same for a kernel that streams weights, and scales their sums instead.
    streamed_decoding = 1.56,
    /// Its instructions for a column's scales and addresses in each part.
    streamed_part = 87.6,
    /// Its instructions for each element of sparse weights.
    streamed_sparse = 6.94,
    /// What a thread costs that has no weights to decode, as a share of one that has.
    idle_decoding = 0.425,

    /// The registers that a thread takes for each word that it has in flight, with its address.
    load_registers = 0.474,
    /// What that grows by if the thread's sums are stored without a loop.
    unrolled_registers = 0.636,
    /// What it grows by again if those are partial sums.
    partial_registers = 1.85,
    /// A thread's other registers, if it multiplies cooperative matrices.
    matrix_registers = 102.0,

    /// Cycles to start a thread.
    thread_cycles = 0.0513,
    /// Cycles for which a block waits, from its start to its first step and after its last.
    start_cycles = 483.0,
    /// The same for cooperative matrices.
    matrix_start_cycles = 1010.0,
    /// The same for the `vector` schedule.
    vector_start_cycles = 250.0,
    /// Cycles for which it waits at each of a thread's sums in the epilogue.
    store_latency = 61.6,
    /// The same at each of a wave's cooperative matrices.
    staging_latency = 68.9,
    /// Cycles to finish an element of D.
    store_cycles = 0.0853,
    /// The same from cooperative matrices, which pass through shared memory.
    staged_store_cycles = 0.481,
    /// The same for their partial sums.
    staged_partial_cycles = 0.369,
    /// What storing single elements adds, where threads multiply tiles.
    single_store_cycles = 0.805,
    /// The same where sums pass through shared memory, and leave it in rows.
    staged_single_cycles = 0.0948,
    /// Cycles for each sum that a thread of the `vector` kernel adds up with the others'.
    vector_sum_cycles = 0.322,
    /// The share of that kernel's blocks that start as soon as another ends, and not in rounds.
    vector_drift = 0.675,
}
