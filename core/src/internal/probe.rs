//! One small product, by which a runner finds out whether it can trust an instruction.

use super::instruction::Instruction;
use super::launch::Launch;
use super::plan::Plan;
use super::runner::Runner;
use super::select;
use super::target::Target;
use crate::{DType, Error, Layout, PlanOptions, Problem, Result, Schedule, Split};

/// The product's m, n and k: more than one wave's part.
const SIZE: usize = 48;

/// A product on a kernel that multiplies with one instruction, and its exact result.
#[derive(Debug, Clone)]
pub struct Probe {
    pub plan: Plan,
    /// The bytes of A and of B.
    pub inputs: [Vec<u8>; 2],
    pub expected: Vec<f32>,
}

impl Probe {
    pub fn new(target: &Target, instruction: Instruction) -> Result<Self> {
        let dtype = instruction.a;
        // Sums need more bits than f16 has, and f32 inputs more than tf32 has.
        let scale = if dtype == DType::F32 { 4097.0 } else { 129.0 };
        let a = |index: usize| scale * (index % 7) as f64;
        let b = |index: usize| (index % 5) as f64;
        let square = |dtype| Layout::row_major(dtype, SIZE, SIZE);
        let problem = Problem::new(square(dtype), square(dtype).transposed(), square(DType::F32))?;

        let mut policies = select::kernels(target, &problem)?.into_iter();
        let policy = policies
            .find(|it| it.instruction == instruction && it.schedule == Schedule::Basic)
            .ok_or_else(|| {
                Error::Unsupported("the device's limits leave no room for its kernel".into())
            })?;
        let options = PlanOptions::new().kernel(policy.name()).swapped(false).split(Split::None);

        let bytes = |value: &dyn Fn(usize) -> f64| {
            let encode = |index| {
                dtype.encode(value(index)).to_le_bytes().into_iter().take(dtype.size() as usize)
            };
            (0..SIZE * SIZE).flat_map(encode).collect()
        };
        let sum = |row, col| (0..SIZE).map(|k| a(row * SIZE + k) * b(col * SIZE + k)).sum::<f64>();
        Ok(Self {
            plan: Plan::exact(target, &problem, &options)?,
            inputs: [bytes(&a), bytes(&b)],
            expected: (0..SIZE * SIZE).map(|at| sum(at / SIZE, at % SIZE) as f32).collect(),
        })
    }

    pub fn output_bytes(&self) -> u64 {
        size_of_val(&self.expected[..]) as u64
    }

    /// Over the buffers of A, B and D.
    pub fn launch<B>(&self, buffers: [B; 3]) -> Launch<B> {
        Launch::new(*self.plan.bounds(), buffers.into())
    }
}

/// Succeeds if the probe of `instruction` comes out exactly right.
pub async fn check(gpu: &impl Runner, instruction: Instruction) -> Result<()> {
    let probe = Probe::new(gpu.target(), instruction)?;
    let program = gpu.compile(probe.plan.clone()).await?;
    let upload = |bytes: &[u8]| {
        let buffer = gpu.allocate(bytes.len() as u64)?;
        gpu.write(&buffer, 0, bytes).map(|()| buffer)
    };
    let (a, b) = (upload(&probe.inputs[0])?, upload(&probe.inputs[1])?);
    let d = gpu.allocate(probe.output_bytes())?;
    gpu.launch(&program, &probe.launch([&a, &b, &d]))?;
    let mut found = vec![0_f32; probe.expected.len()];
    gpu.read(&d, 0, bytemuck::cast_slice_mut(&mut found)).await?;
    if found != probe.expected {
        return Err(Error::Driver("a small product came out wrong".into()));
    }
    Ok(())
}
