//! B and UP as one input, whose rows are theirs in turn.

use anygemm_core::DType;
use anygemm_core::internal::share::RUN;

use super::{Input, Unscaled};
use crate::code::Index;

/// B's part and UP's. Or one, which reads either, if the thread's rows are all even or all odd.
pub(super) struct Paired<'a>(pub Vec<Box<dyn Input<'a> + 'a>>);

impl<'a> Paired<'a> {
    /// The part that has an element, and the element's place in it.
    fn find(&self, [row, k]: [u32; 2]) -> (&dyn Input<'a>, [u32; 2]) {
        (&*self.0[row as usize % 2], [row / 2, k])
    }

    fn groups(&self, side: usize) -> &dyn Unscaled {
        self.0[side].unscaled().expect("both sides are alike")
    }
}

impl<'a> Input<'a> for Paired<'a> {
    fn load(&self, slot: u32, k: Index<'a>) {
        self.0.iter().for_each(|it| it.load(slot, k));
    }

    fn registers(&self, slot: u32) -> Vec<String> {
        self.0.iter().flat_map(|it| it.registers(slot)).collect()
    }

    fn clear(&self, slot: u32, left: Index<'a>) {
        self.0.iter().for_each(|it| it.clear(slot, left));
    }

    fn decode(&self, slot: u32, k: Index<'a>) {
        self.0.iter().for_each(|it| it.decode(slot, k));
    }

    fn factor(&self, slot: u32, at: [u32; 2], to: DType) -> String {
        let (part, at) = self.find(at);
        part.factor(slot, at, to)
    }

    fn entries(&self, slot: u32, at: [u32; 2]) -> Option<String> {
        let (part, at) = self.find(at);
        part.entries(slot, at)
    }

    fn unscaled(&self) -> Option<&dyn Unscaled> {
        self.0[0].unscaled().map(|_| self as &dyn Unscaled)
    }

    fn whole_run(&self, slot: u32, at: [u32; 2], extent: [u32; 2], to: DType) -> Option<String> {
        let (part, at) = self.find(at);
        (extent[0] < RUN).then(|| part.whole_run(slot, at, extent, to)).flatten()
    }
}

impl Unscaled for Paired<'_> {
    fn depth(&self) -> u32 {
        self.groups(0).depth()
    }

    fn has_mins(&self) -> bool {
        self.groups(0).has_mins()
    }

    fn group(&self, [row, k]: [u32; 2]) -> String {
        self.groups(row as usize % 2).group([row / 2, k])
    }

    fn bias(&self, k: u32) -> u32 {
        self.groups(0).bias(k)
    }
}
