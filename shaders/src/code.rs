//! The text of a module.

use std::cell::RefCell;
use std::ops::Deref;

use anygemm_core::internal::source::Source;
pub(crate) use anygemm_core::internal::source::{Index, list};
use anygemm_core::internal::target::{Compiler, Wgsl};

use crate::convert::Widening;

/// Appends formatted lines to a [`Code`].
macro_rules! wgsl {
    ($code:expr, $($format:tt)+) => { $code.lines(&format!($($format)+)) };
}
pub(crate) use wgsl;

/// The items of a list, each on a line of its own.
pub(crate) fn on_lines(items: impl Iterator<Item = String>) -> String {
    items.collect::<Vec<_>>().join(",\n")
}

/// A module that is being written.
pub(crate) struct Code {
    pub dialect: Wgsl,
    source: Source,
    called: RefCell<Vec<Widening>>,
}

impl Code {
    pub fn new(dialect: Wgsl) -> Self {
        Self { dialect, source: Source::new("let"), called: RefCell::default() }
    }

    /// The name of a function, which the module will declare at its end.
    pub fn call(&self, function: Widening) -> String {
        let mut called = self.called.borrow_mut();
        if !called.contains(&function) {
            called.push(function);
        }
        function.name()
    }

    /// Whether `bitcast` turns words into `f16`s and back.
    pub fn casts_halves(&self) -> bool {
        self.dialect.f16 && matches!(self.dialect.compiler, Compiler::Naga31 | Compiler::Chromium)
    }

    pub fn is_for_browsers(&self) -> bool {
        self.dialect.compiler.is_a_browsers()
    }

    /// Writes `body`, under `condition` if there is one.
    pub fn only_if(&self, condition: Option<String>, body: impl FnOnce()) {
        match condition {
            Some(condition) => self.block(format!("if {condition}"), body),
            None => body(),
        }
    }

    pub fn finish(self) -> String {
        self.called.take().into_iter().for_each(|function| function.declare(&self));
        self.source.finish()
    }
}

impl Deref for Code {
    type Target = Source;

    fn deref(&self) -> &Source {
        &self.source
    }
}

/// The name of a vector's component.
pub(crate) const fn component(index: u32) -> char {
    ['x', 'y', 'z', 'w'][index as usize]
}
