//! The methods of `Framework` in `anygemm/_frameworks.py`.

use std::fmt::Display;

use anygemm::DType;
use dlpack_ffi::{DLDevice, DLDeviceType};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyTuple;

use crate::devices::{self, Wanted};
use crate::dlpack::{Borrowed, Exchange, Exported, Place, type_name};
use crate::errors::Result;

/// What asks `__dlpack__` to make no stream wait.
const NO_HANDSHAKE: i64 = -1;

pub struct Framework<'py> {
    adapter: Bound<'py, PyAny>,
    exchange: Option<Exchange>,
    /// Whether it lends us its stream and its allocator.
    pub is_open: bool,
}

impl<'py> Framework<'py> {
    pub fn of(array: &Bound<'py, PyAny>) -> Result<Self> {
        static BY_TYPE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = array.py();
        let adapter =
            BY_TYPE.import(py, "anygemm._frameworks", "BY_TYPE")?.get_item(array.get_type())?;
        let exchange = Exchange::new(&adapter.getattr(intern!(py, "exchange"))?);
        Ok(Self {
            exchange,
            is_open: adapter.getattr(intern!(py, "is_open"))?.is_truthy()?,
            adapter,
        })
    }

    pub fn is(&self, other: &Self) -> bool {
        self.adapter.is(&other.adapter)
    }

    /// One of its arrays, which is ready in the order of [`stream`](Self::stream).
    pub fn borrow(&self, name: impl Display, array: &Bound<'py, PyAny>) -> Result<Borrowed<'py>> {
        self.borrow_as_it_is(
            name,
            self.adapter.call_method1(intern!(array.py(), "admit"), (array,))?,
        )
    }

    fn borrow_as_it_is(
        &self,
        name: impl Display,
        array: Bound<'py, PyAny>,
    ) -> Result<Borrowed<'py>> {
        let py = array.py();
        if let Some(exchange) = self.exchange {
            // SAFETY: an adapter that has a table admits and makes only arrays of the table's type.
            return unsafe { exchange.borrow(name, array) };
        }
        let (kind, device_id) = array.call_method0(intern!(py, "__dlpack_device__"))?.extract()?;
        let stream = match Place::of(DLDevice { device_type: DLDeviceType(kind), device_id })? {
            Place::Host => None,
            Place::Card(..) if self.is_open => Some(NO_HANDSHAKE),
            place => Some(self.stream(place)? as i64),
        };
        Borrowed::from_capsule(name, &array, stream)
    }

    /// Its current stream on a card, or else ours.
    pub fn stream(&self, place: Place) -> Result<usize> {
        let py = self.adapter.py();
        match (self.exchange, place) {
            (Some(exchange), _) => exchange.stream(py, place),
            (None, Place::Card(_, ordinal)) if self.is_open => {
                Ok(self.adapter.call_method1(intern!(py, "stream"), (ordinal,))?.extract()?)
            }
            _ => devices::own_stream(py, Wanted::at(place, None)?),
        }
    }

    /// A gapless array beside `like`, which lies at `place`. It is the framework's only once it is [adopted](Self::adopt).
    pub fn allocate(
        &self,
        (like, place): (&Bound<'py, PyAny>, Place),
        dtype: DType,
        shape: &[usize],
        is_zeroed: bool,
    ) -> Result<(Bound<'py, PyAny>, Borrowed<'py>)> {
        let (py, name) = (like.py(), "a new array");
        if !self.is_open {
            let own =
                Bound::new(py, py.detach(|| Exported::zeros(place, dtype, shape))?)?.into_any();
            return Borrowed::from_capsule(name, &own, None).map(|it| (own, it));
        }
        let method = if is_zeroed { intern!(py, "zeros") } else { intern!(py, "empty") };
        let array = self
            .adapter
            .call_method1(method, (like, PyTuple::new(py, shape)?, type_name(dtype)))?;
        self.borrow_as_it_is(name, array.clone()).map(|it| (array, it))
    }

    pub fn adopt(
        &self,
        like: &Bound<'py, PyAny>,
        new: Bound<'py, PyAny>,
    ) -> Result<Bound<'py, PyAny>> {
        Ok(self.adapter.call_method1(intern!(like.py(), "adopt"), (like, new))?)
    }

    /// Tells the framework that a kernel writes the array, and gives that back.
    pub fn note_written(&self, array: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>> {
        self.adapter.call_method1(intern!(array.py(), "note_written"), (array,))?;
        Ok(array.clone())
    }
}
