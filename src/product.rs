//! A product of bytes on the host, and its way to a device.

use anygemm_core::internal::Operation;
use anygemm_core::internal::launch::Slot;
use anygemm_core::internal::operands::Slots;
use anygemm_core::internal::plan::Plan as CorePlan;
use anygemm_core::internal::select;

use crate::{
    Args, Backend, Device, DeviceMatrix, Error, Import, Plan, PlanOptions, Problem, Result,
};

/// A product whose inputs are bytes on the host. D is gapless and row-major.
#[derive(Clone, Copy)]
#[allow(missing_docs)]
pub struct HostProduct<'a> {
    pub problem: Problem,
    pub alpha: f64,
    pub beta: f64,
    /// The buffer of each matrix that the problem has, but for D.
    pub inputs: Slots<&'a [u8]>,
}

/// A [`HostProduct`] on a GPU, ready to launch again.
pub struct Uploaded {
    /// The plan that computed it.
    pub plan: Plan,
    matrices: Slots<DeviceMatrix>,
    scalars: [f64; 2],
}

impl Uploaded {
    /// The arguments of its launch.
    pub fn args(&self) -> Args<'_> {
        Args::of(&self.matrices).alpha(self.scalars[0]).beta(self.scalars[1])
    }
}

impl HostProduct<'_> {
    /// `device`, or the CPU if `device` lacks the types and may fall back.
    pub async fn device(&self, device: &Device) -> Result<Device> {
        let target =
            device.engine().target().filter(|_| self.problem.operation() == Operation::Product);
        let general = target.map(|target| select::general(target, &self.problem));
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
        self.compute_uploaded(device, options, None, d).await.map(Some)
    }

    /// Fills `d` from buffers of the device. Given `weights`, B's bytes are packed from those instead.
    pub async fn compute_uploaded(
        &self,
        device: &Device,
        options: &PlanOptions,
        weights: Option<&Import<'_>>,
        d: &mut [u8],
    ) -> Result<Uploaded> {
        let uploaded = self.upload(device, options, weights).await?;
        uploaded.plan.launch(uploaded.args())?;
        uploaded.matrices[Slot::D].buffer().read_async(0, d).await?;
        Ok(uploaded)
    }

    async fn upload(
        &self,
        device: &Device,
        options: &PlanOptions,
        weights: Option<&Import<'_>>,
    ) -> Result<Uploaded> {
        let place = |(slot, &layout)| match (slot, weights) {
            (Slot::D, _) => Ok((slot, device.blank(layout)?)),
            (Slot::B, Some(weights)) => {
                Ok((slot, DeviceMatrix::new(device.import(weights)?.buffer(), layout)?))
            }
            _ => Ok((slot, device.upload_bytes(self.inputs[slot], layout)?)),
        };
        let matrices: Slots<_> = self.problem.matrices().map(place).collect::<Result<_>>()?;
        // An upload drops what lies before a matrix, and so may change its alignment.
        let problem = self.problem.over(matrices.map(DeviceMatrix::layout))?;
        let plan = device.plan_by(CorePlan::exact, &problem, options).await?;
        Ok(Uploaded { plan, matrices, scalars: [self.alpha, self.beta] })
    }
}

#[cfg(all(test, feature = "cpu", feature = "wgpu"))]
mod tests {
    use super::*;
    use crate::MatrixView;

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
