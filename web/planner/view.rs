//! Arrays of one to four axes, as NumPy has them, and the matrices that they stand for.

use anygemm_core::{DType, Error, Layout, Result};
use serde::{Deserialize, Serialize};

use crate::Optional;

/// Two axes of a batch, the rows and the columns.
const MOST_AXES: usize = 4;

/// A layout as the caller wrote it. JSON has `null` for a number that isn't finite.
#[derive(Deserialize)]
pub struct Given {
    dtype: String,
    shape: Vec<Option<f64>>,
    strides: Option<Vec<Option<f64>>>,
    #[serde(default)]
    offset: Optional,
    /// The elements of the host's array, if it lies in one.
    length: Option<u64>,
    /// The size of its buffer, if it lies in one.
    bytes: Option<u64>,
}

/// A valid layout, with nothing left out.
#[derive(Serialize)]
pub struct Placed {
    dtype: DType,
    shape: Vec<usize>,
    strides: Vec<i64>,
    offset: u64,
    /// The bytes from its lowest element to the end of its highest.
    span: [u64; 2],
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub size: usize,
    pub stride: i64,
}

impl Axis {
    /// An axis that isn't there.
    pub const UNIT: Self = Self { size: 1, stride: 0 };
}

#[derive(Clone)]
pub struct View {
    pub dtype: DType,
    pub axes: Vec<Axis>,
    pub offset: u64,
}

/// The whole number that JavaScript holds exactly in `value`, if `T` holds it too.
fn whole<T: TryFrom<i64>>(value: Option<f64>) -> Option<T> {
    let exact = value.filter(|it| it.fract() == 0.0 && it.abs() < (1_u64 << 53) as f64)?;
    T::try_from(exact as i64).ok()
}

/// The sizes of a shape as the caller wrote it.
pub fn sizes(shape: &[Option<f64>]) -> Result<Vec<usize>> {
    if !(1..=MOST_AXES).contains(&shape.len()) {
        return Err(Error::Shape(format!(
            "a shape has 1 to {MOST_AXES} axes, not {}",
            shape.len()
        )));
    }
    let size = |&size| whole(size).filter(|&it| it <= Layout::MAX_EXTENT);
    shape.iter().map(size).collect::<Option<_>>().ok_or_else(|| {
        Error::Shape(format!("a shape has whole numbers from 0 to {}", Layout::MAX_EXTENT))
    })
}

impl Given {
    pub fn view(&self) -> Result<View> {
        let shape = sizes(&self.shape)?;
        let mut view = View::gapless(self.dtype.parse()?, &shape);
        if view.dtype == DType::F64 {
            return Err(Error::Unsupported("WebGPU has no f64".into()));
        }
        if let Some(strides) = &self.strides {
            let strides: Option<Vec<i64>> = strides.iter().map(|&it| whole(it)).collect();
            let strides = strides.filter(|it| it.len() == shape.len()).ok_or_else(|| {
                Error::Shape(format!("the shape {shape:?} needs {} whole strides", shape.len()))
            })?;
            view.axes.iter_mut().zip(strides).for_each(|(axis, stride)| axis.stride = stride);
        }
        view.offset = whole(self.offset.0.or(Some(0.0)))
            .ok_or_else(|| Error::Shape("an offset is a whole number, and not negative".into()))?;
        Ok(view)
    }

    pub fn place(&self) -> Result<Placed> {
        let placed = self.view()?.place()?;
        let (shape, end) = (&placed.shape, placed.span[1]);
        let needed = end / u64::from(placed.dtype.size());
        let may_leave_some = self.strides.is_some() || self.offset.0.is_some();
        match (self.length, self.bytes) {
            (Some(length), _) if length < needed || length > needed && !may_leave_some => {
                Err(Error::Shape(format!(
                    "the shape {shape:?} needs {needed} elements, but the data has {length}"
                )))
            }
            (_, Some(bytes)) if bytes < end => Err(Error::Shape(format!(
                "the shape {shape:?} reaches byte {end} of a buffer of {bytes} bytes"
            ))),
            _ => Ok(placed),
        }
    }
}

impl View {
    /// Row-major, without gaps.
    pub fn gapless(dtype: DType, shape: &[usize]) -> Self {
        let inside = |axis: usize| shape[axis + 1..].iter().map(|&size| size as i64);
        let stride = |axis| inside(axis).fold(1, i64::saturating_mul);
        let axes = (0..shape.len()).map(|it| Axis { size: shape[it], stride: stride(it) });
        Self { dtype, axes: axes.collect(), offset: 0 }
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.size).collect()
    }

    pub fn place(&self) -> Result<Placed> {
        let (span, strides) = (self.layout().span()?, self.axes.iter().map(|axis| axis.stride));
        let (dtype, offset, span) = (self.dtype, self.offset, [span.start, span.end]);
        Ok(Placed { dtype, shape: self.shape(), strides: strides.collect(), offset, span })
    }

    /// The batch of matrices. A vector is a row.
    pub fn layout(&self) -> Layout {
        let from_end = |index| self.axes.iter().rev().nth(index).copied().unwrap_or(Axis::UNIT);
        let [outer, inner, rows, cols] = [3, 2, 1, 0].map(from_end);
        // Kernels choose their vectors by the strides, so a lone row gets one that suits them.
        let row_stride = if self.axes.len() == 1 { cols.size as i64 } else { rows.stride };
        let strides = [outer, inner].map(|axis| if axis.size > 1 { axis.stride } else { 0 });
        Layout::strided(self.dtype, rows.size, cols.size, row_stride, cols.stride)
            .with_batches([outer.size, inner.size], strides)
            .with_offset(self.offset)
    }

    /// The same, but a vector is a column.
    pub fn layout_as_column(&self) -> Layout {
        if self.axes.len() == 1 { self.layout().transposed() } else { self.layout() }
    }

    /// The same elements in `shape`, if each axis from the last has that size or 1.
    pub fn broadcast(&self, shape: &[usize]) -> Option<Self> {
        let missing = shape.len().checked_sub(self.axes.len())?;
        let axes = std::iter::repeat_n(&Axis::UNIT, missing).chain(&self.axes);
        let stretch = |(axis, &size): (&Axis, &usize)| match axis.size {
            _ if axis.size == size => Some(*axis),
            1 => Some(Axis { size, stride: 0 }),
            _ => None,
        };
        Some(Self { axes: axes.zip(shape).map(stretch).collect::<Option<_>>()?, ..*self })
    }
}
