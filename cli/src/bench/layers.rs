//! The suite `layers`: the products of real models, which the cost model's fit never sees.

use anygemm::Precision;
use anygemm_conformance::flavour::{Flavour, Scales};

use super::cases::Case;

/// The widths in a model's config.json.
#[derive(Clone, Copy)]
struct Model {
    hidden: usize,
    /// Of all the heads' queries, and of their keys or their values.
    queries: usize,
    keys: usize,
    /// Of the feed-forward layer, and how many matrices lead into it.
    inner: usize,
    gates: usize,
    vocabulary: usize,
}

const fn gated(
    hidden: usize,
    [queries, keys]: [usize; 2],
    inner: usize,
    vocabulary: usize,
) -> Model {
    Model { hidden, queries, keys, inner, gates: 2, vocabulary }
}

const GPT2: Model = Model { gates: 1, ..gated(768, [768, 768], 3072, 50_257) };
const SMOLLM2_135M: Model = gated(576, [576, 192], 1536, 49_152);
const QWEN2_5_500M: Model = gated(896, [896, 128], 4864, 151_936);
const LLAMA3_2_1B: Model = gated(2048, [2048, 512], 8192, 128_256);
const GEMMA2_2B: Model = gated(2304, [2048, 1024], 9216, 256_000);
const PHI3_MINI: Model = gated(3072, [3072, 3072], 8192, 32_064);
const QWEN2_5_7B: Model = gated(3584, [3584, 512], 18_944, 152_064);
const LLAMA3_8B: Model = gated(4096, [4096, 1024], 14_336, 128_256);
const QWEN2_5_14B: Model = gated(5120, [5120, 1024], 13_824, 152_064);
const GEMMA3_27B: Model = gated(5376, [4096, 2048], 21_504, 262_208);
const QWEN3_32B: Model = gated(5120, [8192, 1024], 25_600, 151_936);
const LLAMA3_70B: Model = gated(8192, [8192, 1024], 28_672, 128_256);

/// Tokens in a step, from one user's decoding to a long prompt. Each product takes the next, and
/// their count is odd, so that every kind of layer meets all sizes.
const ROWS: [usize; 13] = [1, 128, 8, 1000, 32, 256, 1, 2048, 64, 300, 16, 4096, 512];

impl Model {
    /// The n and k of the fused QKV, attention's output, and the ways into and out of the feed-forward layer.
    fn layers(self) -> [[usize; 2]; 4] {
        let Self { hidden, queries, keys, inner, gates, .. } = self;
        [[queries + 2 * keys, hidden], [hidden, queries], [gates * inner, hidden], [hidden, inner]]
    }
}

pub fn cases() -> Vec<Case> {
    let plain = [
        GPT2,
        SMOLLM2_135M,
        QWEN2_5_500M,
        LLAMA3_2_1B,
        GEMMA2_2B,
        PHI3_MINI,
        QWEN2_5_7B,
        LLAMA3_8B,
        QWEN2_5_14B,
        GEMMA3_27B,
        QWEN3_32B,
        LLAMA3_70B,
    ];
    let scaled = [
        (LLAMA3_2_1B, Scales::Tensor),
        (LLAMA3_8B, Scales::Line),
        (LLAMA3_70B, Scales::Line),
        (LLAMA3_8B, Scales::Block),
        (QWEN2_5_14B, Scales::Block),
        (QWEN3_32B, Scales::Block),
    ];
    let case = |scales: Option<Scales>, size| {
        let precision = if scales.is_some() { Precision::Fp8 } else { Precision::Bf16 };
        Case {
            flavour: Flavour { scales, ..Flavour::default() },
            ..Case::plain("layers", precision, size)
        }
    };
    let models =
        plain.map(|it| (it, None)).into_iter().chain(scaled.map(|(it, scales)| (it, Some(scales))));
    let layers = models.flat_map(|(model, scales)| model.layers().map(|layer| (layer, scales)));
    let layers =
        layers.zip(ROWS.into_iter().cycle()).map(|(([n, k], scales), m)| case(scales, [m, n, k]));
    // Only the last token of each sequence reaches the head.
    let heads = [(SMOLLM2_135M, 1), (QWEN2_5_500M, 4), (LLAMA3_2_1B, 32), (QWEN2_5_7B, 128)];
    layers.chain(heads.map(|(model, m)| case(None, [m, model.vocabulary, model.hidden]))).collect()
}
