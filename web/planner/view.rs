//! Arrays of one to four axes, as JavaScript describes them.

use anygemm_core::internal::arrays::Array;
use anygemm_core::{DType, Error, Layout, Result};
use serde::{Deserialize, Serialize};

use crate::Optional;
use crate::numbers::Numbers;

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
    /// The elements of the host's typed array, if the layout is over one.
    length: Option<u64>,
    /// The size of the GPU's buffer, if the layout is over one.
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

/// The whole number that JavaScript holds exactly in `value`, if `T` holds it too.
fn whole<T: TryFrom<i64>>(value: Option<f64>) -> Option<T> {
    let exact = value.filter(|it| it.fract() == 0.0 && it.abs() < (1_u64 << 53) as f64)?;
    T::try_from(exact as i64).ok()
}

/// The sizes of a shape as the caller wrote it.
fn sizes(shape: &[Option<f64>]) -> Result<Vec<usize>> {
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
    pub fn array(&self) -> Result<Array> {
        let (shape, dtype) = (sizes(&self.shape)?, self.dtype.parse()?);
        let mut array = Array::gapless(dtype, &shape);
        if dtype == DType::F64 {
            return Err(Error::Unsupported("WebGPU has no f64".into()));
        }
        if let Some(strides) = &self.strides {
            let strides: Option<Vec<i64>> = strides.iter().map(|&it| whole(it)).collect();
            array.strides = strides.filter(|it| it.len() == shape.len()).ok_or_else(|| {
                Error::Shape(format!("the shape {shape:?} needs {} whole strides", shape.len()))
            })?;
        }
        array.offset = whole(self.offset.0.or(Some(0.0)))
            .ok_or_else(|| Error::Shape("an offset is a whole number, and not negative".into()))?;
        Ok(array)
    }

    pub fn place(&self) -> Result<Placed> {
        let placed = Placed::new(self.array()?)?;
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

impl Placed {
    pub fn new(array: Array) -> Result<Self> {
        let (layout, Array { shape, strides, offset, .. }) = (array.layout(), array);
        let span = layout.span()?;
        Ok(Self { dtype: layout.dtype(), shape, strides, offset, span: [span.start, span.end] })
    }

    /// `numbers`, and then its own.
    pub fn after(&self, mut numbers: Numbers) -> Numbers {
        numbers.dtype(self.dtype);
        numbers.list(self.shape.iter().map(|&it| it as f64));
        numbers.list(self.strides.iter().map(|&it| it as f64));
        numbers.add(&[self.offset, self.span[0], self.span[1]]);
        numbers
    }
}
