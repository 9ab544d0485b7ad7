//! GPT-2's weights, from a folder as `transformers` saves it to a device.

use std::fs;
use std::path::Path;

use anygemm::{Args, DType, Device, DeviceMatrix, Layout, WeightFormat, Weights};
use anyhow::{Context, Result, ensure};
use safetensors::{Dtype, SafeTensors};

/// The part of config.json that shapes the model.
#[derive(Clone, Copy, serde::Deserialize)]
pub struct Config {
    #[serde(rename = "n_layer")]
    pub layers: usize,
    #[serde(rename = "n_head")]
    pub heads: usize,
    #[serde(rename = "n_embd")]
    pub width: usize,
    #[serde(rename = "n_positions")]
    pub positions: usize,
    #[serde(rename = "vocab_size")]
    pub vocabulary: usize,
    #[serde(rename = "layer_norm_epsilon")]
    pub epsilon: f32,
    #[serde(rename = "activation_function")]
    _activation: Activation,
}

/// The only one that the forward pass has.
#[derive(Clone, Copy, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Activation {
    GeluNew,
}

pub struct Model {
    pub device: Device,
    pub config: Config,
    pub token_embeddings: Vec<f32>,
    pub position_embeddings: Vec<f32>,
    pub layers: Vec<Layer>,
    pub last_norm: Norm,
    /// The token embeddings again, as the weights that give logits.
    pub head: DeviceMatrix,
}

pub struct Layer {
    pub attention_norm: Norm,
    pub qkv: Linear,
    pub project: Linear,
    pub mlp_norm: Norm,
    pub widen: Linear,
    pub narrow: Linear,
}

pub struct Norm {
    pub gain: Vec<f32>,
    pub bias: Vec<f32>,
}

pub struct Linear {
    weights: DeviceMatrix,
    bias: DeviceMatrix,
}

impl Linear {
    /// `y = x·weights + bias`.
    pub fn args<'a>(&'a self, x: &'a DeviceMatrix, y: &'a DeviceMatrix) -> Args<'a> {
        Args::new(x, &self.weights, y).bias(&self.bias)
    }
}

impl Model {
    /// With a `format`, the weights of every product are quantised to it.
    pub fn load(folder: &Path, device: &Device, format: Option<WeightFormat>) -> Result<Self> {
        let read = |name: &str| {
            let path = folder.join(name);
            fs::read(&path).with_context(|| format!("can't read {}", path.display()))
        };
        let config: Config =
            serde_json::from_slice(&read("config.json")?).context("config.json isn't GPT-2's")?;
        let Config { heads, width, positions, vocabulary, .. } = config;
        let is_sound = config.layers > 0 && width > 0 && width.is_multiple_of(heads);
        ensure!(is_sound, "config.json needs a layer, and heads that share n_embd evenly");

        let bytes = read("model.safetensors")?;
        let tensors = SafeTensors::deserialize(&bytes).context("model.safetensors is damaged")?;
        let file = Checkpoint { tensors, device, format, width };
        let embeddings = file.tensor("wte.weight", &[vocabulary, width])?;
        Ok(Self {
            device: device.clone(),
            config,
            token_embeddings: floats(embeddings),
            position_embeddings: floats(file.tensor("wpe.weight", &[positions, width])?),
            layers: (0..config.layers).map(|index| file.layer(index)).collect::<Result<_>>()?,
            last_norm: file.norm("ln_f")?,
            head: file.weights(embeddings, Layout::col_major(DType::F32, width, vocabulary))?,
        })
    }
}

struct Checkpoint<'a> {
    tensors: SafeTensors<'a>,
    device: &'a Device,
    format: Option<WeightFormat>,
    width: usize,
}

impl<'a> Checkpoint<'a> {
    fn layer(&self, index: usize) -> Result<Layer> {
        let (name, width) = (|part: &str| format!("h.{index}.{part}"), self.width);
        Ok(Layer {
            attention_norm: self.norm(&name("ln_1"))?,
            qkv: self.linear(&name("attn.c_attn"), width, 3 * width)?,
            project: self.linear(&name("attn.c_proj"), width, width)?,
            mlp_norm: self.norm(&name("ln_2"))?,
            widen: self.linear(&name("mlp.c_fc"), width, 4 * width)?,
            narrow: self.linear(&name("mlp.c_proj"), 4 * width, width)?,
        })
    }

    fn norm(&self, name: &str) -> Result<Norm> {
        let vector = |part: &str| self.tensor(&format!("{name}.{part}"), &[self.width]).map(floats);
        Ok(Norm { gain: vector("weight")?, bias: vector("bias")? })
    }

    /// GPT-2 stores its weights [k, n], unlike most models.
    fn linear(&self, name: &str, k: usize, n: usize) -> Result<Linear> {
        let weights = self.tensor(&format!("{name}.weight"), &[k, n])?;
        let bias = self.tensor(&format!("{name}.bias"), &[n])?;
        Ok(Linear {
            weights: self.weights(weights, Layout::row_major(DType::F32, k, n))?,
            bias: self.device.upload_bytes(bias, Layout::row_major(DType::F32, 1, n))?,
        })
    }

    fn weights(&self, bytes: &[u8], layout: Layout) -> anygemm::Result<DeviceMatrix> {
        match self.format {
            Some(format) => self.device.upload_weights(&Weights::quantize(format, bytes, layout)?),
            None => self.device.upload_bytes(bytes, layout),
        }
    }

    /// Names have a prefix if the model was saved with its head.
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<&'a [u8]> {
        let tensor = self.tensors.tensor(&format!("transformer.{name}"));
        let tensor = tensor.or_else(|_| self.tensors.tensor(name))?;
        let (dtype, found) = (tensor.dtype(), tensor.shape());
        ensure!(
            (dtype, found) == (Dtype::F32, shape),
            "{name} is {dtype} {found:?}, not F32 {shape:?}"
        );
        Ok(tensor.data())
    }
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytemuck::pod_collect_to_vec(bytes)
}
