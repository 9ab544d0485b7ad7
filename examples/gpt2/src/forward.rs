//! GPT-2's forward pass. Every product runs on the device, with its bias, activation or residual.
//! Layer norms and the softmax aren't products, and run on the host.

use std::ops::Range;

use anygemm::{Activation, Args, DType, DeviceMatrix, Matrix, MatrixView, Plan, Result};

use crate::model::{Config, Layer, Model, Norm};

/// Each layer's queries, keys and values, side by side, with a row for each token.
pub struct Cache {
    layers: Vec<DeviceMatrix>,
    capacity: usize,
    tokens: usize,
}

impl Cache {
    pub fn new(model: &Model, capacity: usize) -> Result<Self> {
        let layer = |_| model.device.zeros(DType::F32, capacity, 3 * model.config.width);
        Ok(Self {
            layers: model.layers.iter().map(layer).collect::<Result<_>>()?,
            capacity,
            tokens: 0,
        })
    }
}

/// The plans and the memory for a fixed number of tokens at a time. The plans are made for a full
/// cache, and so serve every layer at every position without compiling.
pub struct Forward<'m> {
    model: &'m Model,
    memory: Activations,
    layer_plans: Vec<Plan>,
    head_plan: Plan,
}

impl<'m> Forward<'m> {
    pub fn new(model: &'m Model, cache: &Cache, rows: usize) -> Result<Self> {
        let memory = Activations::new(model, rows, cache.capacity)?;
        let last = cache.capacity - rows..cache.capacity;
        let heads = Heads::new(model.config, &cache.layers[0], &memory, last)?;
        let plan = |(args, activation): (Args<'_>, Option<Activation>)| {
            let problem = args.problem()?;
            model.device.plan(&activation.map_or(Ok(problem), |it| problem.with_activation(it))?)
        };
        let layer_plans = memory.products(&model.layers[0], &heads).map(plan);
        Ok(Self {
            model,
            layer_plans: layer_plans.into_iter().collect::<Result<_>>()?,
            head_plan: plan((Args::new(&memory.normed, &model.head, &memory.logits), None))?,
            memory,
        })
    }

    /// Adds `tokens` to the cache, and gives a row of logits for each.
    pub fn run(&self, cache: &mut Cache, tokens: &[u32]) -> Result<Matrix<f32>> {
        let (model, memory) = (self.model, &self.memory);
        let new = cache.tokens..cache.tokens + tokens.len();
        self.embed(tokens, new.clone())?;
        for (layer, cached) in model.layers.iter().zip(&cache.layers) {
            let heads = Heads::new(model.config, cached, memory, new.clone())?;
            let mut products = self.layer_plans.iter().zip(memory.products(layer, &heads));
            let mut launch = |count: usize| {
                products.by_ref().take(count).try_for_each(|(plan, (args, _))| plan.launch(args))
            };
            self.normalise(&layer.attention_norm)?;
            launch(2)?;
            self.causal_softmax(new.clone())?;
            launch(2)?;
            self.normalise(&layer.mlp_norm)?;
            launch(2)?;
        }
        cache.tokens = new.end;
        self.normalise(&model.last_norm)?;
        self.head_plan.launch(Args::new(&memory.normed, &model.head, &memory.logits))?;
        memory.logits.download()
    }

    fn embed(&self, tokens: &[u32], positions: Range<usize>) -> Result<()> {
        let Model { token_embeddings, position_embeddings, config, .. } = self.model;
        let mut x = Vec::new();
        for (&token, position) in tokens.iter().zip(positions) {
            let of_token = &token_embeddings[token as usize * config.width..][..config.width];
            let of_position = &position_embeddings[position * config.width..];
            x.extend(of_token.iter().zip(of_position).map(|(a, b)| a + b));
        }
        write(&self.memory.residual, &x)
    }

    fn normalise(&self, norm: &Norm) -> Result<()> {
        let Config { width, epsilon, .. } = self.model.config;
        let mut x = self.memory.residual.download::<f32>()?.into_vec();
        for row in x.chunks_mut(width) {
            let mean = row.iter().sum::<f32>() / width as f32;
            let variance = row.iter().map(|it| (it - mean).powi(2)).sum::<f32>() / width as f32;
            let scale = (variance + epsilon).sqrt().recip();
            for ((it, gain), bias) in row.iter_mut().zip(&norm.gain).zip(&norm.bias) {
                *it = (*it - mean) * scale * gain + bias;
            }
        }
        write(&self.memory.normed, &x)
    }

    fn causal_softmax(&self, positions: Range<usize>) -> Result<()> {
        let scores = self.memory.scores.download::<f32>()?;
        let (capacity, mut scores) = (scores.cols(), scores.into_vec());
        for (row, position) in scores.chunks_mut(capacity).zip(positions.cycle()) {
            let (past, future) = row.split_at_mut(position + 1);
            let most = past.iter().copied().fold(f32::MIN, f32::max);
            past.iter_mut().for_each(|it| *it = (*it - most).exp());
            let sum: f32 = past.iter().sum();
            past.iter_mut().for_each(|it| *it /= sum);
            future.fill(0.0);
        }
        write(&self.memory.scores, &scores)
    }
}

/// Each has a row for each new token.
struct Activations {
    residual: DeviceMatrix,
    normed: DeviceMatrix,
    /// A matrix for each head, with a column for each place in the cache.
    scores: DeviceMatrix,
    mixed: DeviceMatrix,
    wide: DeviceMatrix,
    logits: DeviceMatrix,
}

impl Activations {
    fn new(model: &Model, rows: usize, capacity: usize) -> Result<Self> {
        let Config { heads, width, vocabulary, .. } = model.config;
        let zeros = |cols: usize| model.device.zeros(DType::F32, rows, cols);
        Ok(Self {
            residual: zeros(width)?,
            normed: zeros(width)?,
            scores: model.device.zeros_batched(DType::F32, [1, heads], rows, capacity)?,
            mixed: zeros(width)?,
            wide: zeros(4 * width)?,
            logits: zeros(vocabulary)?,
        })
    }

    /// A layer's products, in order. The host has work to do before each pair.
    fn products<'a>(
        &'a self,
        layer: &'a Layer,
        heads: &'a Heads,
    ) -> [(Args<'a>, Option<Activation>); 6] {
        let Self { residual, normed, mixed, wide, .. } = self;
        let scale = (heads.queries.layout().cols() as f64).sqrt().recip();
        [
            (layer.qkv.args(normed, &heads.new_rows), None),
            (Args::new(&heads.queries, &heads.keys, &heads.scores).alpha(scale), None),
            (Args::new(&heads.scores, &heads.values, &heads.mixed), None),
            (layer.project.args(mixed, residual).c(residual), None),
            (layer.widen.args(normed, wide), Some(Activation::GeluTanh)),
            (layer.narrow.args(wide, residual).c(residual), None),
        ]
    }
}

/// Attention's operands, as batches of heads. They are all views: nothing is copied or rearranged.
struct Heads {
    new_rows: DeviceMatrix,
    queries: DeviceMatrix,
    /// Transposed.
    keys: DeviceMatrix,
    values: DeviceMatrix,
    scores: DeviceMatrix,
    mixed: DeviceMatrix,
}

impl Heads {
    fn new(
        config: Config,
        cached: &DeviceMatrix,
        memory: &Activations,
        new: Range<usize>,
    ) -> Result<Self> {
        let (width, depth) = (config.width, config.width / config.heads);
        // A head is a block of columns, and the next head is the next block.
        let by_head = |matrix: &DeviceMatrix, rows: Range<usize>, first: usize| {
            let head = matrix.layout().block(rows, first..first + depth)?;
            DeviceMatrix::new(matrix.buffer(), head.batched(config.heads, depth as i64))
        };
        Ok(Self {
            new_rows: cached.block(new.clone(), 0..3 * width)?,
            queries: by_head(cached, new.clone(), 0)?,
            keys: by_head(cached, 0..new.end, width)?.transposed(),
            values: by_head(cached, 0..new.end, 2 * width)?,
            scores: memory.scores.block(0..new.len(), 0..new.end)?,
            mixed: by_head(&memory.mixed, 0..new.len(), 0)?,
        })
    }
}

fn write(matrix: &DeviceMatrix, values: &[f32]) -> Result<()> {
    matrix.write(MatrixView::new(values, matrix.layout())?)
}
