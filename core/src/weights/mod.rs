//! Quantised and sparse weights on the host: made, imported and read back.

mod codebook;
mod column;
mod factor;
mod gguf;
mod import;
mod pack;
mod parts;
mod quantize;
mod sparse;
mod strip;
mod unpack;
mod vectors;

pub use self::codebook::Codebook;
use self::column::Column;
pub use self::gguf::{GGUF, Gguf};
pub use self::import::Import;
pub use self::strip::ReadAhead;
pub use self::unpack::dequantize_block;
use crate::internal::packing::Packing;
use crate::{DType, Error, Layout, Result, WeightFormat};

/// Quantised or 2:4 sparse weights of k×n, or a batch of them, in the packed form that every backend
/// reads.
///
/// They can be the B of a product. The packed form may change between releases, so it isn't a
/// storage format: keep what they were made from.
#[derive(Clone, PartialEq, Eq)]
pub struct Weights {
    bytes: Vec<u8>,
    layout: Layout,
}

impl Weights {
    /// Rounds a k×n matrix, or a batch, to the nearest values of `format`. Each group gets the
    /// finest step that clips none of its values, so no weight moves by more than half a step.
    ///
    /// `values` holds little-endian elements in this `layout`. They must be finite. Of the formats that
    /// have constants, only `Q4_0`, `Q5_0`, `Q8_0`, `Q4_K` and `Q6_K` can be made this way.
    pub fn quantize(format: WeightFormat, values: &[u8], layout: Layout) -> Result<Self> {
        check_dense(format)?;
        if !quantize::can_make(format) {
            let message = format!("{format} weights are imported: anygemm can't quantise to them");
            return Err(Error::InvalidArgument(message));
        }
        Self::pack_matrices(format, values, layout, |matrix, _, first, columns| {
            let depth = columns[0].codes.len();
            let mut panel = zeroed(depth as u64 * columns.len() as u64)?;
            let block = matrix.block(0..matrix.rows(), first..first + columns.len())?;
            quantize::gather(values, block, &mut panel, depth);
            (first..).zip(panel.chunks(depth)).zip(columns).try_for_each(|((col, values), to)| {
                quantize::column(values, to).map_err(|why| {
                    Error::InvalidArgument(format!("column {col} can't be quantised: {why}"))
                })
            })
        })
    }

    /// Takes a k×n matrix of f16, bf16 or i8, or a batch, that is 2:4 sparse already: of each four
    /// values down a column, at most two aren't zero. The error names the first four that have more.
    ///
    /// `values` holds little-endian elements in this `layout`.
    pub fn compress(values: &[u8], layout: Layout) -> Result<Self> {
        Self::sparse(values, layout, false)
    }

    /// Makes any such matrix 2:4 sparse, and [compresses](Self::compress) it. Of each four values
    /// down a column it keeps the two of the largest magnitude, and of equal ones the earlier.
    pub fn prune(values: &[u8], layout: Layout) -> Result<Self> {
        Self::sparse(values, layout, true)
    }

    fn sparse(values: &[u8], layout: Layout, prune: bool) -> Result<Self> {
        let format = WeightFormat::sparse(layout.dtype())?;
        Self::pack_matrices(format, values, layout, |matrix, place, first, columns| {
            (first..).zip(columns).try_for_each(|(col, to)| {
                sparse::column(values, &matrix, col, prune, to).map_err(|rows| {
                    let batched = layout.batches() != [1, 1];
                    let which =
                        if batched { format!(" of matrix {place:?}") } else { String::new() };
                    Error::InvalidArgument(format!(
                        "the weights aren't 2:4 sparse: rows {rows:?} of column {col}{which} have \
                         more than two values that aren't zero"
                    ))
                })
            })
        })
    }

    /// Packs [`Import::codes`]: weights that are quantised already, as `scale · (code − zero)`.
    pub fn from_codes(
        format: WeightFormat,
        shape: [usize; 3],
        codes: &[u8],
        scales: &[f32],
        zeros: &[u8],
    ) -> Result<Self> {
        Import::codes(format, shape, codes, scales, zeros)?.pack()
    }

    /// Packs [`Import::gguf`]: the data of a GGUF tensor.
    pub fn from_gguf(format: WeightFormat, shape: [usize; 3], blocks: &[u8]) -> Result<Self> {
        Import::gguf(format, shape, blocks)?.pack()
    }

    /// `fill` makes some neighbouring columns, given their matrix, its place and the first of them.
    fn pack_matrices(
        format: WeightFormat,
        values: &[u8],
        layout: Layout,
        fill: impl Fn(Layout, [usize; 2], usize, &mut [Column]) -> Result<()> + Send + Sync,
    ) -> Result<Self> {
        if layout.format().is_some() {
            return Err(Error::InvalidArgument("the weights are packed already".into()));
        }
        let (end, given) = (layout.span()?.end, values.len());
        if end > given as u64 {
            return Err(Error::OutOfBounds(format!("the weights reach byte {end} of {given}")));
        }
        let (batches, n) = (layout.batches(), layout.cols());
        let weights = Import::by_columns(format, batches, [layout.rows(), n], |first, columns| {
            let place = [first / n / batches[1], first / n % batches[1]];
            fill(layout.repeated(1).batch(place[0], place[1])?, place, first % n, columns)
        })?
        .pack()?;
        Ok(Self { layout: weights.layout.repeated(layout.repeat()), ..weights })
    }

    /// The values of quantised or sparse weights, one column of k after another, and matrix after matrix.
    pub fn dequantize(&self) -> Result<Vec<f32>> {
        let (layout, [outer, inner]) = (self.layout.repeated(1), self.layout.batches());
        let (k, n) = (layout.rows(), layout.cols());
        let each = k as u64 * n as u64;
        let mut values = zeroed(each.saturating_mul(outer as u64 * inner as u64))?;
        for (index, to) in values.chunks_mut((each as usize).max(1)).enumerate() {
            dequantize_block(
                &self.bytes,
                &layout.batch(index / inner, index % inner)?,
                0..k,
                0..n,
                to,
            );
        }
        if let Some(format) = layout.format().filter(|it| it.sorted && !layout.is_empty()) {
            let ([.., order], mut sorted) =
                (Packing::of(format).planes_of(&layout), zeroed(k as u64)?);
            for column in values.chunks_mut(k) {
                sorted.copy_from_slice(column);
                for (at, &weight) in sorted.iter().enumerate() {
                    column[DType::I32.load(&self.bytes, order.index(0, at)) as usize] = weight;
                }
            }
        }
        Ok(values)
    }

    /// Their format, shape and batches, and where each matrix lies in [`bytes`](Self::bytes).
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// The packed form. In device memory that is aligned to 16 bytes, it is a B of this
    /// [`layout`](Self::layout).
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl std::fmt::Debug for Weights {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Weights").field("layout", &self.layout).finish_non_exhaustive()
    }
}

fn check_dense(format: WeightFormat) -> Result<()> {
    if format.sparse_type().is_some() {
        let message = format!("{format} weights have no codes: make them by `compress` or `prune`");
        return Err(Error::InvalidArgument(message));
    }
    Ok(())
}

/// `count` zeros, or an error where `vec!` would abort.
pub fn zeroed<T: bytemuck::Zeroable>(count: u64) -> Result<Vec<T>> {
    let zeros = usize::try_from(count).ok().and_then(|it| bytemuck::try_zeroed_vec(it).ok());
    let bytes = u128::from(count) * size_of::<T>() as u128;
    zeros.ok_or_else(|| Error::OutOfMemory(format!("the host can't allocate {bytes} bytes")))
}
