//! The problems that multiply nothing: a lookup and a copy. They are planned and launched as products are.

use super::Problem;
use crate::internal::operands::{Slot, Slots};
use crate::{Compute, DType, Error, Layout, Result};

/// What a problem does with its A, B and D.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Operation {
    /// It multiplies A and B.
    Product,
    /// A has the indices, and B is the table.
    Lookup,
    /// A and B are both the source.
    Copy,
}

impl Problem {
    /// Reads what a model's embedding does: row i of D becomes column `indices[i]` of `table`, or zeros if
    /// that is out of range.
    ///
    /// The table is k×n, as the B of a product is, so tied weights serve both. Its elements have D's type, or else
    /// they are quantised or floats, and D's are floats too, all of at most 32 bits. `indices` is m×1, of i32 or i64, and D is m×k. A launch takes them as
    /// its A, B and D.
    pub fn lookup(indices: Layout, table: Layout, d: Layout) -> Result<Self> {
        Self::moving(Operation::Lookup, [indices, table, d].into())
    }

    /// Copies the bits of a matrix or a batch to another of the same type and shape, with any strides. A launch
    /// takes `from` as both its A and its B.
    pub fn copy(from: Layout, to: Layout) -> Result<Self> {
        Self::moving(Operation::Copy, [from, from, to].into())
    }

    #[doc(hidden)]
    pub fn moving(operation: Operation, matrices: Slots<Layout>) -> Result<Self> {
        Self { matrices, operation, block_scaled: false, activation: None, compute: Compute::Exact }
            .validated()
    }

    #[doc(hidden)]
    pub const fn operation(&self) -> Operation {
        self.operation
    }

    pub(super) fn check_move(&self) -> Result<()> {
        if self.matrices.iter().count() > 3 || self.activation.is_some() {
            return Err(Error::InvalidArgument("only a product has more than A, B and D".into()));
        }
        if self.operation == Operation::Copy { self.check_copy() } else { self.check_lookup() }
    }

    fn check_copy(&self) -> Result<()> {
        let (from, to) = (self.a(), self.d());
        let size = |it: Layout| (it.rows(), it.cols(), it.batches(), it.repeat());
        if from != self.b() {
            Err(Error::InvalidArgument("a copy takes its source as both A and B".into()))
        } else if from.format().or(to.format()).is_some() || from.dtype() != to.dtype() {
            let [from, to] = [from, to].map(|it| it.contents());
            Err(Error::Unsupported(format!(
                "a copy is between elements of one type, not from {from} to {to}"
            )))
        } else if size(from) != size(to) || to.repeat() != 1 {
            let show =
                |it: Layout| format!("{}×{} in a batch of {:?}", it.rows(), it.cols(), it.served());
            Err(Error::Shape(format!("{} can't be copied to {}", show(from), show(to))))
        } else {
            Ok(())
        }
    }

    fn check_lookup(&self) -> Result<()> {
        let (indices, table, d) = (self.a(), self.b(), self.d());
        if self.matrices().any(|(_, it)| it.served() != [1, 1]) {
            return Err(Error::Shape("a lookup takes no batches".into()));
        }
        if indices.cols() != 1 || [d.rows(), d.cols()] != [indices.rows(), table.rows()] {
            let [indices, table, d] =
                [indices, table, d].map(|it| format!("{}×{}", it.rows(), it.cols()));
            return Err(Error::Shape(format!(
                "a lookup takes m×1 indices, a k×n table and an m×k D, not {indices}, {table} and {d}"
            )));
        }
        if table.cols() == 0 {
            return Err(Error::Shape("a lookup's table has no columns".into()));
        }
        let is_single = |it: DType| {
            matches!(it, DType::F32 | DType::F16 | DType::Bf16 | DType::Fp8 | DType::Bf8)
        };
        let reason = match table.format() {
            _ if !indices.holds_indices() => {
                format!("the indices must be i32 or i64, not {}", indices.contents())
            }
            Some(it) if it.sparse_type().is_some() || it.is_sorted() => {
                "a lookup can't read weights that are sparse, or sorted along k".into()
            }
            _ if d.format().is_some() => format!("{} can't be packed weights", Slot::D),
            None if table.dtype() == d.dtype() => return Ok(()),
            format if is_single(d.dtype()) && (format.is_some() || is_single(table.dtype())) => {
                return Ok(());
            }
            _ => format!("a lookup can't make {} of {}", d.dtype(), table.contents()),
        };
        Err(Error::Unsupported(reason))
    }
}
