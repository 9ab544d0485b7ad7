//! A mixture of experts. The routing lives on the device, so one launch serves any of it.

use anygemm::{Args, DType, Device, MatrixView, Problem, bf16};

const EXPERTS: usize = 4;
const TOKENS: usize = 10;
const WIDTH: usize = 64;

fn main() -> anygemm::Result<()> {
    let device = Device::auto()?;
    // The tokens are sorted by expert, and every weight of expert e is e.
    let x = device.upload(MatrixView::row_major(&[bf16::ONE; TOKENS * WIDTH], TOKENS, WIDTH)?)?;
    let weight = |index: usize| bf16::from_f32((index / (WIDTH * WIDTH)) as f32);
    let weights: Vec<bf16> = (0..EXPERTS * WIDTH * WIDTH).map(weight).collect();
    let weights = MatrixView::batched(&weights, [1, EXPERTS], WIDTH, WIDTH)?.transposed();
    let weights = device.upload(weights)?;
    let offsets = device.zeros(DType::I32, 1, EXPERTS + 1)?;
    let y = device.zeros(DType::F32, TOKENS, WIDTH)?;

    let problem = Problem::grouped(x.layout(), weights.layout(), y.layout(), offsets.layout())?;
    let plan = device.plan(&problem)?;
    for routing in [[0_i32, 3, 5, 9, 10], [0, 0, 8, 8, 10]] {
        // In a model, the router's own kernel writes these.
        offsets.buffer().write(0, &routing.map(i32::to_le_bytes).concat())?;
        plan.launch(Args::new(&x, &weights, &y).offsets(&offsets))?;
        let y = y.download::<f32>()?;
        let served: Vec<_> = (0..TOKENS).map(|token| y[(token, 0)] as usize / WIDTH).collect();
        println!("with offsets {routing:?}, the tokens went to experts {served:?}");
        for (token, expert) in (0..).zip(served) {
            assert!((routing[expert]..routing[expert + 1]).contains(&token));
        }
    }
    Ok(())
}
