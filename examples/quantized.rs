//! A linear layer with 4-bit weights, a bias and an activation: one plan for any number of tokens.

use anygemm::{Activation, Args, DType, Device, MatrixView, Problem, WeightFormat, f16};

const MOST_TOKENS: usize = 32;
const INPUTS: usize = 512;
const OUTPUTS: usize = 256;

fn main() -> anygemm::Result<()> {
    // A model stores a layer as [outputs, inputs], which is a column-major B.
    let trained: Vec<f32> = (0..OUTPUTS * INPUTS).map(|it| (it as f32).sin() / 16.0).collect();
    let weights = MatrixView::col_major(&trained, INPUTS, OUTPUTS)?
        .quantize(WeightFormat::grouped(4, 128)?)?;
    println!("{} bytes of f32 became {}", size_of_val(&trained[..]), weights.bytes().len());

    let device = Device::auto()?;
    let x = vec![f16::ONE; MOST_TOKENS * INPUTS];
    let x = device.upload(MatrixView::row_major(&x, MOST_TOKENS, INPUTS)?)?;
    let w = device.upload_weights(&weights)?;
    let bias = device.upload(MatrixView::row_major(&[2.0_f32; OUTPUTS], 1, OUTPUTS)?)?;
    let y = device.zeros(DType::F32, MOST_TOKENS, OUTPUTS)?;
    let problem = Problem::new(x.layout(), w.layout(), y.layout())?
        .with_bias(bias.layout())?
        .with_activation(Activation::Relu)?;
    let plan = device.plan(&problem)?;

    let expected = 2.0 + weights.dequantize()?[..INPUTS].iter().sum::<f32>();
    for tokens in [1, MOST_TOKENS] {
        let (x, y) = (x.block(0..tokens, 0..INPUTS)?, y.block(0..tokens, 0..OUTPUTS)?);
        plan.launch(Args::new(&x, &w, &y).bias(&bias))?;
        let first = y.download::<f32>()?[(tokens - 1, 0)];
        println!("{tokens} tokens on {device}: the first output is {first}");
        assert!((first - expected).abs() < 0.01);
    }
    Ok(())
}
