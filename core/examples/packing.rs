//! Prints, for each of GGUF's types or those that are named, its packed size and the CPU time that packing it takes.

use anygemm_core::internal::weights::{GGUF, Gguf};
use anygemm_core::{Import, Result, Weights};
use cpu_time::ProcessTime;

const SHAPE: [usize; 3] = [1, 4096, 14_336];
const ROUNDS: usize = 9;

fn main() -> Result<()> {
    println!("type     packed / file  CPU-seconds / GB of file");
    let wanted: Vec<_> = std::env::args().skip(1).collect();
    let types =
        GGUF.iter().filter(|it| wanted.is_empty() || wanted.iter().any(|name| name == it.name));
    for gguf @ Gguf { name, format, block: (weights, _), .. } in types {
        let blocks = ordinary_blocks(gguf)?;
        let blocks = blocks.iter().cycle().take(SHAPE[1] * SHAPE[2] / weights);
        let file = blocks.flatten().copied().collect::<Vec<_>>();
        let import = Import::gguf(*format, SHAPE, &file)?;
        let (mut packed, mut least) = (import.pack()?.bytes().to_vec(), f64::MAX);
        for _ in 0..ROUNDS {
            let start = ProcessTime::now();
            import.pack_into(&mut packed)?;
            least = least.min(start.elapsed().as_secs_f64());
        }
        let [packed, file] = [packed.len(), file.len()].map(|bytes| bytes as f64);
        println!("{name:8} {:13.2} {:13.2}", packed / file, least / file * 1e9);
    }
    Ok(())
}

/// Random blocks whose largest weights are within a factor of 100, as those of a model's column are.
fn ordinary_blocks(&Gguf { format, block: (weights, bytes), .. }: &Gguf) -> Result<Vec<Vec<u8>>> {
    let (mut random, mut blocks) = (fastrand::Rng::with_seed(1), Vec::new());
    while blocks.len() < 1009 {
        let block: Vec<_> = (0..bytes).map(|_| random.u8(..)).collect();
        let values = Weights::from_gguf(format, [1, weights, 1], &block)?.dequantize()?;
        let largest = |run: &[f32]| run.iter().map(|it| it.abs()).max_by(f32::total_cmp);
        if largest(&values).is_some_and(|it| (0.01..1.0).contains(&it)) {
            blocks.push(block);
        }
    }
    Ok(blocks)
}
