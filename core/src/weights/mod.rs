//! Quantised and sparse weights on the host: made, imported and read back.

mod column;
mod gguf;
mod quantize;
mod sparse;

pub use self::column::dequantize_block;
use self::column::{Column, PANEL, Planes};
pub use self::gguf::{GGUF, Gguf};
use crate::internal::packing::Packing;
use crate::{Error, Layout, Result, WeightFormat};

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
    /// `values` holds little-endian elements in this `layout`. They must be finite.
    pub fn quantize(format: WeightFormat, values: &[u8], layout: Layout) -> Result<Self> {
        check_dense(format)?;
        let mut panel = Vec::new();
        Self::pack_matrices(format, values, layout, |matrix, _, first, columns| {
            let depth = columns[0].codes.len();
            if panel.is_empty() {
                panel = zeroed(depth as u64 * columns.len() as u64)?;
            }
            let block = matrix.block(0..matrix.rows(), first..first + columns.len())?;
            quantize::gather(values, block, &mut panel, depth);
            (first..).zip(panel.chunks(depth)).zip(columns).try_for_each(|((col, values), to)| {
                quantize::column(format, values, to).map_err(|why| {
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

    /// Takes weights that are quantised already, as `scale · (code − zero)`. No value changes.
    ///
    /// The shape is `[count, k, n]`, for `count` matrices. Each slice has one column of k after
    /// another, as a linear layer stores its weights.
    ///
    /// - `codes` are unsigned. Two of 4 bits share a byte, with the even k in the low nibble, and
    ///   each column starts a byte. For signed codes, flip the top bit of each.
    /// - `scales` has an entry for each group, which the format's scale type must hold exactly.
    /// - `zeros` has a byte for each group if the format has zero points, and is empty otherwise.
    pub fn from_codes(
        format: WeightFormat,
        shape: [usize; 3],
        codes: &[u8],
        scales: &[f32],
        zeros: &[u8],
    ) -> Result<Self> {
        let ([count, k, n], bits) = (shape, format.bits() as usize);
        check_dense(format)?;
        if format.is_fixed() {
            return Err(Error::InvalidArgument(format!("{format} is imported from GGUF's blocks")));
        }
        let dtype = format.scale_type();
        let (run, groups) = (k.div_ceil(8 / bits), k.div_ceil(format.group().unwrap_or(k.max(1))));
        let zeros_each = if format.has_zeros() { groups } else { 0 };
        check_length("bytes of codes", codes.len(), run, shape)?;
        check_length("scales", scales.len(), groups, shape)?;
        check_length("zero points", zeros.len(), zeros_each, shape)?;
        let exact = |scale: f64| scale.is_nan() || dtype.decode(dtype.encode(scale)) == scale;
        if let Some(scale) = scales.iter().find(|&&scale| !exact(scale.into())) {
            return Err(Error::InvalidArgument(format!(
                "{dtype} can't hold the scale {scale}: round it, or give the format another scale type"
            )));
        }
        if let Some(zero) = zeros.iter().find(|&&zero| usize::from(zero) >> bits != 0) {
            let message = format!("the zero point {zero} isn't a code of {bits} bits");
            return Err(Error::InvalidArgument(message));
        }
        Self::pack(format, [1, count], k, n, |first, columns| {
            for (index, to) in (first..).zip(columns) {
                let codes = &codes[index * run..][..run];
                if bits == 8 {
                    to.codes[..k].copy_from_slice(codes);
                } else {
                    let pairs = to.codes.as_chunks_mut().0.iter_mut();
                    pairs.zip(codes).for_each(|(pair, byte)| *pair = [byte & 15, byte >> 4]);
                }
                to.scales[..groups].copy_from_slice(&scales[index * groups..][..groups]);
                to.shifts[..zeros_each].copy_from_slice(&zeros[index * zeros_each..][..zeros_each]);
            }
            Ok(())
        })
    }

    /// Takes the data of a GGUF tensor, whose type is one of the constants of [`WeightFormat`]. No value changes.
    ///
    /// The shape is `[count, k, n]`, for a tensor whose extents GGUF lists as k, n and `count`.
    pub fn from_gguf(format: WeightFormat, shape: [usize; 3], blocks: &[u8]) -> Result<Self> {
        let not_gguf = || Error::InvalidArgument(format!("{format} isn't one of GGUF's types"));
        let ([count, k, n], &Gguf { block: (values, bytes), read, .. }) =
            (shape, format.gguf().ok_or_else(not_gguf)?);
        if !k.is_multiple_of(values) {
            return Err(Error::Shape(format!("k is {k}, but GGUF's blocks have {values} weights")));
        }
        let run = (k / values).saturating_mul(bytes);
        check_length("bytes of blocks", blocks.len(), run, shape)?;
        Self::pack(format, [1, count], k, n, |first, columns| {
            for (blocks, to) in blocks[first * run..].chunks(run).zip(columns) {
                read(blocks, to);
            }
            Ok(())
        })
    }

    /// `fill` makes some neighbouring columns, given their matrix, its place and the first of them.
    fn pack_matrices(
        format: WeightFormat,
        values: &[u8],
        layout: Layout,
        mut fill: impl FnMut(Layout, [usize; 2], usize, &mut [Column]) -> Result<()>,
    ) -> Result<Self> {
        if layout.format().is_some() {
            return Err(Error::InvalidArgument("the weights are packed already".into()));
        }
        let (end, given) = (layout.span()?.end, values.len());
        if end > given as u64 {
            return Err(Error::OutOfBounds(format!("the weights reach byte {end} of {given}")));
        }
        let (batches, n) = (layout.batches(), layout.cols());
        let weights = Self::pack(format, batches, layout.rows(), n, |first, columns| {
            let place = [first / n / batches[1], first / n % batches[1]];
            fill(layout.repeated(1).batch(place[0], place[1])?, place, first % n, columns)
        })?;
        Ok(Self { layout: weights.layout.repeated(layout.repeat()), ..weights })
    }

    /// `fill` makes some neighbouring columns of one matrix, given the number of the first among
    /// those of all the matrices.
    fn pack(
        format: WeightFormat,
        batches: [usize; 2],
        k: usize,
        n: usize,
        mut fill: impl FnMut(usize, &mut [Column]) -> Result<()>,
    ) -> Result<Self> {
        let one = Layout::weights(format, k, n);
        let pitch = one.span()?.end as i64;
        let layout = one.with_batches(batches, [pitch.saturating_mul(batches[1] as i64), pitch]);
        let mut bytes = zeroed(layout.span()?.end)?;
        if layout.is_empty() {
            return Ok(Self { bytes, layout });
        }
        let planes = Planes::of(format, &one);
        let columns = (0..n.min(PANEL)).map(|_| Column::new(format, k));
        let mut columns = columns.collect::<Result<Vec<_>>>()?;
        for (index, matrix) in bytes.chunks_mut(pitch as usize).enumerate() {
            for first in (0..n).step_by(PANEL) {
                let columns = &mut columns[..PANEL.min(n - first)];
                fill(index * n + first, columns)?;
                if format.sparse_type().is_none() {
                    columns.iter_mut().for_each(|column| column.pad(&Packing::of(format), k));
                }
                planes.write(matrix, first, columns);
            }
        }
        Ok(Self { bytes, layout })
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

fn check_length(what: &str, given: usize, each: usize, [count, k, n]: [usize; 3]) -> Result<()> {
    let needed = (each as u128 * n as u128).saturating_mul(count as u128);
    if given as u128 != needed {
        return Err(Error::Shape(format!(
            "{count} × {k}×{n} weights have {needed} {what}, but {given} were given"
        )));
    }
    Ok(())
}

/// `count` zeros, or an error where `vec!` would abort.
pub fn zeroed<T: bytemuck::Zeroable>(count: u64) -> Result<Vec<T>> {
    let zeros = usize::try_from(count).ok().and_then(|it| bytemuck::try_zeroed_vec(it).ok());
    let bytes = u128::from(count) * size_of::<T>() as u128;
    zeros.ok_or_else(|| Error::OutOfMemory(format!("the host can't allocate {bytes} bytes")))
}
