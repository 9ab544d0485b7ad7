//! The `vector` kernel, for an A of few rows: B streams through registers once, with no shared memory.
//!
//! A wave's lanes stand in a grid of columns by k, and read whole lines of B together. Each sums its
//! own share of k, and shuffles add the shares up at the end.

use anygemm_core::DType;
use anygemm_core::internal::index::Axis;
use anygemm_core::internal::packing::{CHUNK, Packing, VECTOR_BYTES, VECTOR_WORDS};
use anygemm_core::internal::policy::{Access, Policy};

use super::epilogue::{Run, finish_directly};
use super::global::{Matrix, Planes};
use super::job::Job;
use super::site::{Site, Tiles};
use super::weights::{Group, codes_at};
use crate::ptx::{Address, Ptx, Type, Value, element};

/// The most k of A that a thread holds at once.
const A_DEPTH: u32 = 8;

pub fn kernel<'k>(ptx: &'k Ptx, policy: &Policy) {
    let job = Job::load(ptx, policy.types);
    let (work, types, [rows, cols]) =
        (job.work(policy, ptx.block()), policy.types, policy.thread_tile());
    let lanes_n = policy.wave_tile.n / cols;
    let lanes_k = 32 / lanes_n;
    // A lane takes this many neighbours along k from each slice.
    let depth = policy.wave_tile.k / lanes_k;
    let [lane_k, first_col] = policy.slice_and_column(ptx.wave(), ptx.lane());
    let site @ Site { job, origin: [row, _] } = Tiles::only(&job, work.tile, work.unit.tile);
    let (work, sides) = (work.within(&job), types.sides(1));
    let sums: Vec<_> = (0..rows).map(|_| ptx.zeros(Type::of(types.accumulator), cols)).collect();
    let (first, k_tiles) = (work.unit.first_k_tile, work.unit.k_tiles);
    ptx.wait_for_previous_kernel();

    ptx.comment("Mainloop.");
    ptx.count(first, first + k_tiles, ptx.u32(1), |k_tile| {
        let k = k_tile * policy.tile.k + lane_k * depth;
        let a = job.input(0, policy.a).from([row, k]);
        let load_side = |side: u32, first_k| -> Box<dyn Loaded<'k>> {
            let (job, col) = (job.of_side(ptx.u32(side)), site.at_row(1, first_col).origin[1]);
            match job.planes(1) {
                Some(planes) => {
                    Box::new(Chunk::load(planes.from(col), cols / sides, k + first_k, job.k()))
                }
                None => {
                    let b = job.input(1, policy.b).from([col, k]);
                    Box::new(Patch::load(
                        b,
                        policy.access_of_side(1),
                        types.b,
                        first_k,
                        [cols / sides, depth],
                    ))
                }
            }
        };
        let load_b = |first_k| (0..sides).map(|side| load_side(side, first_k)).collect::<Vec<_>>();
        // All of a tile's loads of B are in flight before the first is used. A is in the cache, and
        // is loaded as it is needed.
        let slices = (0..policy.slices()).map(|slice| slice * policy.wave_tile.k);
        for (first_k, b) in slices.map(|k| (k, load_b(k))).collect::<Vec<_>>() {
            let step = depth.min(A_DEPTH);
            for done in (0..depth).step_by(step as usize) {
                let a = Patch::load(a, policy.a, types.a, first_k + done, [rows, step]);
                for k in 0..step {
                    let b: Vec<_> = (0..cols)
                        .map(|col| {
                            b[(col % sides) as usize]
                                .element([col / sides, done + k], types.accumulator)
                        })
                        .collect();
                    for (row, sums) in (0..).zip(&sums) {
                        let a = a.element([row, k], types.accumulator);
                        sums.iter().zip(&b).for_each(|(sum, &b)| sum.accumulate(a, b));
                    }
                }
            }
        }
    });
    super::admit_next_kernel(ptx, policy);

    let total = |&sum: &Value<'k>| {
        ptx.over_lanes(sum, lanes_n.ilog2()..(lanes_n * lanes_k).ilog2(), |x, y| x + y)
    };
    let run = |(row, sums): (u32, &Vec<_>)| Run {
        at: [row, 0],
        values: sums.iter().map(total).collect(),
    };
    let runs: Vec<_> = (0..).zip(&sums).map(run).collect();
    ptx.when(lane_k.eq(0), || finish_directly(policy, &work, &site, [ptx.u32(0), first_col], runs));
}

/// A few rows by a few k of an operand, as they were loaded. What is outside the operand is zero.
pub(super) trait Loaded<'k> {
    fn element(&self, at: [u32; 2], to: DType) -> Value<'k>;
}

/// Elements.
pub(super) struct Patch<'k> {
    dtype: DType,
    along_k: bool,
    /// Elements in a load.
    pack: u32,
    /// For each line, the words of each load.
    lines: Vec<Vec<Vec<Value<'k>>>>,
}

impl<'k> Patch<'k> {
    pub fn load(
        matrix: Matrix<'k>,
        access: Access,
        dtype: DType,
        first_k: u32,
        [rows, depth]: [u32; 2],
    ) -> Self {
        let (along_k, pack) = (access.along == Axis::K, access.pack(dtype));
        let [lines, length] = if along_k { [rows, depth] } else { [depth, rows] };
        let load = |line, position| {
            let at = if along_k { [line, first_k + position] } else { [position, first_k + line] };
            matrix.at(at).load(Type::of(dtype), pack * dtype.size(), matrix.has(at))
        };
        let line = |line| {
            (0..length).step_by(pack as usize).map(|position| load(line, position)).collect()
        };
        Self { dtype, along_k, pack, lines: (0..lines).map(line).collect() }
    }
}

impl<'k> Loaded<'k> for Patch<'k> {
    fn element(&self, [row, k]: [u32; 2], to: DType) -> Value<'k> {
        let [line, position] = if self.along_k { [row, k] } else { [k, row] };
        let words = &self.lines[line as usize][(position / self.pack) as usize];
        element(words, self.dtype, position % self.pack).widen(self.dtype, to)
    }
}

/// One chunk of quantised weights.
struct Chunk<'k> {
    packing: Packing,
    /// For each column, its vector in each line, and its record.
    columns: Vec<(Vec<Vec<Value<'k>>>, Vec<Value<'k>>)>,
}

impl<'k> Chunk<'k> {
    /// The first `cols` of `planes`, from `k` on, of weights that end at `end`.
    fn load(planes: Planes<'k>, cols: u32, k: Value<'k>, end: Value<'k>) -> Self {
        let (ptx, packing, chunk) = (k.ptx, planes.packing, k / CHUNK);
        let column = |col: u32| {
            let inside = |from: u32| planes.columns.gt(col) & (k + from).lt(end);
            let vector = |line: u32| {
                let address = Address::global(planes.vector(chunk, ptx.u32(line)));
                let group = packing.first_k(line) / packing.group * packing.group;
                address.plus(col * VECTOR_BYTES).load_words(VECTOR_WORDS, inside(group))
            };
            let (record, words) = (Address::global(planes.record(chunk)), packing.record_words());
            let vectors = (0..packing.lines_per_chunk()).map(vector).collect();
            (vectors, record.plus(4 * col * words).load_words(words, inside(0)))
        };
        Self { packing, columns: (0..cols).map(column).collect() }
    }
}

impl<'k> Loaded<'k> for Chunk<'k> {
    fn element(&self, [col, k]: [u32; 2], _: DType) -> Value<'k> {
        let (vectors, record) = &self.columns[col as usize];
        let codes =
            codes_at(&self.packing, k / 2 * 2, |line, word| vectors[line as usize][word as usize]);
        Group::at(self.packing, |word| record[word as usize], k).singles(codes)[k as usize % 2]
    }
}
