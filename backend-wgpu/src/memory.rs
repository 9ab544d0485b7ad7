//! Buffers, and moving bytes to, from and between them.

use anygemm_core::internal::runner::Runs;
use anygemm_core::{Error, Result};
use wgpu::BufferUsages;

use super::errors::lost;
use super::patch::Patches;
use super::runner::Wgpu;
use super::wgpu;

/// The most that one staging buffer holds. Larger transfers go part by part.
const STAGING_BYTES: usize = 64 << 20;
/// Copies and bindings take whole words.
pub(super) const WORD: u64 = wgpu::COPY_BUFFER_ALIGNMENT;

/// A shared handle to a storage buffer.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Buffer(wgpu::Buffer);

impl Buffer {
    /// The caller's buffer. It needs the `STORAGE` usage, and a size that is a multiple of 4.
    pub fn from_raw(raw: wgpu::Buffer) -> Result<Self> {
        if !raw.usage().contains(BufferUsages::STORAGE) {
            return Err(Error::InvalidArgument("a matrix's buffer needs the STORAGE usage".into()));
        }
        if !raw.size().is_multiple_of(WORD) {
            return Err(Error::InvalidArgument(format!(
                "a buffer of {} bytes can't be bound: its size must be a multiple of {WORD}",
                raw.size()
            )));
        }
        Ok(Self(raw))
    }

    /// wgpu's own handle.
    pub fn raw(&self) -> &wgpu::Buffer {
        &self.0
    }

    /// The size.
    pub fn bytes(&self) -> u64 {
        self.0.size()
    }

    fn check(&self, offset: u64, bytes: u64) -> Result<()> {
        if offset.checked_add(bytes).is_none_or(|end| end > self.bytes()) {
            return Err(Error::OutOfBounds(format!(
                "{bytes} bytes from byte {offset} aren't inside a buffer of {} bytes",
                self.bytes()
            )));
        }
        Ok(())
    }
}

pub(super) fn create(device: &wgpu::Device, size: u64, usage: BufferUsages) -> wgpu::Buffer {
    let label = Some("anygemm");
    device.create_buffer(&wgpu::BufferDescriptor { label, size, usage, mapped_at_creation: false })
}

pub(super) fn storage(device: &wgpu::Device, size: u64) -> Buffer {
    let usage = BufferUsages::STORAGE | BufferUsages::COPY_SRC | BufferUsages::COPY_DST;
    Buffer(create(device, size, usage))
}

pub(super) fn allocate(gpu: &Wgpu, bytes: u64) -> Result<Buffer> {
    let most = gpu.device().limits().max_buffer_size;
    let Some(size) = bytes.max(1).checked_next_multiple_of(16).filter(|&size| size <= most) else {
        return Err(Error::OutOfMemory(format!(
            "a buffer of {bytes} bytes was asked for, and this device's largest has {most}"
        )));
    };
    let buffer = gpu.catch(|| storage(gpu.device(), size))?;
    gpu.shared.late.wrote(buffer.raw(), []);
    Ok(buffer)
}

/// Fills a last word that `data` ends in with zeros, which needs no kernel.
pub(super) fn write(gpu: &Wgpu, buffer: &Buffer, offset: u64, data: &[u8]) -> Result<()> {
    buffer.check(offset, data.len() as u64)?;
    let (words, rest) = data.split_at(data.len() - data.len() % WORD as usize);
    let mut last = rest.to_vec();
    last.resize(rest.len().next_multiple_of(WORD as usize), 0);
    write_runs(
        gpu,
        buffer,
        &mut [(offset, words), (offset + words.len() as u64, &last)].into_iter(),
    )
}

pub(super) fn write_runs(gpu: &Wgpu, buffer: &Buffer, runs: Runs<'_, '_>) -> Result<()> {
    let (mut staged, mut patches) = (0, Patches::default());
    for (offset, data) in runs {
        buffer.check(offset, data.len() as u64)?;
        let (head, rest) = data.split_at(data.len().min((offset.wrapping_neg() % WORD) as usize));
        let (words, tail) = rest.split_at(rest.len() - rest.len() % WORD as usize);
        let start = offset + head.len() as u64;
        for (at, part) in (start..).step_by(STAGING_BYTES).zip(words.chunks(STAGING_BYTES)) {
            if staged >= STAGING_BYTES {
                // wgpu frees staging memory only once it has been copied.
                gpu.catch(|| gpu.queue().submit([]))?;
                gpu.wait()?;
                staged = 0;
            }
            staged += part.len();
            gpu.catch(|| gpu.queue().write_buffer(&buffer.0, at, part))?;
        }
        patches.add(offset, head);
        patches.add(start + words.len() as u64, tail);
        if patches.is_full() {
            std::mem::take(&mut patches).apply(gpu, buffer)?;
            gpu.wait()?;
        }
    }
    patches.apply(gpu, buffer)?;
    gpu.catch(|| gpu.queue().submit([])).map(drop)
}

pub(super) async fn read(gpu: &Wgpu, buffer: &Buffer, offset: u64, data: &mut [u8]) -> Result<()> {
    buffer.check(offset, data.len() as u64)?;
    let skipped = offset % WORD;
    let in_words = |bytes: usize| (skipped + bytes as u64).next_multiple_of(WORD);
    let (size, usage) =
        (in_words(data.len().min(STAGING_BYTES)), BufferUsages::MAP_READ | BufferUsages::COPY_DST);
    let staging = gpu.catch(|| create(gpu.device(), size, usage))?;
    for (index, part) in data.chunks_mut(STAGING_BYTES).enumerate() {
        let (start, bytes) =
            (offset - skipped + (index * STAGING_BYTES) as u64, in_words(part.len()));
        let (sender, mapped) = futures_channel::oneshot::channel();
        gpu.encode_and_submit(|encoder| {
            encoder.copy_buffer_to_buffer(&buffer.0, start, &staging, 0, bytes);
        })?;
        // The receiver is gone only if this future was dropped.
        let done = move |result| drop(sender.send(result));
        // On a lost device, wgpu 30 makes the staging buffer invalid and says nothing until here.
        gpu.catch(|| staging.map_async(wgpu::MapMode::Read, ..bytes, done)).map_err(lost)?;
        gpu.wait()?;
        gpu.shared.late.wrote(&staging, [buffer.raw()]);
        gpu.shared.late.settle(|it| [&staging, buffer.raw()].contains(&it)).await?;
        mapped.await.map_err(lost)?.map_err(lost)?;
        let view = staging.get_mapped_range(..bytes).map_err(lost)?;
        part.copy_from_slice(&view[skipped as usize..][..part.len()]);
        drop(view);
        gpu.writing(&staging, [], || gpu.catch(|| staging.unmap()))?;
    }
    Ok(())
}

pub(super) fn copy(gpu: &Wgpu, from: (&Buffer, u64), to: (&Buffer, u64), bytes: u64) -> Result<()> {
    from.0.check(from.1, bytes)?;
    to.0.check(to.1, bytes)?;
    if from.0 == to.0 {
        // WebGPU copies only between two buffers.
        let between = allocate(gpu, bytes)?;
        copy(gpu, from, (&between, 0), bytes)?;
        return copy(gpu, (&between, 0), to, bytes);
    }
    gpu.encode_and_submit(|encoder| {
        encoder.copy_buffer_to_buffer(from.0.raw(), from.1, to.0.raw(), to.1, bytes);
    })
}
