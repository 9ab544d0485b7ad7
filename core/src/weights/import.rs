//! Weights that are quantised already, from where the caller has them to where they are wanted.

use super::column::{Column, PANEL};
use super::gguf::Gguf;
use super::pack::{Reader, Source};
use super::strip::{Strip, WIDTH};
use super::{Weights, check_dense, zeroed};
use crate::internal::packing::{Entry, Packing, Shift, Values};
use crate::internal::runner::Runs;
use crate::internal::sort::sort_by;
use crate::internal::table::Table;
use crate::{DType, Error, Layout, Result, WeightFormat};

/// Quantised weights of k×n, or a batch of them, that are borrowed and not yet packed.
///
/// Packing uses all cores, and changes no value. It can go straight into your memory or a device's, so a
/// mapped file needs no copy on the host. Each shape is `[count, k, n]`, for `count` matrices.
pub struct Import<'a> {
    pub(super) layout: Layout,
    pub(super) source: Source<'a>,
    /// Of sorted weights: for each k, the row that it was.
    pub(super) order: Vec<u32>,
}

impl<'a> Import<'a> {
    /// The data of a GGUF tensor, whose type is one of the constants of [`WeightFormat`]. GGUF lists
    /// its extents as k, n and `count`.
    pub fn gguf(format: WeightFormat, shape: [usize; 3], blocks: &'a [u8]) -> Result<Self> {
        let not_gguf = || Error::InvalidArgument(format!("{format} isn't one of GGUF's types"));
        let ([count, k, n], gguf @ &Gguf { block: (values, bytes), .. }) =
            (shape, format.gguf().ok_or_else(not_gguf)?);
        if !k.is_multiple_of(values) {
            return Err(Error::Shape(format!("k is {k}, but GGUF's blocks have {values} weights")));
        }
        let each = (k / values).saturating_mul(bytes);
        check_length("bytes of blocks", blocks.len(), each, shape)?;
        Self::by_strips(format, [count, k, n], WIDTH, move |strip| gguf.write(blocks, k, strip))
    }

    /// Weights that are `scale · (code − zero)`. Each slice has one column of k after another, as a
    /// linear layer stores its weights.
    ///
    /// - `codes` are unsigned. Those of 2 or 4 bits share a byte, with the first k in its lowest bits,
    ///   and each column starts a byte. For signed codes, flip the top bit of each. The codes of `NF4`,
    ///   `FP8`, `MXFP4` and `NVFP4` stand for the values that those formats define.
    /// - `scales` has an entry for each group, which the format's scale type must hold exactly. `NVFP4`'s are E4M3.
    /// - `zeros` has a byte for each group if the format has zero points, and is empty otherwise.
    pub fn codes(
        format: WeightFormat,
        shape: [usize; 3],
        codes: &'a [u8],
        scales: &'a [f32],
        zeros: &'a [u8],
    ) -> Result<Self> {
        let bits = format.bits();
        if format.shift == Shift::FloatZero {
            return Err(Error::InvalidArgument(format!(
                "{format} takes zero points that are floats"
            )));
        }
        let import = Self::with_zeros(format, shape, codes, scales, zeros, |zeros, to| {
            to.shifts[..zeros.len()].copy_from_slice(zeros);
            Ok(())
        })?;
        match zeros.iter().max().filter(|&&zero| u32::from(zero) >> bits != 0) {
            Some(zero) => Err(Error::InvalidArgument(format!(
                "the zero point {zero} isn't a code of {bits} bits"
            ))),
            None => Ok(import),
        }
    }

    /// [`codes`](Self::codes), with a zero point for each group that is a float, as ONNX's MatMulNBits
    /// may have. The format's scale type must hold them too. The format becomes one
    /// [`with_float_zeros`](WeightFormat::with_float_zeros).
    pub fn codes_with_float_zeros(
        format: WeightFormat,
        shape: [usize; 3],
        codes: &'a [u8],
        scales: &'a [f32],
        zeros: &'a [f32],
    ) -> Result<Self> {
        Self::with_zeros(format.with_float_zeros()?, shape, codes, scales, zeros, |zeros, to| {
            to.set_floats(Entry::Shift, zeros, 1.0)
        })
    }

    fn with_zeros<Z: Sync>(
        format: WeightFormat,
        shape: [usize; 3],
        codes: &'a [u8],
        scales: &'a [f32],
        zeros: &'a [Z],
        set_zeros: fn(&[Z], &mut Column) -> Result<(), f32>,
    ) -> Result<Self> {
        let [count, k, n] = shape;
        check_dense(format)?;
        if !format.takes_codes() {
            return Err(Error::InvalidArgument(format!("{format} is imported from GGUF's blocks")));
        }
        let bytes = k.div_ceil(8 / format.bits() as usize);
        let groups = k.div_ceil(format.group().unwrap_or(k.max(1)));
        let zeros_each = if format.has_zeros() { groups } else { 0 };
        check_length("bytes of codes", codes.len(), bytes, shape)?;
        check_length("scales", scales.len(), groups, shape)?;
        check_length("zero points", zeros.len(), zeros_each, shape)?;
        // Larger scales would make weights that overflow f16, and the outer scale leaves no room for a factor.
        let is_fp8 =
            |scale: f32| DType::Fp8.decode(DType::Fp8.encode(scale.into())) == scale.into();
        if format.outer
            && let Some(scale) = scales.iter().find(|it| !is_fp8(**it) && !it.is_nan())
        {
            return Err(Error::InvalidArgument(format!(
                "{format}'s scales are E4M3, which can't hold {scale}: round it, or move part of it into the outer scale"
            )));
        }
        let unit = if format.values == Values::Table(Table::Fp4) { 0.5 } else { 1.0 };
        let inexact = move |what: &str, value: f32| {
            let advice = if format.with_group(None).is_ok() {
                ", or give the format another scale type"
            } else {
                ""
            };
            let dtype = format.scale_type();
            Error::InvalidArgument(format!(
                "{dtype} can't hold the {what} {value}: round it{advice}"
            ))
        };
        Self::by_columns(format, [1, count], [k, n], move |first, columns| {
            (first..).zip(columns).try_for_each(|(index, to)| {
                to.set_codes(&codes[index * bytes..][..bytes]);
                let scales = &scales[index * groups..][..groups];
                to.set_floats(Entry::Scale, scales, unit).map_err(|it| inexact("scale", it))?;
                set_zeros(&zeros[index * zeros_each..][..zeros_each], to)
                    .map_err(|it| inexact("zero point", it))
            })
        })
    }

    /// `fill` makes at most [`PANEL`] neighbouring columns of one matrix, given the number of the first
    /// among those of all the matrices. In its matrix, that column is a multiple of [`PANEL`].
    pub(super) fn by_columns(
        format: WeightFormat,
        batches: [usize; 2],
        [k, n]: [usize; 2],
        fill: impl Fn(usize, &mut [Column]) -> Result<()> + Send + Sync + 'a,
    ) -> Result<Self> {
        Self::new(format, batches, [k, n], Reader::Columns(Box::new(fill)))
    }

    /// `write` makes the lines and the records of at most `width` neighbouring columns of one matrix. In its
    /// matrix, the first is a multiple of [`PANEL`], as `width` must be.
    #[doc(hidden)]
    pub fn by_strips(
        format: WeightFormat,
        [count, k, n]: [usize; 3],
        width: usize,
        write: impl Fn(&mut Strip<'_>) + Send + Sync + 'a,
    ) -> Result<Self> {
        Self::new(format, [1, count], [k, n], Reader::Strips(width, Box::new(write)))
    }

    fn new(
        format: WeightFormat,
        batches: [usize; 2],
        [k, n]: [usize; 2],
        reader: Reader<'a>,
    ) -> Result<Self> {
        let layout = gapless(format, batches, [k, n])?;
        let order = if format.sorted && n > 0 { (0..k as u32).collect() } else { Vec::new() };
        let source = Source { format, shape: [k, n], reader, outer_scales: vec![1.0] };
        Ok(Self { layout, source, order })
    }

    /// For one matrix of codes whose groups aren't neighbours along k, as under GPTQ's act-order: `indices` has the
    /// group of each k. Each group must have the format's size, but for a short last one.
    ///
    /// The weights are then sorted by group, and each product first copies A into that order, in its workspace.
    pub fn with_group_indices(mut self, indices: &[i32]) -> Result<Self> {
        let Some(order) = self.order_of(indices)? else { return Ok(self) };
        let (Reader::Columns(unsorted), rows) = (self.source.reader, order.clone()) else {
            return Err(Error::InvalidArgument(
                "GGUF's blocks, a model's layers and parts of weights take no group indices".into(),
            ));
        };
        let fill = move |first, columns: &mut [Column]| {
            unsorted(first, columns)?;
            let mut codes = zeroed(columns[0].codes.len() as u64)?;
            for column in columns {
                codes.iter_mut().zip(&rows).for_each(|(to, &row)| *to = column.codes[row as usize]);
                std::mem::swap(&mut codes, &mut column.codes);
            }
            Ok(())
        };
        self.source.reader = Reader::Columns(Box::new(fill));
        self.sorted(order)
    }

    /// The rows in the order of their groups, unless they are in it already.
    #[doc(hidden)]
    pub fn order_of(&self, indices: &[i32]) -> Result<Option<Vec<u32>>> {
        let (k, format) = (self.layout.rows(), self.format());
        if !self.order.is_sorted() {
            return Err(Error::InvalidArgument(
                "the weights have their group indices already".into(),
            ));
        }
        if indices.len() != k {
            return Err(Error::Shape(format!(
                "k is {k}, but {} group indices were given",
                indices.len()
            )));
        }
        let mut order: Vec<u32> = (0..k as u32).collect();
        sort_by(&mut order, |&x, &y| indices[x as usize].cmp(&indices[y as usize]));
        let group = format.group().unwrap_or(k);
        let is_astray =
            |&(at, &row): &(usize, &u32)| i64::from(indices[row as usize]) != (at / group) as i64;
        if let Some((at, _)) = order.iter().enumerate().find(is_astray) {
            return Err(Error::InvalidArgument(format!(
                "the group indices don't give each group {group} of k, counting from 0: see group {}",
                at / group
            )));
        }
        Ok((!order.is_sorted()).then_some(order))
    }

    /// Declares that the codes are filled in this order, which [`order_of`](Self::order_of) gave.
    #[doc(hidden)]
    pub fn sorted(self, order: Vec<u32>) -> Result<Self> {
        let (format, layout) = (self.format(), self.layout);
        format.with_group(format.group())?;
        let format = WeightFormat { sorted: true, ..format };
        let layout = gapless(format, layout.batches(), [layout.rows(), layout.cols()])?;
        Ok(Self { layout, order, source: Source { format, ..self.source } })
    }

    /// Multiplies each matrix of `NVFP4` weights by its outer scale. One scale may serve them all.
    pub fn with_outer_scales(mut self, scales: &[f32]) -> Result<Self> {
        let (format, count) = (self.format(), self.layout.batches().iter().product());
        if !format.outer {
            return Err(Error::InvalidArgument(format!("{format} has no outer scale")));
        }
        if ![1, count].contains(&scales.len()) {
            return Err(Error::Shape(format!(
                "there are {count} matrices, but {} outer scales",
                scales.len()
            )));
        }
        self.source.outer_scales = scales.to_vec();
        Ok(self)
    }

    /// What [`Weights::layout`] will be. The end of its [`span`](Layout::span) is the size of the packed form.
    pub const fn layout(&self) -> Layout {
        self.layout
    }

    /// Packs the weights into memory of their own.
    pub fn pack(&self) -> Result<Weights> {
        let mut bytes = zeroed(self.layout.span()?.end)?;
        self.pack_into(&mut bytes)?;
        Ok(Weights { bytes, layout: self.layout })
    }

    /// Writes what [`Weights::bytes`] would be to the start of `bytes`.
    pub fn pack_into(&self, bytes: &mut [u8]) -> Result<()> {
        let (end, given) = (self.layout.span()?.end, bytes.len());
        if end > given as u64 {
            return Err(Error::OutOfBounds(format!(
                "the weights take {end} bytes, and {given} were given"
            )));
        }
        if self.layout.is_empty() {
            return Ok(());
        }
        let (bytes, order) = (&mut bytes[..end as usize], self.order_bytes());
        bytes[end as usize - order.len()..].copy_from_slice(&order);
        self.source.pack(0, self.layout.cols(), bytes)
    }

    /// Packs about `most` bytes at a time, and gives `write` the runs of the packed form that they are.
    #[doc(hidden)]
    pub fn pack_in_parts(
        &self,
        most: usize,
        mut write: impl FnMut(Runs<'_, '_>) -> Result<()>,
    ) -> Result<()> {
        if self.layout.is_empty() {
            return Ok(());
        }
        let (format, k, n) = (self.format(), self.layout.rows(), self.layout.cols());
        let (packing, all) = (Packing::of(format), self.layout.span()?.end);
        let size = |cols: usize| packing.bytes(k as u32, cols as u32);
        if size(n) <= most as u64 {
            let mut part = zeroed(all.min(most as u64 / size(n) * size(n)))?;
            for start in (0..all).step_by(part.len()) {
                let length = (all - start).min(part.len() as u64) as usize;
                let (bytes, order) = (&mut part[..length], self.order_bytes());
                bytes[length - order.len()..].copy_from_slice(&order);
                self.source.pack((start / size(n)) as usize * n, n, bytes)?;
                write(&mut [(start, &*bytes)].into_iter())?;
            }
            return Ok(());
        }
        let width = ((most as u64 / size(PANEL)).max(1) as usize * PANEL).min(n);
        let (whole, mut part) = (packing.planes(k as u32, n as u32), zeroed(size(width))?);
        for (matrix, first) in
            (0..all / size(n)).flat_map(|it| (0..n).step_by(width).map(move |col| (it, col)))
        {
            let cols = width.min(n - first);
            let bytes = &mut part[..size(cols) as usize];
            self.source.pack(matrix as usize * n + first, cols, bytes)?;
            let (bytes, own) = (&*bytes, packing.planes(k as u32, cols as u32));
            let mut runs = own.into_iter().zip(whole).take(3).flat_map(|(own, whole)| {
                let (unit, start) = (u64::from(own.dtype().size()), whole.cols() / n * first);
                (0..own.rows()).map(move |row| {
                    let [from, to] = [row, row + 1].map(|row| (own.index(row, 0) * unit) as usize);
                    (matrix * size(n) + whole.index(row, start) * unit, &bytes[from..to])
                })
            });
            write(&mut runs)?;
        }
        let order = self.order_bytes();
        write(&mut [(all - order.len() as u64, &order[..])].into_iter().filter(|_| format.sorted))
    }

    const fn format(&self) -> WeightFormat {
        self.source.format
    }

    /// The last plane, with its gap.
    fn order_bytes(&self) -> Vec<u8> {
        let gap = std::iter::repeat_n(&0, self.order.len().next_multiple_of(4) - self.order.len());
        self.order.iter().chain(gap).flat_map(|row| row.to_le_bytes()).collect()
    }
}

impl std::fmt::Debug for Import<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Import").field("layout", &self.layout).finish_non_exhaustive()
    }
}

pub(super) fn gapless(
    format: WeightFormat,
    batches: [usize; 2],
    [k, n]: [usize; 2],
) -> Result<Layout> {
    let one = Layout::weights(format, k, n);
    let pitch = one.span()?.end as i64;
    let layout = one.with_batches(batches, [pitch.saturating_mul(batches[1] as i64), pitch]);
    layout.span().map(|_| layout)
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
