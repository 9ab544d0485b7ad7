//! How the threads of a block share out a tile: who loads what, and who sums what.
//!
//! All extents here are powers of two, so a thread's places are its first plus constants.

use super::dots::SLICE;
use super::epilogue::Gating;
use super::index::{Axis, Int};
use super::instruction::Family;
use super::operands::Slot;
use super::policy::{Input, Mainloop, Policy};
use super::smem::VECTOR_BYTES;
use super::types::Types;

/// The *factors* in a run. A factor is what an instruction reads of one row: an element, or the
/// four bytes of a packed dot product. Shared memory and the epilogue move runs of this many.
pub const RUN: u32 = 4;

/// The storage bindings that every WebGPU device has.
const MOST_BINDINGS: usize = 8;

/// The copy of one operand's tile to shared memory. The tile is cut into *patches*, each a whole
/// number of loads and of runs, so a thread transposes and converts its patch in registers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct TileCopy {
    /// The rows and the depth of a run in shared memory.
    pub run: [u32; 2],
    /// The rows and the depth of a patch.
    pub patch: [u32; 2],
    /// Patches along the rows and along k.
    counts: [u32; 2],
    /// Neighbouring threads take so many rows of patches side by side, and then the next k of those.
    abreast: u32,
    threads: u32,
}

impl TileCopy {
    /// The copies of A and of B.
    pub fn of(policy: &Policy) -> [Self; 2] {
        [0, 1].map(|operand| {
            let input = policy.input(operand);
            let factor = policy.tile.k / input.stage.depth;
            let run = match input.stage.k_major {
                _ if policy.types.quantised.is_some() => [1, SLICE],
                true => [1, RUN * factor],
                false => [RUN, factor],
            };
            let along_k = input.access.along == Axis::K;
            let copy = Self::new(policy, &input, run, along_k);
            // Beside UP, a patch has a row of each side, unless some threads would then have no patch.
            let least = [run[0].max(policy.types.sides(operand)), run[1]];
            let both = Self { run, ..Self::new(policy, &input, least, along_k) };
            let copy = if both.patches() >= policy.threads { both } else { copy };
            match input.access.packed_depth {
                // Neighbouring columns of packed weights are neighbours in memory. A thread's patches share their k.
                Some(SLICE..) => {
                    Self { abreast: copy.counts[0].min(policy.threads / copy.counts[1]), ..copy }
                }
                _ => copy,
            }
        })
    }

    /// The copy of A, which is operand 0, or of B, where shared memory takes single elements and so a
    /// patch is one load.
    pub fn by_loads(policy: &Policy, operand: usize) -> Self {
        let input = policy.input(operand);
        // Neighbouring columns of packed weights are neighbours in memory.
        Self::new(policy, &input, [1, 1], input.access.along == Axis::K && input.packing.is_none())
    }

    fn new(policy: &Policy, input: &Input, run: [u32; 2], along_k: bool) -> Self {
        let patch = [0, 1].map(|axis| run[axis].max(input.load()[axis]));
        let counts = [input.rows / patch[0], policy.tile.k / patch[1]];
        Self {
            run,
            patch,
            counts,
            abreast: if along_k { 1 } else { counts[0] },
            threads: policy.threads,
        }
    }

    /// Patches in the tile. If there are more threads, the others have none.
    pub const fn patches(&self) -> u32 {
        self.counts[0] * self.counts[1]
    }

    /// The row and the k of the patch at `index`. A thread's first has its own index.
    pub fn position<I: Int>(&self, index: I) -> [I; 2] {
        let (Self { abreast, counts: [rows, deep], .. }, later) = (*self, index.over(self.abreast));
        let [row, k] = match abreast {
            1 => [index.over(deep), index.modulo(deep)],
            _ if abreast == rows => [index.modulo(rows), later],
            _ => [later.over(deep).times(abreast) + index.modulo(abreast), later.modulo(deep)],
        };
        [row.times(self.patch[0]), k.times(self.patch[1])]
    }

    /// Where each part of this `extent` starts in a thread's patches, from its first element.
    pub fn places(&self, extent: [u32; 2]) -> Vec<[u32; 2]> {
        let patches = (0..self.patches()).step_by(self.threads as usize);
        let places = |[row, k]: [u32; 2]| {
            grid(self.patch, extent).map(move |[down, deep]| [row + down, k + deep])
        };
        patches.map(|index| self.position(index)).flat_map(places).collect()
    }
}

/// Where each part of this `extent` starts in a `whole`.
pub fn grid(whole: [u32; 2], extent: [u32; 2]) -> impl Iterator<Item = [u32; 2]> {
    let starts = move |axis: usize| (0..whole[axis]).step_by(extent[axis] as usize);
    starts(0).flat_map(move |first| starts(1).map(move |second| [first, second]))
}

impl Types {
    /// Whether the records of the weights would need more bindings than WebGPU's eight. They then
    /// lie behind that of the codes.
    pub fn planes_share_a_binding(&self) -> bool {
        let records = 1 + usize::from(self.gate().is_some());
        self.weights.is_some() && self.bindings() + records > MOST_BINDINGS
    }

    /// Whether a kernel that multiplies twice could need a ninth. A last launch then applies the gate, and has no bias.
    pub fn gates_apart(&self) -> bool {
        self.gating == Some(Gating::Twice)
            && self.bindings() + usize::from(self.c.is_none()) > MOST_BINDINGS
    }

    /// Whether its launches can be bound.
    pub fn can_be_bound(&self) -> bool {
        self.gates_apart() || self.bindings() <= MOST_BINDINGS
    }

    /// The fewest bindings that a kernel needs.
    fn bindings(&self) -> usize {
        Slot::of_kernels().filter(|&slot| self.takes(slot)).count()
    }
}

/// Which of its own side's rows a `row` of a tile is, where so many `sides` each have a `granule` in turn.
pub fn within_side<I: Int>(row: I, sides: u32, granule: u32) -> I {
    if sides == 1 || granule == 1 {
        row.over(sides)
    } else {
        row.over(sides * granule).times(granule) + row.modulo(granule)
    }
}

impl Policy {
    /// The waves along m and n.
    pub const fn waves(&self) -> [u32; 2] {
        [self.tile.m / self.wave_tile.m, self.tile.n / self.wave_tile.n]
    }

    /// A wave's team, and its index in that team.
    pub fn team_of<I: Int>(&self, wave: I) -> [I; 2] {
        let [down, across] = self.waves();
        match self.teams() {
            1 => [wave.constant(0), wave],
            _ => [wave.over(down * across), wave.modulo(down * across)],
        }
    }

    /// The byte of shared memory at which a thread of a later team hands its `nth` vector of sums to its
    /// twin in the first. The stages are done with by then. Neighbouring threads have neighbouring vectors.
    pub fn handed_at<I: Int>(&self, thread: I, nth: u32) -> (I, u32) {
        let team = self.threads / self.teams();
        let own = (thread - thread.constant(team)).times(VECTOR_BYTES);
        (own, nth * (self.threads - team) * VECTOR_BYTES)
    }

    /// The row and column in the tile at which a wave's part starts.
    pub fn wave_origin<I: Int>(&self, wave: I) -> [I; 2] {
        let [_, across] = self.waves();
        [wave.over(across).times(self.wave_tile.m), wave.modulo(across).times(self.wave_tile.n)]
    }

    /// Where threads multiply by themselves: the rows and the columns from one of a thread's runs
    /// to its next.
    const fn run_spacing(&self) -> [u32; 2] {
        let [rows, cols] = self.thread_tile();
        [self.wave_tile.m / rows * RUN, self.wave_tile.n / cols * RUN]
    }

    /// Where threads multiply by themselves: how far a thread's `nth` row (on axis 0) or column
    /// lies from its first.
    pub fn spread<I: Int>(&self, axis: usize, nth: I) -> I {
        nth.over(RUN).times(self.run_spacing()[axis]) + nth.modulo(RUN)
    }

    /// Where threads multiply by themselves: a thread's first row and column in the tile.
    ///
    /// Each four lanes form a square. NVIDIA's shared memory serves a wave's 16-byte reads in half
    /// the time when such neighbours ask for only two addresses. No result depends on a wave's size.
    pub fn thread_origin<I: Int>(&self, thread: I) -> [I; 2] {
        let [down, across] = self.run_spacing().map(|spacing| spacing / RUN);
        let [top, left] = self.wave_origin(thread.over(down * across));
        let square = thread.modulo(down * across).over(4);
        let row = square.over(across / 2).times(2) + thread.over(2).modulo(2);
        let col = square.modulo(across / 2).times(2) + thread.modulo(2);
        [top + row.times(RUN), left + col.times(RUN)]
    }

    /// A stepped kernel in PTX copies whole vectors to its stages, as `cp.async` must. A tile of B then has so many of
    /// B's columns, then the same of UP's, and so on. A wave has one granule of each, so a thread's sums come in pairs.
    /// WGSL and HIP alternate single columns instead, and Hopper's consumers have granules of their own.
    pub fn granule(&self) -> u32 {
        let is_staged = matches!(self.mainloop, Mainloop::Stepped { .. });
        if is_staged && self.loads_across_sides(1) { self.wave_tile.n / 2 } else { 1 }
    }

    /// Whether its granules are of whole vectors, and a thread has the same sums in each.
    pub(crate) fn fills_granules(&self) -> bool {
        let apart = match self.instruction.family {
            Family::Fma => self.run_spacing()[1],
            _ => self.instruction.shape.n,
        };
        self.granule().is_multiple_of(apart.max(self.input(1).load()[0]))
    }

    /// Under the `vector` schedule: the slice of k that a thread sums, and its first column, by its
    /// wave and its lane. Where the wave tile spans the tile, the whole block counts as one wave.
    /// Neighbouring threads read neighbouring bytes of B.
    pub fn slice_and_column<I: Int>(&self, wave: I, lane: I) -> [I; 2] {
        let [_, cols] = self.thread_tile();
        let (across, slices) = (self.wave_tile.n / cols, self.threads / (self.tile.n / cols));
        let [slice, column] = if self.b.along == Axis::K && self.types.weights.is_none() {
            [lane.modulo(slices), lane.over(slices)]
        } else {
            [lane.over(across), lane.modulo(across)]
        };
        [slice, wave.times(self.wave_tile.n) + column.times(cols)]
    }

    /// The elements of k in a factor.
    pub fn factor_depth(&self) -> u32 {
        if self.instruction.family == Family::Dot4 { self.instruction.shape.k } else { 1 }
    }
}
