//! What makes a problem valid.

use super::{Operation, Problem};
use crate::internal::operands::Slot;
use crate::internal::types::SCALE_BLOCK;
use crate::overlap::overlaps_itself;
use crate::{Activation, DType, Error, Layout, Result};

fn shape(matrix: &Layout) -> String {
    format!("{}×{}", matrix.rows(), matrix.cols())
}

impl Problem {
    #[inline]
    pub(super) fn validated(self) -> Result<Self> {
        self.check().map(|()| self)
    }

    fn check(&self) -> Result<()> {
        self.matrices().try_for_each(|(_, matrix)| matrix.span().map(drop))?;
        if self.operation == Operation::Product {
            self.check_product()
        } else {
            self.check_move()
        }?;
        if overlaps_itself(&self.d()) {
            let batch = match self.d().batches() {
                [1, 1] => String::new(),
                counts => format!(", in a batch of {counts:?} with {:?}", self.d().batch_strides()),
            };
            return Err(Error::Overlap(format!(
                "D's elements overlap each other: it is {} with strides {} and {}{batch}",
                shape(&self.d()),
                self.d().row_stride(),
                self.d().col_stride()
            )));
        }
        Ok(())
    }

    fn check_product(&self) -> Result<()> {
        if self.block_scaled
            && !(self.matrices.has(Slot::ScaleA) && self.matrices.has(Slot::ScaleB))
        {
            return Err(Error::InvalidArgument("block scales are needed for both A and B".into()));
        }
        self.check_gate()?;
        self.check_routes()?;
        self.check_shapes()?;
        self.check_batches()?;
        self.check_types()
    }

    fn check_shapes(&self) -> Result<()> {
        let (m, n, k) = (self.a().rows(), self.b().cols(), self.a().cols());
        let of_d = match (self.routes(), self.route_weights()) {
            (None, _) => m,
            (Some(routes), None) => routes.rows() * routes.cols(),
            (Some(routes), _) => routes.rows(),
        };
        if k != self.b().rows() {
            return Err(Error::Shape(format!(
                "A is {} and B is {}: A must have as many columns as B has rows",
                shape(&self.a()),
                shape(&self.b())
            )));
        }
        let blocks = |extent: usize| extent.div_ceil(SCALE_BLOCK as usize);
        for (slot, matrix) in self.matrices() {
            let found = [matrix.rows(), matrix.cols()];
            let allowed: &[[usize; 2]] = match slot.like() {
                Slot::C | Slot::D if found != [of_d, n] => {
                    let found = shape(matrix);
                    return Err(Error::Shape(format!("{slot} is {found}, but A·B is {of_d}×{n}")));
                }
                Slot::Offsets if found[0].min(found[1]) != 1 || matrix.batches() != [1, 1] => {
                    return Err(Error::Shape(format!(
                        "the offsets are {}, but must be one row or column, of an entry more than \
                         there are groups",
                        shape(matrix)
                    )));
                }
                Slot::Bias => &[[1, n], [m, 1], [1, 1]],
                Slot::ScaleA if self.block_scaled => &[[m, blocks(k)]],
                Slot::ScaleB if self.block_scaled => &[[blocks(k), blocks(n)]],
                Slot::ScaleA => &[[m, 1], [1, 1]],
                Slot::ScaleB => &[[1, n], [1, 1]],
                _ => continue,
            };
            if !allowed.contains(&found) {
                let allowed: Vec<_> = allowed.iter().map(|[m, n]| format!("{m}×{n}")).collect();
                return Err(Error::Shape(format!(
                    "{slot} of a {m}×{n}×{k} product must be {}, not {}",
                    allowed.join(" or "),
                    shape(matrix)
                )));
            }
        }
        Ok(())
    }

    fn check_batches(&self) -> Result<()> {
        let (products, grouped) = (self.batches(), self.matrices.has(Slot::Offsets));
        if self.d().repeat() != 1 {
            return Err(Error::Overlap("D can't be repeated: each product has its own".into()));
        }
        for (slot, matrix) in self.matrices().filter(|(_, matrix)| !matrix.is_lone()) {
            let (counts, served) = (matrix.batches(), matrix.served());
            if grouped && matches!(slot, Slot::A | Slot::C | Slot::D) && counts != [1, 1] {
                return Err(Error::Shape(format!(
                    "{slot} is a batch, but in a grouped product it is one matrix of all the rows"
                )));
            }
            if (0..2).any(|axis| counts[axis] != 1 && served[axis] != products[axis] as u64) {
                let source = if grouped { "the offsets give" } else { "D has" };
                return Err(Error::Shape(format!(
                    "{slot} serves a batch of {served:?}, but {source} {products:?}: along each \
                     axis the two must be equal, unless {slot} has one matrix"
                )));
            }
        }
        Ok(())
    }

    fn check_types(&self) -> Result<()> {
        let (types, refuse) = (self.types(), |reason: String| Err(Error::Unsupported(reason)));
        let in_integers = types.epilogue() == DType::I32;
        let integers = "an i8 product with an i32 output is computed in integers";
        let sparse = self.b().format().and_then(|format| format.sparse_type());
        let quantised = types.weights.is_some() && sparse.is_none();
        // This moves D from first to last, as its type often only follows from that of an input.
        for (slot, matrix) in self.matrices().skip(1).chain(self.matrices().take(1)) {
            let dtype = matrix.dtype();
            let reason = match slot.like() {
                Slot::B if in_integers && slot == Slot::Up => {
                    format!("{integers}, so it can't be gated: use another output type")
                }
                Slot::B if types.weights.is_some() => continue,
                _ if matrix.format().is_some() => {
                    format!("{slot} can't be packed weights: only B can")
                }
                Slot::Routes if matrix.holds_indices() => continue,
                Slot::Routes => format!("{slot} must be i32 or i64, not {dtype}"),
                Slot::RouteWeights if dtype.is_integer() || dtype.size() == 1 => {
                    format!("{slot} must be f16, bf16, f32 or f64, not {dtype}")
                }
                Slot::RouteWeights if self.d().dtype() == DType::I32 => {
                    "a weighted sum can't be i32: use another output type".into()
                }
                Slot::A | Slot::B if matrix.holds_indices() => {
                    format!("A and B can't be {dtype}: integer inputs are i8")
                }
                _ if dtype == DType::I64 && slot != Slot::Offsets => {
                    format!("{slot} can't be i64: only indices can")
                }
                Slot::A if sparse.is_some_and(|sparse| sparse != dtype) => {
                    format!("A is {dtype}, but sparse weights take an A of their own type")
                }
                Slot::A if quantised && !matches!(dtype, DType::F16 | DType::Bf16 | DType::F32) => {
                    format!("quantised weights take an A of f16, bf16 or f32, not {dtype}")
                }
                Slot::A | Slot::B
                    if self.block_scaled && !matches!(dtype, DType::Fp8 | DType::Bf8) =>
                {
                    format!("block scales are for fp8 and bf8, but {slot} is {dtype}")
                }
                Slot::ScaleA | Slot::ScaleB if dtype != DType::F32 => {
                    format!("{slot} must be f32, not {dtype}")
                }
                Slot::Offsets if dtype != DType::I32 => format!("{slot} must be i32, not {dtype}"),
                _ if dtype == DType::F64 && (quantised || self.block_scaled) => {
                    format!("scaled blocks are summed in f32, so {slot} can't be f64")
                }
                _ if dtype == DType::F64 && sparse.is_some() => {
                    format!("sparse weights aren't summed in f64, so {slot} can't be f64")
                }
                Slot::C | Slot::Bias if in_integers && !dtype.is_integer() => {
                    format!("{integers}, so {slot} can't be {dtype}")
                }
                Slot::ScaleA | Slot::ScaleB if in_integers => {
                    format!("{integers}, so it has no scales: use another output type")
                }
                Slot::ScaleB if quantised => "quantised weights have scales of their own".into(),
                _ => continue,
            };
            return refuse(reason);
        }
        match self.activation {
            Some(activation) if in_integers && activation != Activation::Relu => {
                refuse(format!("{integers}, so its activation can't be {activation}"))
            }
            _ => Ok(()),
        }
    }
}
