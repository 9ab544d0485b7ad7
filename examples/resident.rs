//! Attention scores against a cache of keys that grows, with one upload and one plan.

use anygemm::{Args, DType, Device, MatrixView, Problem, f16};

const MOST_TOKENS: usize = 256;
const WIDTH: usize = 64;

fn main() -> anygemm::Result<()> {
    let device = Device::auto()?;
    let query = device.upload(MatrixView::row_major(&[f16::ONE; WIDTH], 1, WIDTH)?)?;
    let keys: Vec<f16> =
        (0..MOST_TOKENS * WIDTH).map(|it| f16::from_f32((it / WIDTH) as f32)).collect();
    let keys = device.upload(MatrixView::row_major(&keys, MOST_TOKENS, WIDTH)?)?.transposed();
    let scores = device.zeros(DType::F32, 1, MOST_TOKENS)?;

    // The sizes of a plan are upper bounds, so no launch below compiles anything.
    let plan = device.plan(&Problem::new(query.layout(), keys.layout(), scores.layout())?)?;
    if let Some(kernel) = plan.description() {
        println!("{kernel}");
    }
    for tokens in [1, 17, MOST_TOKENS] {
        let (keys, scores) = (keys.block(0..WIDTH, 0..tokens)?, scores.block(0..1, 0..tokens)?);
        plan.launch(Args::new(&query, &keys, &scores).alpha(1.0 / 8.0))?;
        let newest = scores.download::<f32>()?[(0, tokens - 1)];
        println!("{tokens} tokens on {device}: the newest scores {newest}");
        assert_eq!(newest, 8.0 * (tokens - 1) as f32);
    }
    Ok(())
}
