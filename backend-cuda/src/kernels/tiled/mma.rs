//! Multiplying with `mma.sync`.

use std::cell::Cell;

use anygemm_core::internal::index::Axis;
use anygemm_core::internal::instruction::{Instruction, nvidia_accumulator_pair};
use anygemm_core::internal::policy::{Decoding, Policy};
use anygemm_core::internal::smem::SmemTile;
use anygemm_core::internal::staged::column;

use super::fragments::{BLOCK_ROWS, Blocks, Side, blocks, down_first};
use super::groups::Groups;
use super::unpacker::{Fragments, Unpacker};
use super::{Multiplier, Stages};
use crate::kernels::entries::promote;
use crate::kernels::epilogue::Run;
use crate::kernels::site::Site;
use crate::kernels::sparse::Metadata;
use crate::ptx::{Type, Value, vector};

/// Beside so many sums, ptxas would start later groups before it has scaled earlier ones, until it spills.
const CROWDED_SUMS: usize = 64;

pub struct Mma<'k> {
    instruction: Instruction,
    a: Left<'k>,
    b: Side<'k>,
    /// The slice that each set of fragments holds, and where the latest was read from.
    slices: Vec<Cell<u32>>,
    stages: Cell<Stages<'k>>,
    first: [Value<'k>; 2],
    /// For each row of blocks, a pair for each block.
    sums: Blocks<'k>,
    /// The same for the products of bare codes and of their mins, until they are scaled.
    terms: [Blocks<'k>; 2],
    /// Those of a quantised A.
    groups: Option<Groups<'k>>,
}

/// Where the instruction's A comes from.
enum Left<'k> {
    Dense(Side<'k>),
    /// Under `mma.sp`, A is the half that is kept, and each instruction takes a word of metadata too.
    Sparse(Side<'k>, Positions<'k>),
    Quantised(Unpacker<'k>),
}

/// The metadata of a sparse A.
struct Positions<'k> {
    metadata: Metadata<'k>,
    /// The byte of a stage at which the records start.
    records: u32,
    /// For each set, a word for each instruction's rows.
    sets: Blocks<'k>,
}

impl<'k> Mma<'k> {
    /// For this thread's wave, in the tile at `site`.
    pub fn new(policy: &Policy, decoding: Decoding, site: &Site<'k>, sets: u32) -> Self {
        let (ptx, Policy { instruction, wave_tile: wave, smem, .. }) = (site.job.ptx, *policy);
        let [team, in_team] = policy.team_of(ptx.wave());
        let ([top, left], first_k) =
            (policy.wave_origin(in_team), team * (policy.slices() * wave.k));
        let a = match policy.types.packings()[0] {
            Some(packing) if instruction.sparse => {
                let kept = SmemTile { dtype: instruction.a, depth: policy.tile.k / 2, ..smem.a };
                let positions = Positions {
                    metadata: Metadata::new(instruction.a, top),
                    records: packing.staged(policy.tile.m)[0],
                    sets: blocks(ptx, Type::U32, [sets, wave.m / instruction.shape.m]),
                };
                let side = Side::new(kept, true, [top, first_k], [wave.m, wave.k / 2], false, sets);
                Left::Sparse(side, positions)
            }
            _ if decoding == Decoding::IntoStages => {
                Left::Dense(Side::new(smem.a, false, [top, first_k], [wave.m, wave.k], false, sets))
            }
            _ => {
                let is_bare = decoding == Decoding::BareCodes;
                Left::Quantised(Unpacker::new(policy, site, [team, top], is_bare, sets))
            }
        };
        let [row, col] = nvidia_accumulator_pair(ptx.lane());
        let row = if let Left::Quantised(_) = a { column(ptx.u32(0), row) } else { row };
        let (ty, shape) = (Type::of(policy.types.accumulator), [wave.m / BLOCK_ROWS, wave.n / 4]);
        let b = Side::new(smem.b, false, [left, first_k], [wave.n, wave.k], true, sets);
        let first = [top + row, left + col];
        Self {
            instruction,
            a,
            b,
            slices: (0..sets).map(|_| Cell::new(0)).collect(),
            stages: Cell::new([ptx.u32(0); 3]),
            first,
            sums: (0..shape[0]).map(|_| ptx.zeros(ty, shape[1])).collect(),
            terms: [(); 2].map(|()| blocks(ptx, Type::of(instruction.accumulator), shape)),
            groups: Groups::new(policy, team, first),
        }
    }

    /// Adds the product of `a` and a set of B's fragments to `sums`.
    fn add_product(&self, sums: &Blocks<'k>, a: &Blocks<'k>, set: usize) {
        self.product(sums, None, a, set);
    }

    /// The same, or else each instruction's sums start anew from `origins`.
    fn product(
        &self,
        sums: &Blocks<'k>,
        origins: Option<&[Value<'k>]>,
        a: &Blocks<'k>,
        set: usize,
    ) {
        let (ptx, b) = (self.first[0].ptx, &self.b.sets[set]);
        let mut opcode = self.instruction.mnemonic();
        if ptx.can.ordered_metadata {
            opcode = opcode.replace("mma.sp", "mma.sp::ordered_metadata");
        }
        let down = (self.instruction.shape.m / BLOCK_ROWS) as usize;
        // Back and forth, so that each instruction shares an operand with the one before it.
        for (row, (a, sums)) in a.chunks(down).zip(sums.chunks(down)).enumerate() {
            let sparse = match &self.a {
                Left::Sparse(_, positions) => format!(", {}, 0", positions.sets[set][row]),
                _ => String::new(),
            };
            for step in 0..b.len() {
                let col = if row % 2 == 0 { step } else { b.len() - 1 - step };
                let pairs: Vec<_> =
                    sums.iter().flat_map(|row| &row[2 * col..][..2]).copied().collect();
                let (sums, a, b) = (vector(&pairs), vector(&down_first(a)), vector(&b[col]));
                let before = vector(origins.unwrap_or(&pairs));
                ptx.emit(format_args!("{opcode} {sums}, {a}, {b}, {before}{sparse}"));
            }
        }
    }

    /// Multiplies bare codes, which are exact, and scales the sums of each group at its end. Mins are a
    /// second product, of their lower level.
    fn add_scaled_product(&self, unpacker: &Unpacker<'k>, set: usize) {
        let (Fragments { weights, mins, scales }, slice) =
            (&unpacker.sets[set], self.slices[set].get());
        let (starts, ends) = (unpacker.starts(slice), unpacker.starts(slice + 1));
        for (nth, a) in [weights].into_iter().chain(mins).enumerate() {
            let terms = &self.terms[nth];
            if starts[nth] {
                terms.iter().flatten().for_each(|term| term.set(0));
            }
            self.add_product(terms, a, set);
            if ends[nth] {
                for ((sums, terms), &scale) in self.sums.iter().zip(terms).zip(&scales[nth]) {
                    sums.iter().zip(terms).for_each(|(sum, &term)| sum.accumulate(term, scale));
                }
            }
        }
    }

    /// Multiplies the bytes of a quantised A, and scales the sums of each group at its end.
    fn add_bytes(&self, groups: &Groups<'k>, set: usize) {
        let (slice, terms, [weights, _, entries]) =
            (self.slices[set].get(), &self.terms[0], self.stages.get());
        let (a, unpacker) = match &self.a {
            Left::Dense(side) | Left::Sparse(side, _) => (&side.sets[set], None),
            Left::Quantised(unpacker) => (&unpacker.sets[set].weights, Some(unpacker)),
        };
        if slice > 0 && groups.starts(slice) && terms.concat().len() >= CROWDED_SUMS {
            self.first[0].ptx.keep_order();
        }
        self.product(terms, groups.starts(slice).then_some(&groups.origins), a, set);
        let [sums, terms] = [&self.sums, terms].map(|it| self.runs(it));
        if groups.starts(slice + 1) {
            let entries = groups.read(entries, slice, &sums);
            let scales = unpacker.map(|it| it.scales_of_bytes(weights, slice));
            let of_row = |row| scales.as_ref().map(|columns| columns[row as usize]);
            promote([&sums, &terms], groups.kind, entries.as_ref(), of_row);
        }
    }

    /// The pairs of the sums, or of their terms.
    fn runs(&self, blocks: &Blocks<'k>) -> Vec<Run<'k>> {
        let is_dealt = matches!(self.a, Left::Quantised(_));
        let mut runs = Vec::new();
        for (i, row) in (0..).zip(blocks) {
            let run = |(j, pair): (u32, &[Value<'k>])| Run {
                at: [if is_dealt { column(i, 0) } else { i * BLOCK_ROWS }, j * 8],
                values: pair.to_vec(),
            };
            runs.extend((0..).zip(row.chunks(2)).map(run));
        }
        if is_dealt {
            // Neighbours in D are stored together.
            runs.sort_by_key(|run| run.at[1]);
        }
        runs
    }
}

impl<'k> Multiplier<'k> for Mma<'k> {
    fn read(&self, stages @ [a, b, _]: Stages<'k>, slice: u32, set: usize) {
        self.slices[set].set(slice);
        self.stages.set(stages);
        match &self.a {
            Left::Dense(side) => side.read(a, slice, set),
            Left::Sparse(side, Positions { metadata, records, sets }) => {
                side.read(a, slice, set);
                let shape = self.instruction.shape;
                for (row, word) in (0..).step_by(shape.m as usize).zip(&sets[set]) {
                    word.set(metadata.load(a + *records, row, slice * shape.k));
                }
            }
            Left::Quantised(unpacker) => match &self.groups {
                Some(groups) => unpacker.read_bytes(&groups.types, a, slice),
                None => unpacker.read(a, slice, set),
            },
        }
        self.b.read(b, slice, set);
    }

    fn multiply(&self, set: usize) {
        if let Some(groups) = &self.groups {
            return self.add_bytes(groups, set);
        }
        match &self.a {
            Left::Dense(side) | Left::Sparse(side, _) => {
                [side, &self.b].iter().for_each(|it| it.round_to_tf32(set));
                self.add_product(&self.sums, &side.sets[set], set);
            }
            Left::Quantised(unpacker) if unpacker.is_bare => self.add_scaled_product(unpacker, set),
            Left::Quantised(unpacker) => {
                self.add_product(&self.sums, &unpacker.sets[set].weights, set)
            }
        }
    }

    fn sums(&self) -> ([Value<'k>; 2], Vec<Run<'k>>) {
        (self.first, self.runs(&self.sums))
    }
}

/// A thread's first place and its `sums`, after any trade that D's vectors need. Of two blocks side by side,
/// an even lane then has four neighbours in the first, and an odd lane in the second.
pub fn in_whole_vectors<'k>(
    policy: &Policy,
    [row, col]: [Value<'k>; 2],
    sums: Vec<Run<'k>>,
) -> ([Value<'k>; 2], Vec<Run<'k>>) {
    let (ptx, run) = (row.ptx, sums[0].values.len() as u32);
    let sides = if policy.granule() > 1 { 1 } else { policy.types.sides(1) };
    if policy.d.along != Axis::N || policy.d.pack(policy.types.d) * sides <= run {
        return ([row, col], sums);
    }
    let is_odd = (ptx.lane() % 2).eq(1);
    let trade = |blocks: &[Run<'k>]| {
        let pairs = blocks[0].values.iter().zip(&blocks[1].values);
        let (low, high): (Vec<_>, Vec<_>) = pairs
            .map(|(&first, &second)| {
                let got = ptx.lane_xor(is_odd.select(first, second), 1);
                (is_odd.select(got, first), is_odd.select(second, got))
            })
            .unzip();
        Run { at: blocks[0].at, values: [low, high].concat() }
    };
    ([row, col + ptx.lane() % 2 * (BLOCK_ROWS - run)], sums.chunks(2).map(trade).collect())
}
