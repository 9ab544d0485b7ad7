//! A product as plain data.

use crate::internal::types::Types;
use crate::overlap::overlaps_itself;
use crate::{DType, Error, Layout, Precision, Result};

/// The shapes, types and layouts of `D = alpha · A·B + beta · C`, with A m×k and B k×n.
///
/// It holds no buffers, and it is valid by construction. Each matrix has a type of its own. Sums are
/// kept in f64 if any matrix is f64, in i32 if A and B are both i8, and otherwise in f32.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Problem {
    a: Layout,
    b: Layout,
    c: Option<Layout>,
    d: Layout,
    tf32: bool,
}

impl Problem {
    /// The product `D = alpha · A·B`.
    pub fn new(a: Layout, b: Layout, d: Layout) -> Result<Self> {
        Self { a, b, c: None, d, tf32: false }.validated()
    }

    /// The product of gapless matrices in the types of `precision`: A and D are row-major, and B is
    /// column-major, which is how the weights of a model are stored.
    pub fn packed(precision: Precision, m: usize, n: usize, k: usize) -> Result<Self> {
        let types = precision.types();
        let problem = Self::new(
            Layout::row_major(types.a, m, k),
            Layout::col_major(types.b, k, n),
            Layout::row_major(types.output, m, n),
        )?;
        Ok(problem.with_tf32(precision == Precision::Tf32))
    }

    /// Adds the term `beta · C`. C has the shape of D; a zero stride broadcasts it.
    pub fn with_c(self, c: Layout) -> Result<Self> {
        Self { c: Some(c), ..self }.validated()
    }

    /// Lets tensor cores read f32 inputs as tf32, with 10 bits of mantissa.
    #[must_use]
    pub const fn with_tf32(self, allowed: bool) -> Self {
        Self { tf32: allowed, ..self }
    }

    /// The rows of A and D.
    pub const fn m(&self) -> usize {
        self.d.rows()
    }

    /// The columns of B and D.
    pub const fn n(&self) -> usize {
        self.d.cols()
    }

    /// The columns of A and the rows of B.
    pub const fn k(&self) -> usize {
        self.a.cols()
    }

    /// The layout of A.
    pub const fn a(&self) -> Layout {
        self.a
    }

    /// The layout of B.
    pub const fn b(&self) -> Layout {
        self.b
    }

    /// The layout of C, if there is one.
    pub const fn c(&self) -> Option<Layout> {
        self.c
    }

    /// The layout of D.
    pub const fn d(&self) -> Layout {
        self.d
    }

    /// Whether f32 inputs may be read as tf32.
    pub const fn tf32(&self) -> bool {
        self.tf32
    }

    /// The type in which products are summed.
    pub fn accumulator(&self) -> DType {
        if self.matrices().any(|matrix| matrix.dtype() == DType::F64) {
            DType::F64
        } else if self.a.dtype() == DType::I8 && self.b.dtype() == DType::I8 {
            DType::I32
        } else {
            DType::F32
        }
    }

    #[doc(hidden)]
    pub fn types(&self) -> Types {
        Types {
            a: self.a.dtype(),
            b: self.b.dtype(),
            c: self.c.map(|c| c.dtype()),
            d: self.d.dtype(),
            accumulator: self.accumulator(),
            tf32: self.tf32,
        }
    }

    fn matrices(&self) -> impl Iterator<Item = Layout> {
        [self.a, self.b, self.d].into_iter().chain(self.c)
    }

    fn validated(self) -> Result<Self> {
        self.matrices().try_for_each(|matrix| matrix.span().map(drop))?;
        let shape = |matrix: Layout| format!("{}×{}", matrix.rows(), matrix.cols());
        if self.a.cols() != self.b.rows() {
            return Err(Error::Shape(format!(
                "A is {} and B is {}: A must have as many columns as B has rows",
                shape(self.a),
                shape(self.b)
            )));
        }
        let (m, n) = (self.a.rows(), self.b.cols());
        for (name, matrix) in [("D", Some(self.d)), ("C", self.c)] {
            if let Some(matrix) = matrix.filter(|it| (it.rows(), it.cols()) != (m, n)) {
                let found = shape(matrix);
                return Err(Error::Shape(format!("{name} is {found}, but A·B is {m}×{n}")));
            }
        }
        if overlaps_itself(&self.d) {
            return Err(Error::Overlap(format!(
                "D's elements overlap each other: it is {m}×{n} with strides {} and {}",
                self.d.row_stride(),
                self.d.col_stride()
            )));
        }
        let types = self.types();
        if types.a == DType::I32 || types.b == DType::I32 {
            return Err(Error::Unsupported("A and B can't be i32: integer inputs are i8".into()));
        }
        if let Some(c) = types.c.filter(|c| types.epilogue() == DType::I32 && !c.is_integer()) {
            return Err(Error::Unsupported(format!(
                "an i8 product with an i32 output is computed in integers, so C can't be {c}"
            )));
        }
        Ok(self)
    }
}
