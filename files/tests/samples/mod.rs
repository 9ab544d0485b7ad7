//! A layer of each method, with random codes, and the weights that it stands for.
//!
//! `tests/against_quantisers.py` checks the same layouts against the packages that write them.

#![allow(dead_code)]

use std::path::Path;

use anygemm_core::DType;
use anygemm_core::internal::table::Table;
use serde_json::{Value, json};

#[derive(Clone)]
pub struct Part {
    pub name: String,
    pub dtype: &'static str,
    pub shape: Vec<usize>,
    pub bytes: Vec<u8>,
}

/// A model of one layer.
pub struct Sample {
    pub label: String,
    pub name: &'static str,
    pub parts: Vec<Part>,
    pub config: Value,
    /// The weight of a column and a k.
    pub weight: Box<dyn Fn(usize, usize) -> f32>,
}

/// Any bytes.
pub fn random(name: &str, dtype: &'static str, shape: &[usize]) -> Part {
    let size =
        dtype.trim_start_matches(char::is_alphabetic).parse().map_or(1, |bits: usize| bits / 8);
    let mut bytes = vec![0; shape.iter().product::<usize>() * size];
    fastrand::Rng::with_seed((bytes.len() + name.len()) as u64).fill(&mut bytes);
    if dtype == "F8_E4M3" {
        bytes.iter_mut().filter(|it| **it & 0x7f == 0x7f).for_each(|nan| *nan = 0);
    }
    Part { name: name.into(), dtype, shape: shape.into(), bytes }
}

pub fn filled(
    name: &str,
    dtype: &'static str,
    shape: &[usize],
    value: impl Fn(usize) -> f64,
) -> Part {
    let (mut part, element) = (random(name, dtype, shape), element(dtype));
    (0..shape.iter().product()).for_each(|at| element.store(&mut part.bytes, at as u64, value(at)));
    part
}

/// Their products with codes are exact.
fn scales(name: &str, dtype: &'static str, shape: &[usize]) -> Part {
    filled(name, dtype, shape, |at| (1 + at % 13) as f64 / 256.0)
}

fn element(dtype: &str) -> DType {
    if dtype == "F8_E4M3" { DType::Fp8 } else { dtype.to_lowercase().parse().unwrap() }
}

impl Part {
    fn value(&self, index: usize) -> f32 {
        element(self.dtype).load(&self.bytes, index as u64) as f32
    }

    /// Counting fields of `bits` from the lowest of the first byte.
    fn field(&self, bits: usize, index: usize) -> usize {
        usize::from(self.bytes[index * bits / 8]) >> (index * bits % 8) & ((1 << bits) - 1)
    }
}

/// `weight` is given the parts, a column and a k.
fn sample<const N: usize>(
    label: &str,
    config: Value,
    parts: [Part; N],
    weight: impl Fn(&[Part; N], usize, usize) -> f32 + 'static,
) -> Sample {
    let (label, all) = (label.into(), parts.to_vec());
    Sample {
        label,
        name: "up.weight",
        parts: all,
        config,
        weight: Box::new(move |col, k| weight(&parts, col, k)),
    }
}

/// The group of each k. The factor is prime to any k here.
fn groups(name: &str, k: usize, group: usize, is_shuffled: bool) -> Part {
    filled(name, "I32", &[k], |at| ((if is_shuffled { at * 37 % k } else { at }) / group) as f64)
}

pub fn gptq([n, k]: [usize; 2], bits: usize, group: usize, format: &str, desc_act: bool) -> Sample {
    let (each, count, offset) = (32 / bits, k.div_ceil(group), usize::from(format == "gptq"));
    let stated = if group == k { -1 } else { group as i64 };
    let config = json!({"quant_method": "gptq", "bits": bits, "group_size": stated, "checkpoint_format": format, "desc_act": desc_act});
    let parts = [
        random("up.qweight", "I32", &[k.div_ceil(each), n]),
        random("up.qzeros", "I32", &[count, n.div_ceil(each)]),
        scales("up.scales", "F16", &[count, n]),
        groups("up.g_idx", k, group, desc_act),
    ];
    let label =
        format!("{format} {bits} bits g{stated}{}", if desc_act { " act-order" } else { "" });
    sample(&label, config, parts, move |[codes, zeros, scales, groups], col, k| {
        let group = groups.value(k) as usize;
        let zero =
            (zeros.field(bits, group * n.next_multiple_of(each) + col) + offset) % (1 << bits);
        let code = codes.field(bits, (k / each * n + col) * each + k % each);
        (code as f32 - zero as f32) * scales.value(group * n + col)
    })
}

pub fn awq([n, k]: [usize; 2]) -> Sample {
    let config = json!({"quant_method": "awq", "bits": 4, "group_size": 128, "version": "GEMM"});
    let parts = [
        random("up.qweight", "I32", &[k, n / 8]),
        random("up.qzeros", "I32", &[k.div_ceil(128), n / 8]),
        scales("up.scales", "F16", &[k.div_ceil(128), n]),
    ];
    sample("awq", config, parts, move |[codes, zeros, scales], col, k| {
        let at =
            col / 8 * 8 + [0, 2, 4, 6, 1, 3, 5, 7].iter().position(|&it| it == col % 8).unwrap();
        (codes.field(4, k * n + at) as f32 - zeros.field(4, k / 128 * n + at) as f32)
            * scales.value(k / 128 * n + col)
    })
}

fn compressed([n, k]: [usize; 2], is_shuffled: bool) -> Sample {
    let weights = json!({"num_bits": 4, "group_size": 128, "symmetric": false});
    let config = json!({"quant_method": "compressed-tensors", "format": "pack-quantized", "config_groups": {"g": {"weights": weights}}});
    let (depth, count) = (k, k / 128);
    let parts = [
        random("up.weight_packed", "I32", &[n, k / 8]),
        random("up.weight_zero_point", "I32", &[n / 8, count]),
        scales("up.weight_scale", "BF16", &[n, count]),
        groups("up.weight_g_idx", k, 128, is_shuffled),
        filled("up.weight_shape", "I32", &[2], |at| [n, k][at] as f64),
    ];
    let label = if is_shuffled { "pack-quantized act-order" } else { "pack-quantized" };
    sample(label, config, parts, move |[codes, zeros, scales, groups, _], col, k| {
        let group = groups.value(k) as usize;
        let zero = zeros.field(4, (col / 8 * count + group) * 8 + col % 8);
        (codes.field(4, col * depth + k) as f32 - zero as f32) * scales.value(col * count + group)
    })
}

pub fn eight_bit([n, k]: [usize; 2], dtype: &'static str, name: &str, block: [usize; 2]) -> Sample {
    let (shape, depth) = ([n.div_ceil(block[0]), k.div_ceil(block[1])], k);
    let parts = [random("up.weight", dtype, &[n, k]), scales(name, "F32", &shape)];
    let config = json!({"quant_method": if dtype == "I8" { "compressed-tensors" } else { "fp8" }, "weight_block_size": [128, 128]});
    sample(&format!("{dtype} {block:?}"), config, parts, move |[codes, scales], col, k| {
        codes.value(col * depth + k) * scales.value(col / block[0] * shape[1] + k / block[1])
    })
}

fn e2m1(code: usize) -> f32 {
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code % 8] * [1.0, -1.0][code / 8]
}

fn nvfp4([n, depth]: [usize; 2], names: [&str; 2], method: &str, outer: f32) -> Sample {
    let parts = [
        random(names[0], "U8", &[n, depth / 2]),
        filled("up.weight_scale", "F8_E4M3", &[n, depth / 16], |at| (at % 449) as f64),
        filled(names[1], "F32", &[], |_| 4.0),
    ];
    sample(
        &format!("nvfp4 of {method}"),
        json!({"quant_method": method}),
        parts,
        move |[codes, scales, _], col, k| {
            e2m1(codes.field(4, col * depth + k)) * scales.value((col * depth + k) / 16) * outer
        },
    )
}

/// Two experts, which share the columns.
fn mxfp4([n, depth]: [usize; 2]) -> Sample {
    let mut scales = random("experts.up_scales", "U8", &[2, n / 2, depth / 32]);
    scales.bytes.iter_mut().for_each(|it| *it = 118 + *it % 8);
    let parts = [random("experts.up_blocks", "U8", &[2, n / 2, depth / 32, 16]), scales];
    let sample =
        sample("mxfp4", json!({"quant_method": "mxfp4"}), parts, move |[codes, scales], col, k| {
            let at = col * depth + k;
            e2m1(codes.field(4, at)) * 2_f32.powi(i32::from(scales.bytes[at / 32]) - 127)
        });
    Sample { name: "experts.up", ..sample }
}

fn nf4([n, depth]: [usize; 2], block: usize) -> Sample {
    let state = json!({"quant_type": "nf4", "blocksize": block, "shape": [n, depth], "nested_blocksize": 256, "nested_offset": 0.25, "nested_dtype": "float32"});
    let (state, blocks) = (state.to_string().into_bytes(), (n * depth).div_ceil(block));
    let parts = [
        random("up.weight", "U8", &[n * depth / 2, 1]),
        random("up.weight.absmax", "U8", &[blocks]),
        scales("up.weight.nested_absmax", "F32", &[blocks.div_ceil(256)]),
        filled("up.weight.nested_quant_map", "F32", &[256], |at| at as f64 / 128.0 - 1.0),
        filled("up.weight.quant_map", "F32", &[16], |at| Table::Nf4.values()[at].into()),
        Part {
            bytes: state.clone(),
            ..random("up.weight.quant_state.bitsandbytes__nf4", "U8", &[state.len()])
        },
    ];
    sample(
        &format!("nf4 {block}"),
        json!({"quant_method": "bitsandbytes"}),
        parts,
        move |[codes, inner, outer, map, table, _], col, k| {
            let at = col * depth + k;
            let scale =
                map.value(inner.field(8, at / block)) * outer.value(at / block / 256) + 0.25;
            table.value(codes.field(4, at ^ 1)) * scale
        },
    )
}

/// n is a multiple of 8, and k of 128.
pub fn all(size @ [n, k]: [usize; 2]) -> impl Iterator<Item = Sample> {
    let makers: [Box<dyn Fn() -> Sample>; 18] = [
        Box::new(move || gptq(size, 4, 128, "gptq", false)),
        Box::new(move || gptq(size, 4, 128, "gptq", true)),
        Box::new(move || gptq(size, 4, 32, "gptq_v2", true)),
        Box::new(move || gptq(size, 8, 512, "gptq", true)),
        Box::new(move || gptq(size, 4, k, "gptq_v2", false)),
        Box::new(move || gptq(size, 2, 64, "gptq", false)),
        Box::new(move || awq(size)),
        Box::new(move || compressed(size, false)),
        Box::new(move || compressed(size, true)),
        Box::new(move || eight_bit(size, "I8", "up.weight_scale", [1, k])),
        Box::new(move || eight_bit(size, "F8_E4M3", "up.weight_scale", [n, k])),
        Box::new(move || eight_bit(size, "F8_E4M3", "up.scale_weight", [1, k])),
        Box::new(move || eight_bit(size, "F8_E4M3", "up.weight_scale_inv", [128, 128])),
        Box::new(move || nvfp4(size, ["up.weight", "up.weight_scale_2"], "modelopt", 4.0)),
        Box::new(move || {
            nvfp4(size, ["up.weight_packed", "up.weight_global_scale"], "compressed-tensors", 0.25)
        }),
        Box::new(move || mxfp4(size)),
        Box::new(move || nf4(size, 64)),
        Box::new(move || nf4(size, 512)),
    ];
    makers.into_iter().map(|make| make())
}

pub fn header(parts: &[Part]) -> Vec<u8> {
    let mut end = 0;
    let entry = |part: &Part| {
        end += part.bytes.len();
        (
            part.name.clone(),
            json!({"dtype": part.dtype, "shape": part.shape, "data_offsets": [end - part.bytes.len(), end]}),
        )
    };
    Value::Object(parts.iter().map(entry).collect()).to_string().into()
}

pub fn safetensors(parts: &[Part]) -> Vec<u8> {
    let header = header(parts);
    let start = [&(header.len() as u64).to_le_bytes()[..], &header].concat();
    parts.iter().fold(start, |mut file, part| {
        file.extend(&part.bytes);
        file
    })
}

impl Sample {
    /// With a null config, it has no config.json.
    pub fn write(&self, folder: &Path) {
        std::fs::write(folder.join("model.safetensors"), safetensors(&self.parts)).unwrap();
        if !self.config.is_null() {
            std::fs::write(
                folder.join("config.json"),
                json!({"quantization_config": self.config}).to_string(),
            )
            .unwrap();
        }
    }
}
