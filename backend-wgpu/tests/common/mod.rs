//! Products of small integers, which every kernel must get exactly right.

// Each test file uses a part of it.
#![allow(dead_code, unused_imports)]

use std::sync::LazyLock;

use anygemm_core::internal::launch::{Launch, Slot};
use anygemm_core::internal::packing::{CHUNK, Entry, Field, Packing, Scales, Shift};
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::runner::Runner;
use anygemm_core::internal::types::SCALE_BLOCK;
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
        if let Some(format) = layout.format() {
            return self.weight(Packing::of(format), layout, row, col);
        }
        self.at(layout.dtype(), layout.index(row, col) * u64::from(layout.dtype().size()))
    }

    fn at(&self, dtype: DType, byte: u64) -> f64 {
        let (size, mut bits) = (dtype.size() as usize, [0; 8]);
        bits[..size].copy_from_slice(&self.0[byte as usize..][..size]);
        dtype.decode(u64::from_le_bytes(bits))
    }

    pub fn set(&mut self, layout: &Layout, row: usize, col: usize, value: f64) {
        self.put(layout.dtype(), layout.index(row, col) * u64::from(layout.dtype().size()), value);
    }

    fn put(&mut self, dtype: DType, byte: u64, value: f64) {
        let size = dtype.size() as usize;
        self.0[byte as usize..][..size].copy_from_slice(&dtype.encode(value).to_le_bytes()[..size]);
    }

    /// Fills each matrix of a batch. Their rows are counted on from one to the next.
    pub fn fill(&mut self, layout: &Layout, value: impl Fn(usize, usize) -> f64) {
        for (index, [outer, inner]) in grid(layout.batches()).enumerate() {
            let matrix = layout.repeated(1).batch(outer, inner).unwrap();
            let value = |row, col| value(index * layout.rows() + row, col);
            if let Some(format) = layout.format() {
                self.fill_weights(Packing::of(format), &matrix, value);
                continue;
            }
            for [row, col] in grid([layout.rows(), layout.cols()]) {
                self.set(&matrix, row, col, value(row, col));
            }
        }
    }

    /// Any codes, under small whole scales.
    fn fill_weights(
        &mut self,
        packing: Packing,
        layout: &Layout,
        value: impl Fn(usize, usize) -> f64,
    ) {
        let [codes, records] = packing.planes_of(layout);
        if let Some(dtype) = packing.sparse() {
            const POSITIONS: [u8; 6] = [0b0100, 0b1000, 0b1100, 0b1001, 0b1101, 0b1110];
            let whole_cells = codes.rows() * CHUNK as usize / packing.lines_per_chunk() as usize;
            for [quad, col] in grid([whole_cells / 4, layout.cols()]) {
                let ([kept, record], shift) = sparse_places(packing, layout, 4 * quad, col);
                let positions = POSITIONS[hash(0, quad, col) as usize % 6];
                self.0[record as usize] &= !(15 << shift);
                self.0[record as usize] |= positions << shift;
                for nth in 0..2 {
                    let k = 4 * quad + usize::from((positions >> (2 * nth)) & 3);
                    let value = if k < layout.rows() { value(k, col) } else { 0.0 };
                    self.put(dtype, kept + nth * u64::from(dtype.size()), value);
                }
            }
            return;
        }
        for [line, word] in grid([codes.rows(), codes.cols()]) {
            self.set(
                &codes,
                line,
                word,
                f64::from(hash(layout.offset() as usize, line, word) as i32),
            );
        }
        for [chunk, col] in grid([records.rows(), layout.cols()]) {
            let record = 4 * records.index(chunk, col * packing.record_words() as usize);
            // The upper level takes over the size of scales that aren't whole.
            let (first, two_levels) = (value(0, col), packing.scales == Scales::TwoLevel);
            let unit = if two_levels && first.fract() != 0.0 { first } else { 1.0 };
            if two_levels {
                self.put(DType::F16, record, 2.0 * unit);
                self.put(DType::F16, record + 2, value(chunk, col));
            }
            for group in 0..packing.groups() {
                let k = chunk * CHUNK as usize + (group * packing.group) as usize;
                let scale = if k < layout.rows() { value(k, col) / unit } else { 0.0 };
                self.put(
                    packing.entry_type(Entry::Scale),
                    record + u64::from(packing.entry_at(Entry::Scale, group)),
                    scale,
                );
                if packing.shift != Shift::Middle {
                    let byte = record + u64::from(packing.entry_at(Entry::Shift, group));
                    self.0[byte as usize] = (hash(0, k, col) % (1 << packing.bits))
                        .wrapping_sub(packing.middle())
                        as u8;
                }
            }
        }
    }

    fn weight(&self, packing: Packing, layout: &Layout, k: usize, col: usize) -> f64 {
        if let Some(dtype) = packing.sparse() {
            let ([kept, record], shift) = sparse_places(packing, layout, k / 4 * 4, col);
            let is_here =
                |nth: &u64| usize::from(self.0[record as usize] >> shift >> (2 * nth)) % 4 == k % 4;
            return (0..2)
                .find(is_here)
                .map_or(0.0, |nth| self.at(dtype, kept + nth * u64::from(dtype.size())));
        }
        let ([codes, records], chunk, k) =
            (packing.planes_of(layout), k / CHUNK as usize, k as u32 % CHUNK);
        let field = |field: Field| {
            let [line, word, bit] = field.place(k).map(|it| it as usize);
            let word =
                self.get(&codes, chunk * packing.lines_per_chunk() as usize + line, 4 * col + word);
            ((word as i32 as u32 >> bit) % (1 << field.bits)) << field.lowest
        };
        let (code, group) =
            (f64::from(packing.fields().map(field).sum::<u32>()), k / packing.group);
        let record = 4 * records.index(chunk, col * packing.record_words() as usize);
        let upper = |half: u64| {
            if packing.scales == Scales::TwoLevel {
                self.at(DType::F16, record + 2 * half)
            } else {
                1.0
            }
        };
        let scale = upper(0)
            * self.at(
                packing.entry_type(Entry::Scale),
                record + u64::from(packing.entry_at(Entry::Scale, group)),
            );
        let shift =
            || self.at(DType::I8, record + u64::from(packing.entry_at(Entry::Shift, group)));
        match packing.shift {
            Shift::Middle => scale * (code - f64::from(packing.middle())),
            Shift::Zero => scale * (code - f64::from(packing.middle()) - shift()),
            Shift::Min => scale * code - upper(1) * shift(),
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

/// The bytes of the two values that are kept of the four from `k` and of their positions, and the
/// bit at which those start.
fn sparse_places(packing: Packing, layout: &Layout, k: usize, col: usize) -> ([u64; 2], u64) {
    let ([codes, records], chunk) = (packing.planes_of(layout), k / CHUNK as usize);
    let [line, byte, bit] = packing.kept_place(k as u64 % u64::from(CHUNK));
    let cell = codes.index(chunk * packing.lines_per_chunk() as usize + line as usize, 4 * col);
    let record = records.index(chunk, col * packing.record_words() as usize);
    ([4 * cell + byte, 4 * record + bit / 8], bit % 8)
}

fn grid([rows, cols]: [usize; 2]) -> impl Iterator<Item = [usize; 2]> {
    (0..rows).flat_map(move |row| (0..cols).map(move |col| [row, col]))
}

fn hash(matrix: usize, row: usize, col: usize) -> u32 {
    let mixed = ((row * 7919 + col * 104_729 + matrix) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((mixed ^ (mixed >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32
}

/// One launch. `homes` numbers the buffers of A, B, C and D. Any other input has one to itself,
/// unless A is in D's.
#[derive(Debug, Clone, Copy)]
pub struct Case {
    pub problem: Problem,
    pub alpha: f64,
    pub beta: f64,
    pub homes: [usize; 4],
    pub offsets: &'static [i32],
}

impl Case {
    pub fn new(problem: Problem) -> Self {
        let beta = if problem.c().is_some() { -3.0 } else { 0.0 };
        Self { problem, alpha: 2.0, beta, homes: [0, 1, 2, 3], offsets: &[] }
    }

    fn home(&self, slot: Slot) -> usize {
        let other = if self.homes[0] == self.homes[3] { self.homes[3] } else { slot as usize };
        self.homes.get(slot as usize).copied().unwrap_or(other)
    }

    pub fn check(&self, gpu: &Wgpu, options: &PlanOptions) {
        self.check_plan(gpu, Plan::new(gpu.target(), &self.problem, options).unwrap());
    }

    pub fn check_plan(&self, gpu: &Wgpu, plan: Plan) {
        self.check_values(gpu, plan, |matrix, row, col| {
            f64::from(hash(matrix, row, col) % 7) - 3.0
        });
    }

    /// Compares every byte of D's buffer, for inputs given by their number, row and column.
    pub fn check_values(&self, gpu: &Wgpu, plan: Plan, value: impl Fn(usize, usize, usize) -> f64) {
        let Self { problem, alpha, beta, .. } = *self;
        let mut hosts: [Host; 8] = std::array::from_fn(|home| {
            let residents = problem.matrices().filter(|(slot, _)| self.home(*slot) == home);
            Host::around(&residents.map(|(_, layout)| *layout).collect::<Vec<_>>())
        });
        for (slot, layout) in problem.matrices().skip(1) {
            hosts[self.home(slot)].fill(layout, |row, col| match slot {
                Slot::Offsets => self.offsets[row + col].into(),
                _ => value(slot as usize, row, col),
            });
        }
        let (kernel, buffers) = (plan.description(), hosts.each_ref().map(|host| host.upload(gpu)));
        let workspace = Host(vec![0xff; plan.workspace() as usize]).upload(gpu);
        let buffers =
            problem.matrices().map(|(slot, _)| (slot, &buffers[self.home(slot)])).collect();
        let program =
            block_on(gpu.compile(plan)).unwrap_or_else(|error| panic!("{kernel}: {error}"));
        let launch = Launch { problem, alpha, beta, buffers, workspace: Some(&workspace) };
        gpu.launch(&program, &launch)
            .unwrap_or_else(|error| panic!("{kernel}: {error} in {self:?}"));

        let (mut found, mut end) = (Host::download(gpu, buffers[Slot::D]), 0);
        let mut expected = hosts[self.home(Slot::D)].clone();
        for place @ [outer, inner] in grid(problem.batches()) {
            let mut next = |offset: i32| {
                end = (offset.max(0) as usize).clamp(end, problem.m());
                end
            };
            let rows = match self.offsets {
                [] => 0..problem.m(),
                offsets => next(offsets[inner])..next(offsets[inner + 1]),
            };
            let (d, element) =
                (problem.d().batch(outer, inner).unwrap(), self.reference(&hosts, place));
            for (row, col) in rows.flat_map(|row| (0..d.cols()).map(move |col| (row, col))) {
                expected.set(&d, row, col, element(row, col));
                let right = expected.get(&d, row, col);
                assert_eq!(
                    found.get(&d, row, col),
                    right,
                    "{place:?} ({row}, {col}) by {kernel} in {self:?}"
                );
                // The sign of a zero may differ.
                found.set(&d, row, col, right);
            }
        }
        assert!(found == expected, "{kernel} wrote outside D in {self:?}");
    }

    /// The elements of the product at this place in the batch.
    fn reference(
        &self,
        hosts: &[Host],
        [outer, inner]: [usize; 2],
    ) -> impl Fn(usize, usize) -> f64 {
        let Self { problem, alpha, beta, .. } = *self;
        let mut values = [const { None }; 8];
        for (slot, layout) in problem.matrices().skip(1) {
            let (host, matrix) = (&hosts[self.home(slot)], layout.batch(outer, inner).unwrap());
            let shape = [matrix.rows(), matrix.cols()];
            let elements: Vec<f64> =
                grid(shape).map(|[row, col]| host.get(&matrix, row, col)).collect();
            values[slot as usize] = Some((elements, shape));
        }
        move |row, col| {
            // Vectors broadcast.
            let at = |slot: Slot, row: usize, col: usize| {
                let (elements, [rows, cols]) = values[slot as usize].as_ref()?;
                Some(elements[row % rows * cols + col % cols])
            };
            let block = if problem.is_block_scaled() { SCALE_BLOCK as usize } else { 1 };
            let term = |k: usize| {
                let scales =
                    [at(Slot::ScaleA, row, k / block), at(Slot::ScaleB, k / block, col / block)];
                [at(Slot::A, row, k), at(Slot::B, k, col)]
                    .into_iter()
                    .chain(scales)
                    .flatten()
                    .product::<f64>()
            };
            let sum = (0..problem.k()).filter(|_| alpha != 0.0).map(term).sum::<f64>();
            let c = if beta == 0.0 { 0.0 } else { beta * at(Slot::C, row, col).unwrap() };
            let value = alpha * sum + c + at(Slot::Bias, row, col).unwrap_or(0.0);
            problem.activation().map_or(value, |activation| activation.apply(value))
        }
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
