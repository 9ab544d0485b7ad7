//! The `vector` kernel, for an A of few rows: B streams through registers once, with no shared memory.
//!
//! A wave's lanes stand in a grid of columns by k, and read whole lines of B together. Each sums its
//! own share of k, and shuffles add the shares up at the end.

use anygemm_core::DType;
use anygemm_core::internal::index::Axis;
use anygemm_core::internal::policy::{Access, Policy};

use super::epilogue::{Epilogue, Run, finish};
use super::job::{Job, Matrix};
use crate::ptx::{Ptx, Type, Value, element};

pub fn kernel<'k>(ptx: &'k Ptx, policy: &Policy) {
    let job = Job::load(ptx, policy.types);
    let (work, types, [rows, cols]) =
        (job.work(policy, ptx.block()), policy.types, policy.thread_tile);
    let lanes_n = policy.wave_tile.n / cols;
    let lanes_k = 32 / lanes_n;
    // A lane takes this many neighbours along k from each slice.
    let depth = policy.wave_tile.k / lanes_k;
    let (first_col, lane_k) =
        (ptx.wave() * policy.wave_tile.n + ptx.lane() % lanes_n * cols, ptx.lane() / lanes_n);
    let [row, col] = work.origin(&job);
    let sums: Vec<_> = (0..rows).map(|_| ptx.zeros(Type::of(types.accumulator), cols)).collect();
    let (first, k_tiles) = (work.unit.first_k_tile, work.unit.k_tiles);
    ptx.wait_for_previous_kernel();

    ptx.comment("Mainloop.");
    ptx.count(first, first + k_tiles, ptx.u32(1), |k_tile| {
        let k = k_tile * policy.tile.k + lane_k * depth;
        let (a, b) = (job.a(policy.a).from([row, k]), job.b(policy.b).from([col + first_col, k]));
        // All of a tile's loads of B are in flight before the first is used.
        let slices = (0..policy.slices()).map(|slice| slice * policy.wave_tile.k);
        let loaded: Vec<_> =
            slices.map(|k| (k, Patch::load(b, policy.b, types.b, k, [cols, depth]))).collect();
        for (k, b) in loaded {
            let a = Patch::load(a, policy.a, types.a, k, [rows, depth]);
            for k in 0..depth {
                let b: Vec<_> =
                    (0..cols).map(|col| b.element([col, k], types.accumulator)).collect();
                for (row, sums) in (0..).zip(&sums) {
                    let a = a.element([row, k], types.accumulator);
                    sums.iter().zip(&b).for_each(|(sum, &b)| sum.accumulate(a, b));
                }
            }
        }
    });
    super::admit_next_kernel(ptx, policy);

    let total = |&sum: &Value<'k>| {
        (0..lanes_k.ilog2()).fold(sum, |sum, step| sum + ptx.lane_xor(sum, lanes_n << step))
    };
    let run = |(row, sums): (u32, &Vec<_>)| Run {
        at: [row, 0],
        values: sums.iter().map(total).collect(),
    };
    let runs: Vec<_> = (0..).zip(&sums).map(run).collect();
    ptx.when(lane_k.eq(0), || {
        let store = |first| Epilogue { job: &job, c: policy.c, first }.store(&runs, policy.d);
        finish(&job, &work, [row, col], [ptx.u32(0), first_col], &runs, store);
    });
}

/// A few rows by a few k of an operand, as they were loaded. What is outside the operand is zero.
struct Patch<'k> {
    dtype: DType,
    along_k: bool,
    /// Elements in a load.
    pack: u32,
    /// For each line, the words of each load.
    lines: Vec<Vec<Vec<Value<'k>>>>,
}

impl<'k> Patch<'k> {
    fn load(
        matrix: Matrix<'k>,
        access: Access,
        dtype: DType,
        first_k: u32,
        [rows, depth]: [u32; 2],
    ) -> Self {
        let (along_k, pack) =
            (access.along == Axis::K, access.vector_bytes.map_or(1, |bytes| bytes / dtype.size()));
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

    fn element(&self, [row, k]: [u32; 2], to: DType) -> Value<'k> {
        let [line, position] = if self.along_k { [row, k] } else { [k, row] };
        let words = &self.lines[line as usize][(position / self.pack) as usize];
        element(words, self.dtype, position % self.pack).widen(self.dtype, to)
    }
}
