//! The text of a kernel.

use std::f64::consts::LOG2_E;
use std::ops::Deref;

use anygemm_core::DType;
use anygemm_core::internal::formula::{Formula, Operation};
use anygemm_core::internal::index::Int;
use anygemm_core::internal::smem::SmemTile;
use anygemm_core::internal::source::{Index, Source, list};

/// Appends formatted lines to a [`Code`].
macro_rules! cpp {
    ($code:expr, $($format:tt)+) => { $code.lines(&format!($($format)+)) };
}
pub(crate) use cpp;

/// C++ that is being written.
pub struct Code(Source);

impl Default for Code {
    fn default() -> Self {
        Self(Source::new("const u32"))
    }
}

impl Deref for Code {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.0
    }
}

impl Code {
    pub fn finish(self) -> String {
        self.0.finish()
    }

    /// Core's arithmetic on floats, with a constant for each operation.
    pub fn formula(&self, dtype: DType) -> Formula<'_> {
        Formula::new(dtype, spell).in_steps(self, "const auto")
    }

    /// One of the parts in `cpp/`.
    pub fn part(&self, text: &str) {
        self.verbatim("\n");
        self.verbatim(text);
    }

    pub fn constants(&self, constants: &[(&str, u32)]) {
        cpp!(
            self,
            "\nconstexpr u32 {};",
            list(constants.iter().map(|(name, value)| format!("{name} = {value}")))
        );
    }

    pub fn flags(&self, flags: &[(&str, bool)]) {
        cpp!(
            self,
            "constexpr bool {};",
            list(flags.iter().map(|(name, value)| format!("{name} = {value}")))
        );
    }

    /// A function that gives some of core's index arithmetic, as an array.
    pub fn function<const N: usize>(&self, signature: &str, results: [Index<'_>; N]) {
        self.block(format!("\nDEVICE Array<u32, {N}> {signature}"), || {
            cpp!(self, "return {{{}}};", self.bound("result", &results));
        });
    }

    /// Declares each value under a name of its own, and lists those.
    pub fn bound(&self, prefix: &str, values: &[Index<'_>]) -> String {
        list(
            (0..)
                .zip(values)
                .map(|(index, value)| value.bind(format!("{prefix}{index}")).to_string()),
        )
    }

    /// A function that gives the address of the element at `row` and `k`, in one `copy` of a tile whose
    /// first starts at `offset` in shared memory.
    pub fn smem_function(&self, signature: &str, tile: &SmemTile, offset: u32, copy: Index<'_>) {
        self.block(format!("DEVICE static char* {signature}"), || {
            let element = tile.offset(self.named("row"), self.named("k")).times(tile.dtype.size());
            cpp!(
                self,
                "return smem + {};",
                (copy.times(tile.size()).plus(offset) + element).bind("byte")
            );
        });
    }
}

fn spell(dtype: DType, operation: Operation<'_>) -> String {
    match (operation, dtype) {
        (Operation::Number(value), _) => format!("{dtype}({value:?})"),
        (Operation::IfNegative { x, then, otherwise }, _) => {
            format!("{x} < 0 ? {then} : {otherwise}")
        }
        (Operation::Abs(x), DType::F64) => format!("__builtin_fabs({x})"),
        (Operation::Abs(x), _) => format!("__builtin_fabsf({x})"),
        (Operation::Recip(x), DType::F64) => format!("1 / {x}"),
        (Operation::Recip(x), _) => format!("__builtin_amdgcn_rcpf({x})"),
        (Operation::Exp(x), _) => format!("__builtin_amdgcn_exp2f({x} * f32({LOG2_E:?}))"),
        (Operation::MulAdd([x, factor, term]), _) => format!("mad({x}, {factor}, {term})"),
    }
}
