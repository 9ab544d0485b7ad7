//! How a kernel reaches a matrix in global memory, and which layouts allow that.

use super::batch::BatchSteps;
use super::index::Axis;
use crate::{DType, Layout};

/// How a kernel reaches one matrix in global memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Access {
    /// The axis along which neighbouring threads move.
    pub along: Axis,
    /// If there is one, lines along that axis are contiguous and start at multiples of this many
    /// bytes. If not, the kernel moves single elements and takes any strides.
    pub vector_bytes: Option<u32>,
    /// Whether a line may end inside a vector.
    pub ragged: bool,
    /// Of packed weights that pass through registers: the k that a thread takes of a column at once.
    pub packed_depth: Option<u32>,
}

impl Access {
    /// Single elements, with any strides.
    pub const fn elements(along: Axis) -> Self {
        Self { along, vector_bytes: None, ragged: true, packed_depth: None }
    }

    /// Vectors, in lines that are a whole number of them.
    pub const fn vectors(along: Axis, bytes: u32) -> Self {
        Self { ragged: false, ..Self::ragged_vectors(along, bytes) }
    }

    /// Vectors, in lines of any length.
    pub const fn ragged_vectors(along: Axis, bytes: u32) -> Self {
        Self { vector_bytes: Some(bytes), ..Self::elements(along) }
    }

    pub const fn by_elements(self) -> Self {
        Self { vector_bytes: None, ragged: true, ..self }
    }

    /// Vectors of half the length, or elements if those would be less than a word.
    pub(crate) fn halved(self) -> Self {
        const WORD_BYTES: u32 = 4;
        match self.vector_bytes.map(|bytes| bytes / 2) {
            Some(bytes @ WORD_BYTES..) => Self { vector_bytes: Some(bytes), ..self },
            _ => self.by_elements(),
        }
    }

    pub const fn packed(self, depth: u32) -> Self {
        Self { packed_depth: Some(depth), ..self }
    }

    /// The elements of `dtype` that move together.
    pub fn pack(&self, dtype: DType) -> u32 {
        self.vector_bytes.map_or(1, |bytes| bytes / dtype.size())
    }

    /// The rows and the k of what a thread loads at once of an input.
    pub fn extent(&self, dtype: DType) -> [u32; 2] {
        match self.packed_depth {
            Some(depth) => [1, depth],
            None if self.along == Axis::K => [1, self.pack(dtype)],
            None => [self.pack(dtype), 1],
        }
    }
}

/// A matrix, with the axes of the product that its rows and its columns count.
#[derive(Debug, Clone, Copy)]
pub struct Placed {
    pub layout: Layout,
    pub axes: [Axis; 2],
}

impl Placed {
    pub const fn a(layout: Layout) -> Self {
        Self { layout, axes: [Axis::M, Axis::K] }
    }

    pub const fn b(layout: Layout) -> Self {
        Self { layout, axes: [Axis::K, Axis::N] }
    }

    /// C or D.
    pub const fn output(layout: Layout) -> Self {
        Self { layout, axes: [Axis::M, Axis::N] }
    }

    /// The matrix or its transpose, whichever has rows that run `along` an axis.
    pub fn lines(&self, along: Axis) -> Layout {
        if along == self.axes[1] { self.layout } else { self.layout.transposed() }
    }

    /// The axis along which elements lie closest together.
    pub fn major(&self) -> Axis {
        let distance = |along: Axis| {
            let lines = self.lines(along);
            let stride = lines.col_stride().unsigned_abs();
            // A lone row has no use for its second axis, even if a stride of 1 is written there.
            let useless = stride == 0 || (lines.cols() == 1 && lines.row_stride() == 1);
            (useless, stride, lines.cols() == 1)
        };
        let [down, across] = self.axes;
        if distance(down) < distance(across) { down } else { across }
    }

    /// Whether `access` can reach the matrix in a buffer that starts at `address`.
    pub fn allows(&self, access: Access, address: u64) -> bool {
        let Some(vector_bytes) = access.vector_bytes else { return true };
        let lines = self.lines(access.along);
        let size = u64::from(lines.dtype().size());
        let aligned = |elements: u64| elements.wrapping_mul(size) % u64::from(vector_bytes) == 0;
        // TMA's strides are unsigned, and have 40 bits of bytes.
        let good = |stride: i64| (0..1 << 36).contains(&stride) && aligned(stride as u64);
        let good_pitch = lines.row_stride() != 0 && good(lines.row_stride());
        lines.is_empty()
            || ((lines.cols() == 1 || lines.col_stride() == 1)
                && (lines.rows() == 1 || good_pitch)
                && BatchSteps::of(&lines).strides.into_iter().all(good)
                && aligned((address / size).wrapping_add(lines.offset()))
                && (access.ragged || aligned(lines.cols() as u64)))
    }

    /// `access` if the matrix allows it in an aligned buffer, else single elements.
    pub fn access_or_elements(&self, access: Access) -> Access {
        if self.allows(access, 0) { access } else { Access::elements(self.major()) }
    }
}
