//! The kernels of one device, which JavaScript knows by number.

use anygemm_core::Result;
use anygemm_core::internal::plan::Kernel;
use anygemm_core::internal::target::Target;
use anygemm_shaders::{Binding, emit};
use serde::Serialize;

#[derive(Default)]
pub struct Kernels(Vec<Kernel>);

/// What a pipeline is made from.
#[derive(Serialize)]
pub struct Shader {
    source: String,
    /// The number of each storage binding, and whether it is read-only.
    bindings: Vec<(u32, bool)>,
}

impl Kernels {
    /// Plans that hold the same kernel get the same number, and so share its pipeline.
    pub fn number(&mut self, kernel: &Kernel) -> usize {
        self.0.iter().position(|it| it == kernel).unwrap_or_else(|| {
            self.0.push(*kernel);
            self.0.len() - 1
        })
    }

    pub fn shader(&self, target: &Target, number: usize) -> Result<Shader> {
        let kernel = &self.0[number];
        let bindings = Binding::of(kernel).map(|it| (it.number(), it.is_read_only(kernel)));
        Ok(Shader { source: emit(target, kernel)?.source, bindings: bindings.collect() })
    }
}
