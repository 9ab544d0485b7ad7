//! Products of small integers, which every kernel must get exactly right.

// Each test file uses a part of it.
#![allow(dead_code, unused_imports)]

use std::sync::LazyLock;

use anygemm_core::internal::extras::Extras;
use anygemm_core::internal::launch::Launch;
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::Runner;
use anygemm_core::{DType, Layout, PlanOptions, Problem};
#[cfg(feature = "wgpu-30")]
pub use anygemm_wgpu::v30::{Buffer, Options, Wgpu, wgpu};
#[cfg(not(feature = "wgpu-30"))]
pub use anygemm_wgpu::v31::{Buffer, Options, Wgpu, wgpu};
use pollster::block_on;

pub fn open(minimal: bool) -> Wgpu {
    block_on(Wgpu::open(Options { minimal, allow_software: true }))
        .expect("these tests need an adapter: software Vulkan will do")
}

pub static FULL: LazyLock<Wgpu> = LazyLock::new(|| open(false));
pub static MINIMAL: LazyLock<Wgpu> = LazyLock::new(|| open(true));

/// A buffer's bytes. Those outside its matrices are NaN in every float type.
#[derive(Clone, PartialEq)]
pub struct Host(pub Vec<u8>);

impl Host {
    pub fn around(layouts: &[Layout]) -> Self {
        let end = layouts.iter().map(|layout| layout.span().unwrap().end).max().unwrap_or(0);
        Self(vec![0xff; end.next_multiple_of(16) as usize + 16])
    }

    pub fn get(&self, layout: &Layout, row: usize, col: usize) -> f64 {
        let (size, mut bits) = (layout.dtype().size() as usize, [0; 8]);
        bits[..size].copy_from_slice(&self.0[layout.index(row, col) as usize * size..][..size]);
        layout.dtype().decode(u64::from_le_bytes(bits))
    }

    pub fn fill(&mut self, layout: &Layout, value: impl Fn(usize, usize) -> f64) {
        let size = layout.dtype().size() as usize;
        for row in 0..layout.rows() {
            for col in 0..layout.cols() {
                let bits = layout.dtype().encode(value(row, col)).to_le_bytes();
                self.0[layout.index(row, col) as usize * size..][..size]
                    .copy_from_slice(&bits[..size]);
            }
        }
    }

    pub fn upload(&self, gpu: &Wgpu) -> Buffer {
        let buffer = gpu.allocate(self.0.len() as u64).unwrap();
        gpu.write(&buffer, 0, &self.0).unwrap();
        buffer
    }

    pub fn download(gpu: &Wgpu, buffer: &Buffer) -> Self {
        let mut bytes = vec![0; buffer.bytes() as usize];
        block_on(gpu.read(buffer, 0, &mut bytes)).unwrap();
        Self(bytes)
    }
}

/// One launch. `homes` numbers the buffer of A, B, C and D.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub problem: Problem,
    pub alpha: f64,
    pub beta: f64,
    pub homes: [usize; 4],
}

impl Case {
    pub fn new(problem: Problem) -> Self {
        let beta = if problem.c().is_some() { -3.0 } else { 0.0 };
        Self { problem, alpha: 2.0, beta, homes: [0, 1, 2, 3] }
    }

    pub fn check(&self, gpu: &Wgpu, options: &PlanOptions) {
        self.check_plan(gpu, Plan::new(gpu.target(), &self.problem, options).unwrap());
    }

    pub fn check_plan(&self, gpu: &Wgpu, plan: Plan) {
        let small = |matrix: usize, row: usize, col: usize| {
            let hash =
                ((row * 7919 + col * 104_729 + matrix) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            ((hash >> 40) % 7) as f64 - 3.0
        };
        self.check_values(gpu, plan, small);
    }

    /// Compares every byte of D's buffer, for inputs given by their number, row and column.
    pub fn check_values(&self, gpu: &Wgpu, plan: Plan, value: impl Fn(usize, usize, usize) -> f64) {
        let Self { problem, alpha, beta, homes } = *self;
        let layouts = [Some(problem.a()), Some(problem.b()), problem.c(), Some(problem.d())];
        let mut hosts = [0, 1, 2, 3].map(|home| {
            let residents = (0..4).filter(|&it| homes[it] == home).filter_map(|it| layouts[it]);
            Host::around(&residents.collect::<Vec<_>>())
        });
        for (matrix, layout) in layouts[..3].iter().flatten().enumerate() {
            hosts[homes[matrix]].fill(layout, |row, col| value(matrix, row, col));
        }
        let at =
            |matrix: usize, row, col| hosts[homes[matrix]].get(&layouts[matrix].unwrap(), row, col);
        let mut expected = hosts[homes[3]].clone();
        expected.fill(&problem.d(), |row, col| {
            let terms =
                (0..problem.k()).filter(|_| alpha != 0.0).map(|k| at(0, row, k) * at(1, k, col));
            alpha * terms.sum::<f64>() + if beta == 0.0 { 0.0 } else { beta * at(2, row, col) }
        });

        let (kernel, buffers) = (plan.description(), hosts.each_ref().map(|host| host.upload(gpu)));
        let workspace = Host(vec![0xff; plan.workspace() as usize]).upload(gpu);
        let [a, b, c, d] = homes.map(|home| &buffers[home]);
        let (c, workspace) = (problem.c().map(|_| c), Some(&workspace));
        let program =
            block_on(gpu.compile(plan)).unwrap_or_else(|error| panic!("{kernel}: {error}"));
        let launch = Launch { problem, alpha, beta, a, b, c, d, extras: Extras::NONE, workspace };
        gpu.launch(&program, &launch)
            .unwrap_or_else(|error| panic!("{kernel}: {error} in {self:?}"));

        let mut found = Host::download(gpu, d);
        let d = problem.d();
        for (row, col) in (0..d.rows()).flat_map(|row| (0..d.cols()).map(move |col| (row, col))) {
            let (found, expected) = (found.get(&d, row, col), expected.get(&d, row, col));
            assert_eq!(found, expected, "({row}, {col}) by {kernel} in {self:?}");
        }
        // The sign of a zero may differ.
        found.fill(&d, |row, col| expected.get(&d, row, col));
        assert!(found == expected, "{kernel} wrote outside D in {self:?}");
    }
}

/// Ways in which a matrix can lie in its buffer.
#[derive(Debug, Clone, Copy)]
pub enum Lie {
    /// Padded lines that allow vectors.
    Rows,
    Cols,
    /// Lines of an odd pitch, at an odd offset.
    OddRows,
    OddCols,
    /// Backwards on both axes, with gaps.
    Reversed,
    /// One row, repeated.
    Broadcast,
}

pub fn layout(lie: Lie, dtype: DType, rows: usize, cols: usize) -> Layout {
    let pitch = cols as i64;
    match lie {
        Lie::Rows => Layout::strided(dtype, rows, cols, (pitch + 16) & !15, 1).with_offset(16),
        Lie::OddRows => Layout::strided(dtype, rows, cols, pitch | 1, 1).with_offset(301),
        Lie::Cols => layout(Lie::Rows, dtype, cols, rows).transposed(),
        Lie::OddCols => layout(Lie::OddRows, dtype, cols, rows).transposed(),
        Lie::Reversed => Layout::strided(dtype, rows, cols, -2 * pitch - 1, -2)
            .with_offset((rows * (2 * cols + 1)) as u64),
        Lie::Broadcast => Layout::strided(dtype, rows, cols, 0, 1),
    }
}

/// A problem with a C, from the types and the lies of A, B, C and D.
pub fn problem([m, n, k]: [usize; 3], types: [DType; 4], lies: [Lie; 4]) -> Problem {
    let shapes = [(m, k), (k, n), (m, n), (m, n)];
    let [a, b, c, d] =
        [0, 1, 2, 3].map(|it| layout(lies[it], types[it], shapes[it].0, shapes[it].1));
    Problem::new(a, b, d).unwrap().with_c(c).unwrap()
}
