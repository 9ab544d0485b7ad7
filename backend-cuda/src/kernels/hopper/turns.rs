//! Two consumers' turns on the tensor cores. Each waits at a barrier of its own, at which the other arrives.

use anygemm_core::internal::specialised::WARPGROUP;

use super::WAVES_PER_GROUP;
use crate::ptx::Value;

pub(super) struct Turns<'k> {
    consumer: Value<'k>,
    mine: Value<'k>,
    others: Value<'k>,
}

impl<'k> Turns<'k> {
    /// `wave` counts from the first consumer's first wave. Barrier 0 is the whole block's.
    pub fn new(wave: Value<'k>) -> Self {
        let consumer = wave / WAVES_PER_GROUP;
        Self { consumer, mine: consumer + 1, others: wave.ptx.u32(2) - consumer }
    }

    pub fn take(&self, guard: Value<'k>) {
        guard.ptx.emit_if(guard, format_args!("bar.sync {}, {}", self.mine, 2 * WARPGROUP));
    }

    pub fn pass(&self, guard: Value<'k>) {
        guard.ptx.emit_if(guard, format_args!("bar.arrive {}, {}", self.others, 2 * WARPGROUP));
    }

    /// Where every turn is taken and passed on, the first consumer is given its first.
    pub fn begin(&self) {
        self.pass(self.consumer.eq(1));
    }

    /// It then takes the one that is left over.
    pub fn end(&self) {
        self.take(self.consumer.eq(0));
    }
}
