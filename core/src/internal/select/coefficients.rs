//! The numbers of a cost model that no data sheet has.

/// Declares a record of named coefficients, and their values. The program in `tests/costs` fits those
/// to timings, and rewrites them where they stand. Each is positive.
macro_rules! coefficients {
    ($($(#[$doc:meta])+ $name:ident = $value:literal,)+) => {
        #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct Coefficients {
            $($(#[$doc])+ pub $name: f64,)+
        }

        #[allow(clippy::approx_constant, reason = "a fit may land on any value")]
        pub const MODEL: $crate::internal::select::Model = $crate::internal::select::Model {
            #[cfg(not(target_family = "wasm"))]
            names: &[$(stringify!($name)),+],
            values: &[$($value),+],
        };

        impl Coefficients {
            /// `values` has one for each name.
            pub fn new(values: &[f64]) -> &Self {
                &bytemuck::cast_slice(values)[0]
            }
        }
    };
}
pub(super) use coefficients;

/// The coefficients of one architecture's cost model, in order.
#[derive(Debug, Clone, Copy)]
pub struct Model {
    #[cfg(not(target_family = "wasm"))]
    pub names: &'static [&'static str],
    pub values: &'static [f64],
}

/// A maximum with rounded corners: units that are all nearly saturated get in each other's way. The
/// `sharpness` is a power of two.
pub(super) fn slowest<const N: usize>(times: [f64; N], sharpness: u32) -> f64 {
    let doublings = 0..sharpness.ilog2();
    let powers = times.map(|time| doublings.clone().fold(time, |power, _| power * power));
    doublings.fold(powers.iter().sum(), |power: f64, _| power.sqrt())
}

/// `value` if the condition holds, and else nothing.
pub(super) fn when(condition: bool, value: f64) -> f64 {
    if condition { value } else { 0.0 }
}
