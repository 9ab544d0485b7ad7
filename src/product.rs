//! Products of host matrices, in one call.

use anygemm_core::internal::plan::Plan as CorePlan;
use anygemm_core::internal::select;

use crate::{
    Args, Backend, Device, DeviceMatrix, Element, Error, Layout, Matrix, MatrixView, Plan,
    PlanOptions, Problem, Result,
};

impl Device {
    /// `A·B`, with the uploads and the download. Its kernels stay in the device's cache.
    ///
    /// On a device that [`auto`](Self::auto) chose, a type that the GPU lacks is multiplied on the
    /// CPU. A warning is logged, and [`Matrix::backend`] tells.
    #[cfg(not(target_family = "wasm"))]
    pub fn matmul<T: Element>(
        &self,
        a: MatrixView<'_, T>,
        b: MatrixView<'_, T>,
    ) -> Result<Matrix<T::Output>> {
        pollster::block_on(self.matmul_async(a, b))
    }

    /// [`matmul`](Self::matmul), without blocking.
    pub async fn matmul_async<T: Element>(
        &self,
        a: MatrixView<'_, T>,
        b: MatrixView<'_, T>,
    ) -> Result<Matrix<T::Output>> {
        let (m, n) = (a.layout().rows(), b.layout().cols());
        let output = Layout::row_major(T::Output::DTYPE, m, n);
        let problem = Problem::new(a.layout(), b.layout(), output)?;
        let product =
            HostProduct { problem, alpha: 1.0, beta: 0.0, a: a.bytes(), b: b.bytes(), c: &[] };
        let device = product.device(self).await?;
        let mut d = Matrix::zeros(m, n, device.backend())?;
        product.compute(&device, &PlanOptions::new(), d.bytes_mut()).await?;
        Ok(d)
    }
}

/// A product whose inputs are bytes on the host. D is gapless and row-major.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct HostProduct<'a> {
    pub problem: Problem,
    pub alpha: f64,
    pub beta: f64,
    pub a: &'a [u8],
    pub b: &'a [u8],
    /// Ignored if the problem has no C.
    pub c: &'a [u8],
}

/// A [`HostProduct`] on a GPU, ready to launch again.
pub struct Uploaded {
    /// The plan that computed it.
    pub plan: Plan,
    matrices: [DeviceMatrix; 3],
    c: Option<DeviceMatrix>,
    scalars: [f64; 2],
}

impl Uploaded {
    /// The arguments of its launch.
    pub fn args(&self) -> Args<'_> {
        let ([a, b, d], [alpha, beta]) = (&self.matrices, self.scalars);
        let args = Args::new(a, b, d).alpha(alpha).beta(beta);
        self.c.as_ref().map_or(args, |c| args.c(c))
    }
}

impl HostProduct<'_> {
    /// `device`, or the CPU if `device` lacks the types and may fall back.
    pub async fn device(&self, device: &Device) -> Result<Device> {
        let general = device.engine().target().map(|target| select::general(target, &self.problem));
        match general {
            Some(Err(Error::Unsupported(why)))
                if device.may_fall_back() && cfg!(feature = "cpu") =>
            {
                log::warn!("multiplying on the CPU instead of {device}: {why}");
                Device::builder().backend(Backend::Cpu).open_async().await
            }
            _ => Ok(device.clone()),
        }
    }

    /// Fills `d`. The CPU reads the inputs where they are, and so uploads nothing.
    pub async fn compute(
        &self,
        device: &Device,
        options: &PlanOptions,
        d: &mut [u8],
    ) -> Result<Option<Uploaded>> {
        #[cfg(feature = "cpu")]
        if device.backend() == Backend::Cpu {
            crate::plan::check_cpu_options(options)?;
            return crate::cpu::compute(self, d).map(|()| None);
        }
        let uploaded = self.upload(device, options).await?;
        uploaded.plan.launch(uploaded.args())?;
        let [.., output] = &uploaded.matrices;
        output.buffer().read_async(0, d).await?;
        Ok(Some(uploaded))
    }

    async fn upload(&self, device: &Device, options: &PlanOptions) -> Result<Uploaded> {
        let a = device.upload_bytes(self.a, self.problem.a())?;
        let b = device.upload_bytes(self.b, self.problem.b())?;
        let c = self.problem.c().map(|c| device.upload_bytes(self.c, c)).transpose()?;
        let d = device.zeros(self.problem.d().dtype(), self.problem.m(), self.problem.n())?;
        // An upload drops what lies before a matrix, and so may change its alignment.
        let problem = Problem::new(a.layout(), b.layout(), d.layout())?;
        let problem = c.as_ref().map_or(Ok(problem), |c| problem.with_c(c.layout()))?;
        let problem = problem.with_tf32(self.problem.tf32());
        let plan = device.plan_by(CorePlan::exact, &problem, options).await?;
        Ok(Uploaded { plan, matrices: [a, b, d], c, scalars: [self.alpha, self.beta] })
    }
}

#[cfg(all(test, feature = "cpu", feature = "wgpu"))]
mod tests {
    use super::*;

    #[test]
    fn only_a_device_that_auto_chose_falls_back_for_a_type() {
        let builder = Device::builder().minimal(true).tuning_file(None);
        let lacking_f64 = |passed_over| {
            let engine = pollster::block_on(crate::wgpu::open(&builder, true)).unwrap();
            Device::built(&builder, Backend::Wgpu, engine, passed_over)
        };
        let (auto, named) = (lacking_f64(Some(Vec::new())), lacking_f64(None));
        let wide = MatrixView::row_major(&[3.0_f64], 1, 1).unwrap();
        let d = auto.matmul(wide, wide).unwrap();
        assert_eq!((d.backend(), d[(0, 0)]), (Backend::Cpu, 9.0));
        assert!(matches!(named.matmul(wide, wide), Err(Error::Unsupported(_))));

        let narrow = MatrixView::row_major(&[3.0_f32], 1, 1).unwrap();
        assert_eq!(auto.matmul(narrow, narrow).unwrap().backend(), Backend::Wgpu);
    }
}
