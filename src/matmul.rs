//! Products of host matrices, in one call.

use anygemm_core::internal::arrays::result_of_layouts;
use anygemm_core::internal::operands::{Slot, Slots};

use crate::host::HostBuffer;
use crate::product::HostProduct;
use crate::{
    Activation, Compute, DType, Device, Element, Layout, Matrix, MatrixView, Multiplies, Operand,
    PlanOptions, Problem, Result,
};

impl Device {
    /// `A·B`, with the uploads and the download. Batches broadcast. Its kernels stay in the device's
    /// cache. [`Matmul`] has the other terms of a product.
    ///
    /// On a device that [`auto`](Self::auto) chose, a type that the GPU lacks is multiplied on the
    /// CPU. A warning is logged, and [`Matrix::backend`] tells.
    #[cfg(not(target_family = "wasm"))]
    pub fn matmul<'a, T: Element>(
        &self,
        a: impl Into<MatrixView<'a, T>>,
        b: impl Multiplies<'a, T>,
    ) -> Result<Matrix<T::Output>> {
        Matmul::new(a, b).run(self)
    }

    /// [`matmul`](Self::matmul), without blocking.
    pub async fn matmul_async<'a, T: Element>(
        &self,
        a: impl Into<MatrixView<'a, T>>,
        b: impl Multiplies<'a, T>,
    ) -> Result<Matrix<T::Output>> {
        Matmul::new(a, b).run_async(self).await
    }
}

/// `D = activation(alpha · A·B + beta · C + bias)` on host data, in one call.
///
/// Each matrix has a type of its own. [`Problem`] has the rules for their shapes.
///
/// ```
/// use anygemm::{Activation, Device, Matmul, MatrixView};
///
/// let x = MatrixView::row_major(&[1.0_f32, 2.0], 1, 2)?;
/// let weights = MatrixView::col_major(&[3.0_f32, 4.0, -5.0, -6.0], 2, 2)?;
/// let bias = MatrixView::row_major(&[0.5_f32, 0.5], 1, 2)?;
/// let layer = Matmul::new(x, weights).bias(bias).activation(Activation::Relu);
/// assert_eq!(layer.run::<f32>(&Device::auto()?)?.as_slice(), [11.5, 0.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone, Copy)]
#[must_use]
pub struct Matmul<'a> {
    inputs: Slots<(HostBuffer<'a>, Layout)>,
    alpha: f64,
    beta: Option<f64>,
    activation: Option<Activation>,
    block_scaled: bool,
    compute: Compute,
    invariant: bool,
}

impl<'a> Matmul<'a> {
    /// `D = A·B`.
    pub fn new<A: Element>(a: impl Into<MatrixView<'a, A>>, b: impl Operand<'a>) -> Self {
        let (inputs, activation) = (Slots::default(), None);
        Self {
            inputs,
            alpha: 1.0,
            beta: None,
            activation,
            block_scaled: false,
            compute: Compute::Exact,
            invariant: false,
        }
        .with(Slot::A, a.into())
        .with(Slot::B, b)
    }

    fn with(self, slot: Slot, matrix: impl Operand<'a>) -> Self {
        Self { inputs: self.inputs.with(slot, matrix.parts()), ..self }
    }

    /// Scales the product.
    pub fn alpha(self, alpha: f64) -> Self {
        Self { alpha, ..self }
    }

    /// Scales C, which is otherwise added as it is.
    pub fn beta(self, beta: f64) -> Self {
        Self { beta: Some(beta), ..self }
    }

    /// Adds a matrix, such as a residual.
    pub fn c<C: Element>(self, c: impl Into<MatrixView<'a, C>>) -> Self {
        self.with(Slot::C, c.into())
    }

    /// Adds a bias: 1×n for a value to each column, m×1 for one to each row, or 1×1.
    pub fn bias<T: Element>(self, bias: impl Into<MatrixView<'a, T>>) -> Self {
        self.with(Slot::Bias, bias.into())
    }

    /// Applies a function to each element, last of all.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation: Some(activation), ..self }
    }

    /// Scales A: 1×1 for all of it, or m×1 for each row.
    pub fn scale_a(self, scale: impl Into<MatrixView<'a, f32>>) -> Self {
        self.with(Slot::ScaleA, scale.into())
    }

    /// Scales B: 1×1 for all of it, or 1×n for each column.
    pub fn scale_b(self, scale: impl Into<MatrixView<'a, f32>>) -> Self {
        self.with(Slot::ScaleB, scale.into())
    }

    /// Scales 8-bit floats by blocks, as [`Problem::with_block_scales`] does.
    pub fn block_scales(
        self,
        of_a: impl Into<MatrixView<'a, f32>>,
        of_b: impl Into<MatrixView<'a, f32>>,
    ) -> Self {
        Self { block_scaled: true, ..self }.scale_a(of_a).scale_b(of_b)
    }

    /// Shares out the rows of A among the matrices of B: `offsets[g]..offsets[g + 1]` belong to
    /// matrix g, as in [`Problem::grouped`]. Rows that no group has are zeros in D.
    pub fn groups(self, offsets: &'a [i32]) -> Self {
        let layout = Layout::row_major(DType::I32, 1, offsets.len());
        let offsets = (HostBuffer::slice(offsets), layout);
        Self { inputs: self.inputs.with(Slot::Offsets, offsets), ..self }
    }

    /// Multiplies each element, after its activation, by that of `alpha · A·UP`. UP is like B: see
    /// [`Problem::with_up`].
    pub fn gate_by(self, up: impl Operand<'a>) -> Self {
        self.with(Slot::Up, up)
    }

    /// Adds a bias to UP's product.
    pub fn up_bias<T: Element>(self, bias: impl Into<MatrixView<'a, T>>) -> Self {
        self.with(Slot::UpBias, bias.into())
    }

    /// Scales UP as B is scaled: as a whole, by columns, or by blocks.
    pub fn up_scale(self, scale: impl Into<MatrixView<'a, f32>>) -> Self {
        self.with(Slot::UpScale, scale.into())
    }

    /// Multiplies each row by t of B's matrices, which m×t `routes` of i32 or i64 name. D has a row for each
    /// of those slots, as in [`Problem::routed`].
    pub fn routes<T: Element>(self, routes: impl Into<MatrixView<'a, T>>) -> Self {
        self.with(Slot::Routes, routes.into())
    }

    /// Sums each row's slots by m×t `weights`, so that D has m rows, as in [`Problem::routed_sum`].
    pub fn route_weights<T: Element>(self, weights: impl Into<MatrixView<'a, T>>) -> Self {
        self.with(Slot::RouteWeights, weights.into())
    }

    /// Lets tensor cores read f32 inputs as tf32, with 10 bits of mantissa.
    pub fn tf32(self, allowed: bool) -> Self {
        match (allowed, self.compute) {
            (true, _) => self.compute(Compute::Tf32),
            (false, Compute::Tf32) => self.compute(Compute::Exact),
            (false, _) => self,
        }
    }

    /// Lets A and a dense B be converted, where that is faster.
    pub fn compute(self, compute: Compute) -> Self {
        Self { compute, ..self }
    }

    /// Gives a row the same bits whatever the other rows, as [`PlanOptions::invariant`] does.
    pub fn invariant(self, invariant: bool) -> Self {
        Self { invariant, ..self }
    }

    /// Uploads the inputs, multiplies them and downloads a result of type `D`. Like
    /// [`Device::matmul`], it may fall back to the CPU.
    #[cfg(not(target_family = "wasm"))]
    pub fn run<D: Element>(&self, device: &Device) -> Result<Matrix<D>> {
        pollster::block_on(self.run_async(device))
    }

    /// [`run`](Self::run), without blocking.
    pub async fn run_async<D: Element>(&self, device: &Device) -> Result<Matrix<D>> {
        let problem = self.problem(D::DTYPE)?;
        let bytes = self.inputs.iter().map(|(slot, (source, _))| Ok((slot, source.bytes()?)));
        let bytes: Slots<_> = bytes.collect::<Result<_>>()?;
        let inputs = bytes.map(AsRef::as_ref);
        let beta = self.beta.unwrap_or(problem.c().is_some().into());
        let product = HostProduct { problem, alpha: self.alpha, beta, inputs };
        let device = product.device(device).await?;
        let mut d = Matrix::zeros(problem.d(), device.backend())?;
        product
            .compute(&device, &PlanOptions::new().invariant(self.invariant), d.bytes_mut())
            .await?;
        Ok(d)
    }

    fn problem(&self, output: DType) -> Result<Problem> {
        let layouts = self.inputs.map(|it| it.1);
        let d = result_of_layouts(&layouts, output);
        let problem =
            Problem::of(layouts.with(Slot::D, d), self.block_scaled)?.with_compute(self.compute);
        self.activation.map_or(Ok(problem), |it| problem.with_activation(it))
    }
}

impl std::fmt::Debug for Matmul<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let layouts = self.inputs.iter().map(|(slot, (_, layout))| (slot, layout));
        f.debug_tuple("Matmul").field(&layouts.collect::<Vec<_>>()).finish_non_exhaustive()
    }
}
