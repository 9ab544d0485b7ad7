//! A model's whole layer of experts in two launches. The routes stay on the device, where a top-k leaves them.

use anygemm::{Activation, Args, DType, Device, MatrixView};

const EXPERTS: usize = 8;
const TOP: usize = 2;
const TOKENS: usize = 10;
const WIDTH: usize = 64;
const HIDDEN: usize = 96;

fn main() -> anygemm::Result<()> {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut random = |count: usize| (0..count).map(|_| rng.f32() - 0.5).collect::<Vec<_>>();
    let tokens = random(TOKENS * WIDTH);
    // As a model stores them: each expert's gate and up are the halves of one [2·hidden, width] tensor.
    let gate_up = random(EXPERTS * 2 * HIDDEN * WIDTH);
    let down = random(EXPERTS * WIDTH * HIDDEN);

    let device = Device::auto()?;
    let experts =
        |data, n, k| device.upload(MatrixView::batched(data, [1, EXPERTS], n, k)?.transposed());
    let (both, w_down) = (experts(&gate_up, 2 * HIDDEN, WIDTH)?, experts(&down, WIDTH, HIDDEN)?);
    let (w_gate, w_up) =
        (both.block(0..WIDTH, 0..HIDDEN)?, both.block(0..WIDTH, HIDDEN..2 * HIDDEN)?);
    let x = device.upload(MatrixView::row_major(&tokens, TOKENS, WIDTH)?)?;
    let routes = device.zeros(DType::I64, TOKENS, TOP)?;
    let weights = device.zeros(DType::F32, TOKENS, TOP)?;
    let hidden = device.zeros(DType::F32, TOKENS * TOP, HIDDEN)?;
    let y = device.zeros(DType::F32, TOKENS, WIDTH)?;

    // The first gives each token a row for each of its experts. The second sums those, and adds the residual.
    let first = Args::new(&x, &w_gate, &hidden).up(&w_up).routes(&routes);
    let second = Args::new(&hidden, &w_down, &y).routes(&routes).route_weights(&weights).c(&x);
    let first_plan = device.plan(&first.problem()?.with_activation(Activation::Silu)?)?;
    let second_plan = device.plan(&second.problem()?)?;

    for step in 0..2 {
        // In a model, the router's own kernel writes these.
        let chosen: Vec<_> = (0..TOKENS * TOP).map(|_| rng.i64(0..EXPERTS as i64)).collect();
        let shares: Vec<_> = (0..TOKENS * TOP).map(|_| rng.f32()).collect();
        routes.write(MatrixView::row_major(&chosen, TOKENS, TOP)?)?;
        weights.write(MatrixView::row_major(&shares, TOKENS, TOP)?)?;
        first_plan.launch(first)?;
        second_plan.launch(second)?;

        let mut expected = tokens.clone();
        for (slot, (&expert, share)) in chosen.iter().zip(&shares).enumerate() {
            let token = slot / TOP * WIDTH..(slot / TOP + 1) * WIDTH;
            let output = reference(&tokens[token.clone()], &gate_up, &down, expert as usize);
            expected[token].iter_mut().zip(output).for_each(|(sum, it)| *sum += share * it);
        }
        let found = y.download::<f32>()?.into_vec();
        println!(
            "step {step}: token 0 went to experts {:?}, and starts with {}",
            &chosen[..TOP],
            found[0]
        );
        assert!(found.iter().zip(expected).all(|(found, it)| (found - it).abs() < 1e-4));
    }
    Ok(())
}

/// What one expert makes of one token.
fn reference(token: &[f32], gate_up: &[f32], down: &[f32], expert: usize) -> Vec<f32> {
    let linear = |all: &[f32], x: &[f32]| -> Vec<f32> {
        let own = all.chunks(all.len() / EXPERTS).nth(expert).expect("the expert exists");
        own.chunks(x.len()).map(|row| row.iter().zip(x).map(|(w, x)| w * x).sum()).collect()
    };
    let both = linear(gate_up, token);
    let gated = |at: usize| both[at] / (1.0 + (-both[at]).exp()) * both[HIDDEN + at];
    linear(down, &(0..HIDDEN).map(gated).collect::<Vec<_>>())
}
