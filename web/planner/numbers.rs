//! A launch as a list of numbers, which `src/numbers.ts` reads. JSON would take longer to print
//! and to parse, at every `matmul` with a new length, offset or alpha.
//!
//! A list among them starts with its length.

use anygemm_core::DType;
use anygemm_core::internal::operands::Slot;
use serde::Serialize;

#[derive(Default, Serialize)]
pub struct Numbers(pub Vec<f64>);

/// What the numbers of types and of buffers stand for.
#[derive(Serialize)]
pub struct Names {
    dtypes: &'static [DType],
    buffers: Vec<&'static str>,
}

impl Names {
    pub fn new() -> Self {
        let slots = Slot::matrices().chain([Slot::Workspace]).map(Slot::name);
        Self { dtypes: DType::ALL, buffers: ["spare"].into_iter().chain(slots).collect() }
    }
}

impl Numbers {
    pub fn add(&mut self, values: &[u64]) {
        self.0.extend(values.iter().map(|&it| it as f64));
    }

    pub fn list(&mut self, values: impl ExactSizeIterator<Item = f64>) {
        self.0.push(values.len() as f64);
        self.0.extend(values);
    }

    pub fn dtype(&mut self, dtype: DType) {
        self.add(&[DType::ALL.iter().take_while(|&&it| it != dtype).count() as u64]);
    }

    /// One of the launch's buffers, or else the spare one.
    pub fn buffer(&mut self, slot: Option<Slot>) {
        self.add(&[slot.map_or(0, |it| it as u64 + 1)]);
    }
}
