//! B and UP as one input, whose rows are theirs in turn.

use anygemm_core::DType;
use anygemm_core::internal::share::RUN;

use super::{Input, Unscaled};
use crate::code::{Code, Index, wgsl};

pub(super) struct Paired<'a> {
    code: &'a Code,
    /// B's and UP's.
    parts: [Box<dyn Input<'a> + 'a>; 2],
    /// In a thread whose rows are all even or all odd, 0 or 1. It loads both parts even so, and decodes the one that it
    /// needs in B's registers. Choosing between two bindings at each load takes up to 1.7 times as long.
    side: Option<Index<'a>>,
}

impl<'a> Paired<'a> {
    pub fn new(
        code: &'a Code,
        parts: [Box<dyn Input<'a> + 'a>; 2],
        side: Option<Index<'a>>,
    ) -> Self {
        let paired = Self { code, parts, side };
        paired.choose(&|it| it.invariants());
        paired
    }

    /// Gives these variables of B's part the values of UP's, in a thread that needs only those.
    fn choose(&self, variables: &dyn Fn(&dyn Input<'a>) -> Vec<String>) {
        let Some(side) = self.side else { return };
        for (own, up) in variables(&*self.parts[0]).iter().zip(&variables(&*self.parts[1])) {
            wgsl!(self.code, "{own} = select({own}, {up}, {side} == 1u);");
        }
    }

    /// The part that has an element, and the element's place in it.
    fn find(&self, [row, k]: [u32; 2]) -> (&dyn Input<'a>, [u32; 2]) {
        (&*self.parts[row as usize % 2], [row / 2, k])
    }

    fn groups(&self, side: usize) -> &dyn Unscaled {
        self.parts[side].unscaled().expect("both sides are alike")
    }
}

impl<'a> Input<'a> for Paired<'a> {
    fn load(&self, slot: u32, k: Index<'a>) {
        self.parts.iter().for_each(|it| it.load(slot, k));
    }

    fn registers(&self, slot: u32) -> Vec<String> {
        self.parts.iter().flat_map(|it| it.registers(slot)).collect()
    }

    fn clear(&self, slot: u32, left: Index<'a>) {
        self.parts.iter().for_each(|it| it.clear(slot, left));
    }

    fn decode(&self, slot: u32, k: Index<'a>) {
        self.choose(&|it| it.registers(slot));
        let used = if self.side.is_some() { 1 } else { 2 };
        self.parts[..used].iter().for_each(|it| it.decode(slot, k));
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
        self.parts[0].unscaled().map(|_| self as &dyn Unscaled)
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
