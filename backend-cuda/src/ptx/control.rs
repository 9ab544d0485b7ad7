//! Branches, loops and barriers.

use std::collections::HashMap;
use std::fmt::{self, Display, Formatter};

use super::{Ptx, Value};

/// A place in the kernel.
#[derive(Clone, Copy)]
struct Label(u32);

impl Display for Label {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "$L{}", self.0)
    }
}

/// The way out of a loop.
#[derive(Clone, Copy)]
pub struct Exit(Label);

impl Exit {
    pub fn leave_if(self, condition: Value<'_>) {
        condition.ptx.emit_if(condition, format_args!("bra {}", self.0));
    }
}

impl Ptx {
    fn label(&self) -> Label {
        let labels = &mut self.state.borrow_mut().labels;
        *labels += 1;
        Label(*labels)
    }

    fn place(&self, label: Label) {
        self.line(format_args!("{label}:"));
    }

    /// Writes `body` indented, and then forgets what it computed, since it may not have run.
    fn nested(&self, body: impl FnOnce()) {
        self.state.borrow_mut().blocks.push(HashMap::new());
        body();
        self.state.borrow_mut().blocks.pop();
    }

    /// Runs `body` in the threads where `condition` holds.
    pub fn when(&self, condition: Value<'_>, body: impl FnOnce()) {
        match condition.as_constant() {
            Some(0) => {}
            Some(_) => body(),
            None => {
                let end = self.label();
                self.emit(format_args!("@!{condition} bra {end}"));
                self.nested(body);
                self.place(end);
            }
        }
    }

    /// Runs `then` in the threads where `condition` holds, and `otherwise` in the rest.
    pub fn either(&self, condition: Value<'_>, then: impl FnOnce(), otherwise: impl FnOnce()) {
        match condition.as_constant() {
            Some(0) => otherwise(),
            Some(_) => then(),
            None => {
                let end = self.label();
                self.when(condition, || {
                    then();
                    self.emit(format_args!("bra {end}"));
                });
                self.nested(otherwise);
                self.place(end);
            }
        }
    }

    /// Runs `body` again and again, until it leaves. Kernels unroll what they mean to by themselves.
    pub fn repeat(&self, body: impl FnOnce(Exit)) {
        let (start, end) = (self.label(), self.label());
        self.place(start);
        self.nested(|| {
            self.emit(".pragma \"nounroll\"");
            body(Exit(end));
            self.emit(format_args!("bra {start}"));
        });
        self.place(end);
    }

    /// Runs `body` for `first`, `first + step` and so on, below `end`. It runs at least once.
    pub fn count<'k>(
        &'k self,
        first: Value<'k>,
        end: Value<'k>,
        step: Value<'k>,
        body: impl FnOnce(Value<'k>),
    ) {
        let counter = self.variable(first);
        self.repeat(|exit| {
            body(counter.get());
            counter.set(counter + step);
            exit.leave_if(counter.ge(end));
        });
    }

    /// Waits for the whole block.
    pub fn barrier(&self) {
        self.emit("bar.sync 0");
    }

    /// Waits for the whole wave, and orders its accesses to shared memory.
    pub fn wave_barrier(&self) {
        self.emit("bar.warp.sync 0xffffffff");
    }

    /// Keeps ptxas from moving arithmetic past here, which no barrier does. Only a profiler sees the event.
    pub fn keep_order(&self) {
        self.emit("pmevent 0");
    }

    /// On Hopper a kernel starts before the previous one has ended. Every kernel waits here before
    /// it reads or writes global memory.
    pub fn wait_for_previous_kernel(&self) {
        if self.can.overlap_launches {
            self.emit("griddepcontrol.wait");
        }
    }

    /// Lets the next kernel start, and run as far as its wait.
    pub fn admit_next_kernel(&self) {
        if self.can.overlap_launches {
            self.emit("griddepcontrol.launch_dependents");
        }
    }
}
