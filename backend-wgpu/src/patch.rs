//! Writes parts of 32-bit words. WebGPU's queue writes only whole ones, so a small kernel merges these in.

use std::collections::BTreeMap;
use std::sync::Mutex;

use anygemm_core::Result;

use super::bind::entry;
use super::errors::lock;
use super::memory::{Buffer, WORD, allocate, write};
use super::runner::Wgpu;
use super::wgpu;

const THREADS: usize = 64;
/// The words that are gathered before they are written. One dispatch has threads for all.
const MOST_WORDS: usize = 1 << 20;
/// The words of one binding: 16 MiB, which any device can bind.
const WINDOW: u64 = 1 << 22;

/// Each patch has a word of its own, so no two threads write the same.
fn source() -> String {
    format!(
        "struct Patch {{ word: u32, mask: u32, bits: u32 }}
@group(0) @binding(0) var<storage> patches: array<Patch>;
@group(0) @binding(1) var<storage, read_write> words: array<u32>;

@compute @workgroup_size({THREADS})
fn main(@builtin(global_invocation_id) thread: vec3u) {{
    if thread.x < arrayLength(&patches) {{
        let own = patches[thread.x];
        words[own.word] = (words[own.word] & ~own.mask) | own.bits;
    }}
}}"
    )
}

/// The kernel, once a write has needed it. Making it doesn't wait, so a page's writes needn't either.
#[derive(Default)]
pub(super) struct Patcher(Mutex<Option<wgpu::ComputePipeline>>);

impl Patcher {
    fn pipeline(&self, gpu: &Wgpu) -> Result<wgpu::ComputePipeline> {
        let (mut kept, label) = (lock(&self.0), Some("anygemm"));
        let compile = || {
            let source = wgpu::ShaderSource::Wgsl(source().into());
            let module =
                gpu.device().create_shader_module(wgpu::ShaderModuleDescriptor { label, source });
            gpu.device().create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label,
                layout: None,
                module: &module,
                entry_point: None,
                compilation_options: Default::default(),
                cache: None,
            })
        };
        let pipeline = kept.take().map_or_else(|| gpu.catch(compile), Ok)?;
        Ok(kept.insert(pipeline).clone())
    }
}

/// For each word of a buffer that is to change: the mask of the bits that do, and their values.
#[derive(Default)]
pub(super) struct Patches(BTreeMap<u64, [u32; 2]>);

impl Patches {
    pub fn add(&mut self, offset: u64, bytes: &[u8]) {
        for (at, &byte) in (offset..).zip(bytes) {
            let ([mask, bits], shift) = (self.0.entry(at / WORD).or_default(), at % WORD * 8);
            *mask |= 0xff << shift;
            *bits |= u32::from(byte) << shift;
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.len() >= MOST_WORDS
    }

    /// Submits them.
    pub fn apply(self, gpu: &Wgpu, buffer: &Buffer) -> Result<()> {
        let all: Vec<_> = self.0.into_iter().collect();
        for patches in all.chunk_by(|x, y| x.0 / WINDOW == y.0 / WINDOW) {
            let within =
                |&(word, [mask, bits]): &(u64, [u32; 2])| [(word % WINDOW) as u32, mask, bits];
            let records: Vec<_> = patches.iter().map(within).collect();
            let bytes = size_of_val(&records[..]) as u64;
            let (list, pipeline) = (allocate(gpu, bytes)?, gpu.shared.patcher.pipeline(gpu)?);
            write(gpu, &list, 0, bytemuck::cast_slice(&records))?;
            let last = patches[patches.len() - 1].0;
            let window = (last - last % WINDOW) * WORD..(last + 1) * WORD;
            gpu.encode_and_submit(|encoder| {
                let group = gpu.device().create_bind_group(&wgpu::BindGroupDescriptor {
                    label: Some("anygemm"),
                    layout: &pipeline.get_bind_group_layout(0),
                    entries: &[entry(0, list.raw(), &(0..bytes)), entry(1, buffer.raw(), &window)],
                });
                let mut pass = encoder.begin_compute_pass(&Default::default());
                pass.set_pipeline(&pipeline);
                pass.set_bind_group(0, &group, &[]);
                pass.dispatch_workgroups(records.len().div_ceil(THREADS) as u32, 1, 1);
            })?;
            gpu.shared.late.wrote(buffer.raw(), [list.raw()]);
        }
        Ok(())
    }
}
