//! The order of packs among matrix instructions.
//!
//! A *pack* is a vector-ALU instruction that assembles narrow reads of shared memory into the
//! registers that a matrix instruction takes. It must stand some wait states ahead of that
//! instruction. A sparse product has three streams of packs, and one merged queue couldn't promise
//! that each is ready in time, so each has a *pool* of its own.

use super::instruction::Cores;

/// The operands of the instruction, in the order in which their pools are visited.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pool {
    A,
    Metadata,
    B,
}

impl Pool {
    pub const ALL: [Self; 3] = [Self::A, Self::Metadata, Self::B];
}

/// What the hardware allows between matrix instructions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Timing {
    /// The wait states between a pack and the instruction that reads it.
    pub latency: u32,
    /// The issue slots that one matrix instruction hides.
    pub room: u32,
}

impl Timing {
    /// For 16×16 instructions. RDNA waits by itself.
    pub const fn of(cores: Cores) -> Self {
        Self { latency: if cores.is_cdna() { 2 } else { 0 }, room: 2 }
    }
}

/// One instruction of a schedule.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Issue {
    /// The pack that has this number in its pool.
    Pack(Pool, u32),
    /// `s_nop n`, which is n + 1 wait states.
    Nop(u32),
    /// The matrix instruction that has this number.
    Multiply(u32),
}

/// The packs of a fragment whose elements aren't neighbours in shared memory.
pub const fn packs_per_fragment(registers: u32, element_bytes: u32) -> u32 {
    registers * (4_u32.div_ceil(element_bytes) - 1)
}

/// Orders some matrix instructions and their packs.
///
/// For each instruction, `fragments` has the one that it reads from each pool. A pool's fragments are
/// numbered in the order of their first use, and each takes that pool's `inst_per_pack` packs.
pub fn schedule(fragments: &[[u32; 3]], inst_per_pack: [u32; 3], timing: Timing) -> Vec<Issue> {
    let required = |reads: &[u32; 3]| [0, 1, 2].map(|pool| (reads[pool] + 1) * inst_per_pack[pool]);
    let most = |pool: usize| fragments.iter().map(|reads| required(reads)[pool]).max().unwrap_or(0);
    let mut pools = Pools {
        order: Vec::new(),
        clock: 0,
        times: Default::default(),
        totals: [0, 1, 2].map(most),
    };
    for (index, required) in (0..).zip(fragments.iter().map(required)) {
        let start = pools.clock;
        // 1. What this instruction needs, and the rest of any fragment that was begun early.
        for pool in 0..3 {
            let end =
                required[pool].max(pools.issued(pool)).next_multiple_of(inst_per_pack[pool].max(1));
            (pools.issued(pool)..end).for_each(|_| pools.issue(pool));
        }
        // 2. The next packs, while the instruction before this one hides them.
        for (pool, &most) in inst_per_pack.iter().enumerate() {
            let room = timing.room.saturating_sub(pools.clock - start);
            (0..most.min(room).min(pools.left(pool))).for_each(|_| pools.issue(pool));
        }
        // 3. The wait states that are still owed: later packs first, and a nop for the rest.
        let last = |pool: usize| Some(pools.times[pool][required[pool].checked_sub(1)? as usize]);
        let ready = (0..3).filter_map(last).max().map_or(0, |time| time + 1 + timing.latency);
        while pools.clock < ready {
            match (0..3).find(|&pool| pools.left(pool) > 0) {
                Some(pool) => pools.issue(pool),
                None => pools.push(Issue::Nop(ready - pools.clock - 1)),
            }
        }
        pools.push(Issue::Multiply(index));
    }
    pools.order
}

struct Pools {
    order: Vec<Issue>,
    /// The wait states so far.
    clock: u32,
    /// For each pool: when each of its packs was issued, and how many it has in all.
    times: [Vec<u32>; 3],
    totals: [u32; 3],
}

impl Pools {
    fn issued(&self, pool: usize) -> u32 {
        self.times[pool].len() as u32
    }

    fn left(&self, pool: usize) -> u32 {
        self.totals[pool] - self.issued(pool)
    }

    fn issue(&mut self, pool: usize) {
        let pack = Issue::Pack(Pool::ALL[pool], self.issued(pool));
        self.times[pool].push(self.clock);
        self.push(pack);
    }

    fn push(&mut self, issue: Issue) {
        self.clock += if let Issue::Nop(more) = issue { more + 1 } else { 1 };
        self.order.push(issue);
    }
}
