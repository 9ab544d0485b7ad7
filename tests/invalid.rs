//! Seeded problems and calls, mostly sound but for a few wild numbers. Each gives a result or an
//! error, and none panics or overflows. `ANYGEMM_FUZZ` multiplies their count.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anygemm::internal::gapless;
use anygemm::{
    Activation, Compute, DType, Layout, PlanOptions, Problem, Result, Schedule, Split,
    WeightFormat, Weights,
};
use anygemm_core::internal::launch::{Launch, Region, Slot};
use anygemm_core::internal::plan::Plan;
use anygemm_core::internal::target::Target;

const EXTREMES: [i64; 12] = [
    0,
    1,
    -1,
    2,
    1 << 16,
    (1 << 31) - 1,
    1 << 31,
    1 << 32,
    -(1 << 32),
    1 << 61,
    i64::MAX,
    i64::MIN,
];

struct Wild {
    random: fastrand::Rng,
    /// One number in so many is extreme.
    odds: u32,
}

impl Wild {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.random.usize(..among.len())]
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.random.u32(..odds) == 0
    }

    fn number(&mut self, sound: i64) -> i64 {
        if self.one_in(self.odds) { self.pick(&EXTREMES) } else { sound }
    }

    fn size(&mut self, sound: usize) -> usize {
        self.number(sound as i64) as usize
    }

    fn sizes<const N: usize>(&mut self, among: &[usize]) -> [usize; N] {
        [(); N].map(|()| self.pick(among)).map(|it| self.size(it))
    }

    fn format(&mut self) -> Result<WeightFormat> {
        let bits = self.pick(&[4, 8]);
        let bits = self.size(bits) as u32;
        match self.random.u8(..4) {
            0 => WeightFormat::grouped(bits, self.size(32))?.with_zeros(),
            1 => WeightFormat::per_column(bits),
            2 => WeightFormat::sparse(self.pick(DType::ALL)),
            _ => Ok(self.pick(&[WeightFormat::Q4_0, WeightFormat::Q4_K, WeightFormat::Q6_K])),
        }
    }

    fn matrix(&mut self, dtype: DType, batches: [usize; 2], [rows, cols]: [usize; 2]) -> Layout {
        let dtype = if self.one_in(8) { self.pick(DType::ALL) } else { dtype };
        if self.random.bool() {
            return self.bend(gapless(dtype, batches, cols, rows).transposed());
        }
        self.bend(gapless(dtype, batches, rows, cols))
    }

    fn bend(&mut self, it: Layout) -> Layout {
        let one = match it.format() {
            Some(_) => it,
            None => {
                let [down, across] = [it.row_stride(), it.col_stride()].map(|it| self.number(it));
                Layout::strided(it.dtype(), it.rows(), it.cols(), down, across)
            }
        };
        let counts = it.batches().map(|it| self.size(it));
        let batch = one.with_batches(counts, it.batch_strides().map(|it| self.number(it)));
        batch.repeated(self.size(1)).with_offset(self.number(0) as u64)
    }

    fn problem(&mut self, extents: &[usize]) -> Result<Problem> {
        let ([m, n, k], batches) = (self.sizes(extents), self.sizes(&[1, 1, 1, 2, 3]));
        let (input, grouped) = (self.pick(DType::ALL), self.one_in(5));
        let (of_rows, of_b) = if grouped { ([1, 1], [1, batches[1]]) } else { (batches, batches) };
        let (a, d) =
            (self.matrix(input, of_rows, [m, k]), self.matrix(DType::F32, of_rows, [m, n]));
        let b = match self.one_in(4) {
            true => self.format().map(|it| self.bend(Layout::weights(it, k, n)))?,
            false => self.matrix(input, of_b, [k, n]),
        };
        let offsets = self.matrix(DType::I32, [1, 1], [1, batches[1].wrapping_add(1)]);
        let mut problem =
            if grouped { Problem::grouped(a, b, d, offsets) } else { Problem::new(a, b, d) }?;
        for _ in 0..self.random.u8(..3) {
            let (feature, activation) = (self.random.u8(..5), self.pick(Activation::ALL));
            let mut floats = |shape| self.matrix(DType::F32, [1, 1], shape);
            let [across, deep] = [n, k].map(|it| it.div_ceil(128));
            problem = match feature {
                0 => problem.with_c(floats([m, n])),
                1 => problem.with_bias(floats([1, n])),
                2 => problem.with_scale_a(floats([m, 1]))?.with_scale_b(floats([1, 1])),
                3 => problem.with_block_scales(floats([m, deep]), floats([deep, across])),
                _ => problem.with_activation(activation),
            }?;
        }
        Ok(problem)
    }

    /// A product that is gated, routed or both.
    fn layer(&mut self, extents: &[usize]) -> Result<Problem> {
        let ([m, n, k], [top, experts]) = (self.sizes(extents), self.sizes(&[1, 2, 3, 40]));
        let input = self.pick(&[DType::F16, DType::Bf16, DType::F32, DType::I8, DType::Fp8]);
        let (is_routed, is_summed, per_slot) =
            (!self.one_in(3), self.random.bool(), self.random.bool());
        let rows = |has_slots| if is_routed && has_slots { m.wrapping_mul(top) } else { m };
        let (rows_of_a, rows_of_d, of_b) =
            (rows(per_slot), rows(!is_summed), [1, if is_routed { experts } else { 1 }]);
        let format = self.one_in(4).then(|| self.format()).transpose()?;
        let [b, up] = [(); 2].map(|()| match format {
            Some(it) => self.bend(Layout::weights(it, k, n).batched(of_b[1], 1 << 10)),
            None => self.matrix(input, of_b, [k, n]),
        });
        let (a, d) = (
            self.matrix(input, [1, 1], [rows_of_a, k]),
            self.matrix(DType::F32, [1, 1], [rows_of_d, n]),
        );
        let indices = self.pick(&[DType::I32, DType::I64]);
        let [routes, weights] = [indices, DType::F32].map(|it| self.matrix(it, [1, 1], [m, top]));
        let mut problem = match (is_routed, is_summed) {
            (false, _) => Problem::new(a, b, d),
            (true, false) => Problem::routed(a, b, d, routes),
            (true, true) => Problem::routed_sum(a, b, d, routes, weights),
        }?;
        if !is_routed || self.random.bool() {
            problem = problem.with_up(up)?;
        }
        for _ in 0..self.random.u8(..3) {
            let (feature, compute) = (self.random.u8(..7), self.pick(Compute::ALL));
            let mut floats = |batches, shape| self.matrix(DType::F32, batches, shape);
            problem = match feature {
                0 => problem.with_c(floats([1, 1], [rows_of_d, n])),
                1 => problem.with_bias(floats(of_b, [1, n])),
                2 => problem.with_up_bias(floats(of_b, [1, n])),
                3 => problem.with_scale_a(floats([1, 1], [rows_of_a, 1])),
                4 => problem.with_scale_b(floats(of_b, [1, n])),
                5 => problem.with_up_scale(floats(of_b, [1, 1])),
                _ => Ok(problem.with_compute(compute)),
            }?;
        }
        Ok(problem)
    }

    fn lookup_or_copy(&mut self, extents: &[usize]) -> Result<Problem> {
        let ([m, n, k], batches) = (self.sizes(extents), self.sizes(&[1, 1, 3]));
        let dtype = self.pick(DType::ALL);
        let table = match self.random.u8(..3) {
            0 => {
                return Problem::copy(
                    self.matrix(dtype, batches, [m, n]),
                    self.matrix(dtype, batches, [m, n]),
                );
            }
            1 => self.format().map(|it| self.bend(Layout::weights(it, k, n)))?,
            _ => self.matrix(dtype, [1, 1], [k, n]),
        };
        Problem::lookup(
            self.matrix(DType::I64, [1, 1], [m, 1]),
            table,
            self.matrix(dtype, [1, 1], [m, k]),
        )
    }

    fn any_problem(&mut self, extents: &[usize]) -> Result<Problem> {
        match self.random.u8(..8) {
            0 => self.lookup_or_copy(extents),
            1 | 2 => self.layer(extents),
            _ => self.problem(extents),
        }
    }

    fn options(&mut self) -> PlanOptions {
        let (options, slices) = (PlanOptions::new(), self.pick(&EXTREMES) as u32);
        let split = self.pick(&[Split::Stream, Split::Slices(3), Split::Slices(slices)]);
        match self.random.u8(..8) {
            0 => options.schedule(self.pick(Schedule::ALL)),
            1 => options.split(split),
            2 => options.max_workspace(self.pick(&EXTREMES) as u64),
            _ => options,
        }
    }
}

/// `call` must succeed for some seeds, and fail for some.
fn fuzz(count: u64, call: impl Fn(&mut Wild) -> Result<()>) {
    let count = count * std::env::var("ANYGEMM_FUZZ").map_or(1, |it| it.parse().unwrap());
    let succeeded = (0..count).filter(|&seed| {
        let mut random = fastrand::Rng::with_seed(seed).fork();
        let mut wild = Wild { odds: 4 << random.u8(..4), random };
        let outcome = catch_unwind(AssertUnwindSafe(|| call(&mut wild)));
        outcome.unwrap_or_else(|_| panic!("seed {seed}")).is_ok()
    });
    let succeeded = succeeded.count() as u64;
    assert!((count / 100..count).contains(&succeeded), "{succeeded} of {count} succeeded");
}

#[test]
fn plans_and_launches_for_every_target() {
    let targets: Vec<_> = Target::names().map(|name| Target::named(name).unwrap()).collect();
    fuzz(10_000, |wild| {
        let problem = wild.any_problem(&[0, 1, 7, 256, 256, 5000])?;
        let target = &targets[wild.random.usize(..targets.len())];
        let plan = Plan::new(target, &problem, &wild.options())?;
        let [alpha, beta] = [(); 2].map(|()| wild.pick(&[0.0, 0.0, 1.0, -2.0, 1e300, f64::NAN]));
        let mut region = |slot: Slot| Region {
            space: wild.number(slot as i64) as u64,
            address: wild.number(0) as u64,
            bytes: wild.number(1 << 40) as u64,
        };
        let buffers = problem.matrices().map(|(slot, _)| (slot, region(slot))).collect();
        let workspace = Some(region(Slot::Workspace));
        plan.passes(&Launch { problem, alpha, beta, buffers, workspace }).map(drop)
    });
}

#[test]
fn parts_of_layouts() {
    fuzz(50_000, |wild| {
        let (batches, shape) = (wild.sizes(&[1, 2]), wild.sizes(&[0, 3, 256]));
        let layout = match wild.random.bool() {
            true => wild.matrix(DType::F16, batches, shape),
            false => wild.format().map(|it| wild.bend(Layout::weights(it, shape[0], shape[1])))?,
        };
        let ([top, left, outer, inner], [bottom, right]) = (wild.sizes(&[0, 1]), wild.sizes(&[3]));
        let parts = [layout.block(top..bottom, left..right), layout.batch(outer, inner)];
        // A part that is given lies inside the whole.
        for part in parts.into_iter().flatten().filter(|it| !it.is_empty()) {
            let (whole, part) = (layout.span()?, part.span()?);
            assert!(whole.start <= part.start && part.end <= whole.end, "{layout:?}");
        }
        layout.transposed().span().map(drop)
    });
}

#[test]
fn packing_weights() {
    let bytes: Vec<u8> = std::iter::repeat_n(0..=255, 32).flatten().collect();
    fuzz(20_000, |wild| {
        let (format, [count, n]) = (wild.format()?, wild.sizes(&[0, 1, 2]));
        let [k] = wild.sizes(&[0, 5, 32, 256]);
        let layout = wild.matrix(DType::I8, [1, count], [k, n]);
        // A broadcast matrix may be of any size, and packing it would take that long.
        let extents = [layout.batches(), [layout.rows(), layout.cols()]];
        let size: f64 = extents.as_flattened().iter().map(|&it| it as f64).product();
        let small =
            |it| if (1e5..1e15).contains(&size) { Layout::row_major(DType::I8, 4, 4) } else { it };
        let data = &bytes[..wild.pick(&[0, 0, 5, 16, 18, 32, 144, 210, 420])];
        let scales = &[1.0, f32::NAN][..wild.random.usize(..3)];
        let weights = match wild.random.u8(..5) {
            0 => Weights::quantize(format, &bytes, small(layout)),
            1 => Weights::compress(&bytes, small(layout)),
            2 => Weights::prune(&bytes, small(layout)),
            3 => Weights::from_gguf(format, [count, k, n], data),
            _ => Weights::from_codes(format, [count, k, n], data, scales, &bytes[..scales.len()]),
        }?;
        weights.dequantize().map(drop)
    });
}

#[test]
#[cfg(feature = "cpu")]
fn resident_matrices_on_the_cpu() {
    use anygemm::DeviceMatrix;
    use anygemm::internal::Slots;

    let device = anygemm::Device::new(anygemm::Backend::Cpu).unwrap();
    let buffers = [(); 2].map(|()| device.allocate(1 << 12).unwrap());
    let bytes: Vec<u8> = std::iter::repeat_n(0..=255, 16).flatten().collect();
    fuzz(30_000, |wild| {
        let problem = wild.any_problem(&[0, 1, 2, 5, 32])?;
        let plan = device.plan(&problem)?;
        // A broadcast k may be of any length, as may a row's routes, and would take that long.
        if problem.k().max(problem.slots()) > 256 && !problem.d().is_empty() {
            return Err(anygemm::Error::Unsupported("it is too long".into()));
        }
        let place = |(slot, &layout)| {
            let matrix = match wild.one_in(4) {
                true => DeviceMatrix::new(&buffers[wild.random.usize(..2)], layout),
                false => device.upload_bytes(&bytes, layout),
            };
            Ok((slot, matrix?))
        };
        let matrices: Slots<_> = problem.matrices().map(place).collect::<Result<_>>()?;
        plan.launch(anygemm::Args::of(&matrices).beta(wild.pick(&[0.0, 0.0, 2.0])))?;
        matrices[Slot::D].buffer().read(wild.number(0) as u64, &mut [0; 3])?;
        matrices[Slot::D].download::<f32>().map(drop)
    });
}
