//! The overheads of AMD's kernels. Nothing has been timed there, so they are guesses that only rank kernels.

crate::internal::select::coefficients::coefficients! {
    /// From one kernel's end to the next one's first load.
    launch_us = 3.0,
    /// Cycles from a load's start to its data being there.
    latency = 900.0,
    /// Bytes that reach a compute unit in a cycle.
    cache_bytes = 32.0,
    /// The share of shared memory's bandwidth that a mainloop can use, between its barriers.
    smem_share = 0.8,
    /// The k tiles that the `vector` kernel has in flight.
    vector_tiles_in_flight = 4.0,
    /// Instructions to decode a quantised weight, where a thread has a patch of eight, and scales each.
    decode_in_patches = 6.5,
    /// The same, where a thread has a whole chunk, and scales each group's sum.
    decode_in_chunks = 1.8,
    /// The same for each field of a code, where a thread only brings it to a byte.
    decode_to_bytes = 0.75,
    /// Instructions to bring the scales of one row's group to shared memory.
    stage_scales = 14.0,
    /// Instructions to convert the sum of a group, scale it, and add it to its total. Some take two sums at once.
    promote = 2.25,
    /// The same to add the product of the weights' offset and the sum of A.
    promote_offset = 0.75,
    /// How many times longer a step takes if it spills.
    spilling = 4.0,
    /// Cycles to finish an element of D.
    store_cycles = 0.2,
}
