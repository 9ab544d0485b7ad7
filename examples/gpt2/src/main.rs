//! Continues a text with distilgpt2, or another GPT-2, on whichever device anygemm finds.
//!
//! ```sh
//! hf download distilbert/distilgpt2 config.json model.safetensors --local-dir distilgpt2
//! cargo run --release -p anygemm-gpt2 -- distilgpt2 "The capital of France is"
//! ```

mod forward;
mod model;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anygemm::{Device, WeightFormat};
use anyhow::{Context, Result, ensure};
use clap::Parser;
use safetensors::Dtype;
use safetensors::tensor::TensorView;

use crate::forward::{Cache, Forward};
use crate::model::Model;

/// Continues a text with GPT-2, always taking the likeliest token. ANYGEMM_BACKEND names a backend.
#[derive(Parser)]
struct Options {
    /// The folder that has config.json and model.safetensors
    model: PathBuf,
    /// The text to continue
    prompt: String,
    /// How many tokens to add
    #[arg(long, default_value_t = 20)]
    tokens: u16,
    /// Quantise the weights to 8 bits
    #[arg(long)]
    int8: bool,
    /// Save the tokens that the model read, and its logits after each, as safetensors
    #[arg(long, value_name = "FILE")]
    logits: Option<PathBuf>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let (device, tokenizer) = (Device::auto()?, tiktoken_rs::r50k_base()?);
    let format = options.int8.then(|| WeightFormat::grouped(8, 32)).transpose()?;
    let model = Model::load(&options.model, &device, format)?;
    let (positions, vocabulary) = (model.config.positions, model.config.vocabulary);

    let mut tokens = tokenizer.encode_ordinary(&options.prompt);
    let total = tokens.len() + usize::from(options.tokens);
    ensure!(!tokens.is_empty(), "the prompt is empty");
    ensure!(total <= positions, "that makes {total} tokens, and the model takes {positions}");
    ensure!(tokens.iter().all(|&it| (it as usize) < vocabulary), "the vocabulary isn't GPT-2's");

    // A prompt and a single token are best served by different kernels.
    let mut cache = Cache::new(&model, total)?;
    let (whole, single) =
        (Forward::new(&model, &cache, tokens.len())?, Forward::new(&model, &cache, 1)?);
    let mut logits = whole.run(&mut cache, &tokens)?.into_vec();
    let start = Instant::now();
    while tokens.len() < total {
        let next = likeliest(&logits[logits.len() - vocabulary..]);
        tokens.push(next);
        logits.extend(single.run(&mut cache, &[next])?.into_vec());
    }
    eprintln!("{} tokens in {:.2?} on {device}", options.tokens, start.elapsed());
    println!("{}", String::from_utf8_lossy(&tokenizer.decode_bytes(&tokens)?));
    options.logits.map_or(Ok(()), |path| save(&path, &tokens, &logits))
}

fn likeliest(logits: &[f32]) -> u32 {
    logits.iter().zip(0..).max_by(|x, y| x.0.total_cmp(y.0)).map_or(0, |(_, token)| token)
}

fn save(path: &Path, tokens: &[u32], logits: &[f32]) -> Result<()> {
    let shape = vec![tokens.len(), logits.len() / tokens.len()];
    let tensors = [
        ("tokens", TensorView::new(Dtype::U32, vec![tokens.len()], bytemuck::cast_slice(tokens))?),
        ("logits", TensorView::new(Dtype::F32, shape, bytemuck::cast_slice(logits))?),
    ];
    safetensors::serialize_to_file(tensors, None, path)
        .with_context(|| format!("can't write {}", path.display()))
}
