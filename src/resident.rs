//! Matrices that stay on a device.

use std::ops::Range;

use crate::host::{
    alternate_columns, check_type, copy_elements, cropped, describe, gapless, runs, span_within,
    zeroed,
};
use crate::{
    Buffer, DType, Device, Element, Error, Import, Layout, Matrix, MatrixView, Result, Weights,
};

/// A matrix, a batch of them or packed weights in a device's [`Buffer`]. Clones, blocks and
/// transposes share the buffer.
#[derive(Debug, Clone)]
pub struct DeviceMatrix {
    buffer: Buffer,
    layout: Layout,
}

impl Device {
    /// Copies a matrix to the device. It keeps its strides, so what lies between its elements is
    /// copied too.
    pub fn upload<'a, T: Element>(
        &self,
        matrix: impl Into<MatrixView<'a, T>>,
    ) -> Result<DeviceMatrix> {
        let matrix = matrix.into();
        self.upload_bytes(&matrix.source().bytes()?, matrix.layout())
    }

    /// Copies quantised or sparse weights to the device, where they stay packed.
    pub fn upload_weights(&self, weights: &Weights) -> Result<DeviceMatrix> {
        self.upload_bytes(weights.bytes(), weights.layout())
    }

    /// Packs weights on all cores, and copies them to the device part by part, so that the host never
    /// holds them whole.
    pub fn import(&self, weights: &Import<'_>) -> Result<DeviceMatrix> {
        const PART_BYTES: usize = 16 << 20;
        let matrix = self.blank(weights.layout())?;
        #[cfg(feature = "cpu")]
        if self.backend() == crate::Backend::Cpu {
            return crate::cpu::pack_into(&matrix.buffer, weights).map(|()| matrix);
        }
        let mut is_first = true;
        weights.pack_in_parts(PART_BYTES, |runs| {
            // A backend may hold the last part's copy until it has landed. A page can't wait.
            if !std::mem::take(&mut is_first) && !cfg!(target_family = "wasm") {
                pollster::block_on(self.engine().finish())?;
            }
            self.engine().write_runs(&matrix.buffer.handle, runs)
        })?;
        Ok(matrix)
    }

    /// [`upload`](Self::upload), for a type that is known only at run time. The bytes are
    /// little-endian, and need no alignment.
    pub fn upload_bytes(&self, bytes: &[u8], layout: Layout) -> Result<DeviceMatrix> {
        let (span, layout) = cropped(layout, bytes.len() as u64)?;
        let buffer = self.allocate(span.end - span.start)?;
        buffer.write(0, &bytes[span.start as usize..span.end as usize])?;
        Ok(DeviceMatrix { buffer, layout })
    }

    /// A row-major matrix of zeros.
    pub fn zeros(&self, dtype: DType, rows: usize, cols: usize) -> Result<DeviceMatrix> {
        self.zeros_batched(dtype, [1, 1], rows, cols)
    }

    /// A batch of row-major matrices of zeros, along an outer and an inner axis.
    pub fn zeros_batched(
        &self,
        dtype: DType,
        batches: [usize; 2],
        rows: usize,
        cols: usize,
    ) -> Result<DeviceMatrix> {
        self.blank(gapless(dtype, batches, rows, cols))
    }

    pub(crate) fn blank(&self, layout: Layout) -> Result<DeviceMatrix> {
        Ok(DeviceMatrix { buffer: self.allocate(layout.span()?.end)?, layout })
    }
}

impl DeviceMatrix {
    /// The matrix that has this layout in `buffer`.
    pub fn new(buffer: &Buffer, layout: Layout) -> Result<Self> {
        span_within(layout, buffer.bytes())?;
        Ok(Self { buffer: buffer.clone(), layout })
    }

    /// The buffer that holds it.
    pub fn buffer(&self) -> &Buffer {
        &self.buffer
    }

    /// Its type and shape, and where its elements lie in the buffer.
    pub fn layout(&self) -> Layout {
        self.layout
    }

    /// The transpose, over the same elements.
    #[must_use]
    pub fn transposed(&self) -> Self {
        Self { buffer: self.buffer.clone(), layout: self.layout.transposed() }
    }

    /// The block of these rows and columns.
    pub fn block(&self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        Ok(Self { buffer: self.buffer.clone(), layout: self.layout.block(rows, cols)? })
    }

    /// Its even columns and its odd ones, such as a B and an UP that are interleaved. Packed weights are
    /// [parted on the host](Weights::alternate_columns) instead.
    pub fn alternate_columns(&self) -> Result<[Self; 2]> {
        Ok(alternate_columns(self.layout)?
            .map(|layout| Self { buffer: self.buffer.clone(), layout }))
    }

    /// Lets each matrix serve `times` products in a row along the inner batch axis.
    #[must_use]
    pub fn repeated(&self, times: usize) -> Self {
        Self { buffer: self.buffer.clone(), layout: self.layout.repeated(times) }
    }

    /// The one matrix that the product at this place along the outer and the inner axis takes.
    pub fn batch(&self, outer: usize, inner: usize) -> Result<Self> {
        Ok(Self { buffer: self.buffer.clone(), layout: self.layout.batch(outer, inner)? })
    }

    /// Replaces its elements with those of a matrix of the same type and shape, after all that was
    /// queued. The rest of the buffer stays as it is.
    pub fn write<'a, T: Element>(&self, matrix: impl Into<MatrixView<'a, T>>) -> Result<()> {
        let (matrix, shape) = (matrix.into(), |it: Layout| (it.batches(), it.rows(), it.cols()));
        check_type(self.layout, T::DTYPE)?;
        if shape(matrix.layout()) != shape(self.layout) {
            let (from, to) = (describe(matrix.layout()), describe(self.layout));
            return Err(Error::Shape(format!("{from} can't be written to {to}")));
        }
        if self.layout.overlaps_itself() {
            return Err(Error::Overlap("the matrix to be written has elements in common".into()));
        }
        let (span, layout) = cropped(self.layout, self.buffer.bytes())?;
        let (given, mut arranged) = (matrix.source().bytes()?, Vec::new());
        #[cfg(feature = "cpu")]
        if self.buffer.device.backend() == crate::Backend::Cpu && matrix.layout() != layout {
            return crate::cpu::write_elements(
                (&given, matrix.layout()),
                &self.buffer,
                self.layout,
            );
        }
        if matrix.layout() != layout {
            arranged = zeroed(span.end - span.start)?;
            copy_elements((&given, matrix.layout()), (&mut arranged, layout))?;
        }
        let bytes: &[u8] = if matrix.layout() == layout { &given } else { &arranged };
        let mut runs = runs(layout)
            .map(|run| (span.start + run.start, &bytes[run.start as usize..run.end as usize]));
        self.buffer.device.engine().write_runs(&self.buffer.handle, &mut runs)
    }

    /// Waits for all that was queued, and copies the matrix or the batch to the host. `T` is its
    /// type.
    #[cfg(not(target_family = "wasm"))]
    pub fn download<T: Element>(&self) -> Result<Matrix<T>> {
        pollster::block_on(self.download_async())
    }

    /// [`download`](Self::download), without blocking.
    pub async fn download_async<T: Element>(&self) -> Result<Matrix<T>> {
        check_type(self.layout, T::DTYPE)?;
        let mut matrix = Matrix::<T>::zeros(self.layout, self.buffer.device().backend())?;
        let (span, layout) = cropped(self.layout, self.buffer.bytes())?;
        let gapless = matrix.view().layout();
        #[cfg(feature = "cpu")]
        if self.buffer.device.backend() == crate::Backend::Cpu && layout != gapless {
            crate::cpu::read_elements(&self.buffer, self.layout, (matrix.bytes_mut(), gapless))?;
            return Ok(matrix);
        }
        if layout == gapless {
            self.buffer.read_async(span.start, matrix.bytes_mut()).await?;
        } else {
            let mut bytes = zeroed(span.end - span.start)?;
            self.buffer.read_async(span.start, &mut bytes).await?;
            copy_elements((&bytes, layout), (matrix.bytes_mut(), gapless))?;
        }
        Ok(matrix)
    }
}
