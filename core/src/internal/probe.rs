//! One small product, by which a runner finds out whether it can trust an instruction.

use super::extras::Extras;
use super::instruction::Instruction;
use super::launch::Launch;
use super::plan::Plan;
use super::runner::Runner;
use super::select;
use crate::{DType, Error, Layout, PlanOptions, Problem, Result, Schedule, Split};

/// The product's m, n and k: more than one wave's part.
const SIZE: usize = 48;

/// Succeeds if the product comes out exactly right, on a kernel that multiplies with `instruction`.
pub async fn check(gpu: &impl Runner, instruction: Instruction) -> Result<()> {
    let dtype = instruction.a;
    // Sums need more bits than f16 has, and f32 inputs more than tf32 has.
    let scale = if dtype == DType::F32 { 4097.0 } else { 129.0 };
    let a = |index: usize| scale * (index % 7) as f64;
    let b = |index: usize| (index % 5) as f64;
    let square = |dtype| Layout::row_major(dtype, SIZE, SIZE);
    let problem = Problem::new(square(dtype), square(dtype).transposed(), square(DType::F32))?;

    let mut policies = select::kernels(gpu.target(), &problem)?.into_iter();
    let policy = policies
        .find(|it| it.instruction == instruction && it.schedule == Schedule::Basic)
        .ok_or_else(|| {
            Error::Unsupported("the device's limits leave no room for its kernel".into())
        })?;
    let options = PlanOptions::new().kernel(policy.name()).swapped(false).split(Split::None);
    let program = gpu.compile(Plan::exact(gpu.target(), &problem, &options)?).await?;

    let upload = |value: &dyn Fn(usize) -> f64| {
        let encode = |index| {
            dtype.encode(value(index)).to_le_bytes().into_iter().take(dtype.size() as usize)
        };
        let bytes: Vec<u8> = (0..SIZE * SIZE).flat_map(encode).collect();
        let buffer = gpu.allocate(bytes.len() as u64)?;
        gpu.write(&buffer, 0, &bytes).map(|()| buffer)
    };
    let mut found = vec![0_f32; SIZE * SIZE];
    let (left, right, d) =
        (upload(&a)?, upload(&b)?, gpu.allocate(size_of_val(&found[..]) as u64)?);
    let launch = Launch {
        problem,
        alpha: 1.0,
        beta: 0.0,
        a: &left,
        b: &right,
        c: None,
        d: &d,
        extras: Extras::NONE,
        workspace: None,
    };
    gpu.launch(&program, &launch)?;
    gpu.read(&d, 0, bytemuck::cast_slice_mut(&mut found)).await?;

    let sum = |row, col| (0..SIZE).map(|k| a(row * SIZE + k) * b(col * SIZE + k)).sum::<f64>();
    if found.iter().enumerate().any(|(at, &value)| f64::from(value) != sum(at / SIZE, at % SIZE)) {
        return Err(Error::Driver("a small product came out wrong".into()));
    }
    Ok(())
}
