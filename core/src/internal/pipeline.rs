//! Mainloops as lists of steps. An emitter says how to spell a step, and never in what order.
//!
//! A step names a k tile by how far it is `ahead` of the current one. Tile t lives in stage
//! t mod stages. A load past the last tile must stay inside its matrix; what it yields is never
//! multiplied. So every pipeline is right for any number of tiles from one up, and a kernel skips
//! the whole of it when there are none.

use crate::Schedule;

/// One thing that all threads of a block do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// Loads a tile of A and B from global memory into one slot of registers.
    LoadGlobal { ahead: u32, slot: u32 },
    /// Copies one slot to another.
    Move { from: u32, to: u32 },
    /// Makes numbers of a slot that holds that tile: decodes weights, and clears what lies past k.
    Decode { ahead: u32, slot: u32 },
    /// Stores a slot that has been decoded into the tile's stage.
    StoreShared { ahead: u32, slot: u32 },
    /// Starts copying one of several equal parts of a tile from global memory into its stage. The parts
    /// come in order, and are one group of copies.
    CopyAsync { ahead: u32, part: u32, parts: u32 },
    /// Waits until at most `pending` of this thread's groups of copies are unfinished.
    Wait { pending: u32 },
    /// Waits for the whole block.
    Barrier,
    /// Reads one k slice of a tile from its stage into one set of fragments.
    ReadFragments { ahead: u32, slice: u32, set: u32 },
    /// Adds the product of one set of fragments to the accumulators.
    Multiply { set: u32 },
    /// Adds the current tile's sums, times any block scales, to the totals, and clears them.
    Promote,
    /// Something that no result depends on.
    Hint(Hint),
    /// Makes the next tile the current one, and leaves the loop if there is none.
    Advance,
}

/// A step that only changes which wave runs when.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hint {
    /// Waits for the whole block, but not for its accesses to memory.
    Meet,
    RaisePriority,
    LowerPriority,
}

/// A mainloop: `prologue` once, then `body` again and again until an [`Step::Advance`] leaves it.
///
/// Loads come in the order of their tiles, so an emitter may keep a running pointer. The body ends
/// with an `Advance`. Threads may still be reading shared memory when the first ones leave.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pipeline {
    pub prologue: Vec<Step>,
    pub body: Vec<Step>,
    /// Tiles that shared memory holds.
    pub stages: u32,
    /// Tiles that registers hold.
    pub slots: u32,
    /// Sets of fragments.
    pub sets: u32,
}

use Step::*;

impl Pipeline {
    /// The pipeline of `schedule`, if it is one that has a list of steps.
    ///
    /// A tile is multiplied in `slices`, an even number where fragments are read ahead. `depth`
    /// counts the tiles in registers for `prefetch`, and the stages for `multistage`.
    pub fn new(schedule: Schedule, slices: u32, depth: u32) -> Option<Self> {
        match schedule {
            Schedule::Basic => Some(Self::basic(slices)),
            Schedule::Prefetch => Some(Self::prefetch(slices, depth)),
            Schedule::DoubleBuffer => Some(Self::double_buffer(slices)),
            Schedule::Interwave => Some(Self::interwave(slices)),
            Schedule::Multistage => Some(Self::multistage(slices, depth)),
            Schedule::Cooperative | Schedule::Pingpong | Schedule::Cluster | Schedule::Vector => {
                None
            }
        }
    }

    /// `prefetch` for a compiler that waits for all loads at once, as NVIDIA's for Vulkan does. So many `tiles` are
    /// loaded together, as soon as those before them have moved aside. They then have as many steps in which to arrive.
    pub fn in_bursts(slices: u32, tiles: u32) -> Self {
        let load = |first| (0..tiles).map(move |slot| LoadGlobal { ahead: first + slot, slot });
        let set_aside =
            |nth| [Move { from: nth, to: tiles + nth }, Decode { ahead: nth, slot: tiles + nth }];
        let one_tile = |slot| {
            let store = [StoreShared { ahead: 0, slot }, Barrier];
            store.into_iter().chain(multiply_in_turn(slices)).chain([Barrier, Advance])
        };
        let body = (0..tiles).flat_map(set_aside).chain(load(tiles));
        let body = body.chain((tiles..2 * tiles).flat_map(one_tile)).collect();
        Self { prologue: load(0).collect(), body, stages: 1, slots: 2 * tiles, sets: 1 }
    }

    /// The same, but each tile is summed from zero.
    pub fn promoting(mut self) -> Self {
        let with_promote = |step| [Promote, step].into_iter().skip((step != Advance).into());
        self.body = self.body.into_iter().flat_map(with_promote).collect();
        self
    }

    /// The same, but a tile's copies all start with its first part, and so keep no addresses waiting in registers.
    pub fn copying_at_once(mut self) -> Self {
        let whole = |step| match step {
            CopyAsync { ahead, part, .. } => {
                (part == 0).then_some(CopyAsync { ahead, part, parts: 1 })
            }
            _ => Some(step),
        };
        self.body = self.body.into_iter().filter_map(whole).collect();
        self
    }

    /// The same without reading ahead, for a kernel that has no registers for a second set of fragments.
    pub fn reading_late(mut self) -> Self {
        let multiplies = |step: &Step| matches!(step, Multiply { .. });
        let slices = self.body.iter().filter(|it| multiplies(it)).count() as u32;
        for steps in [&mut self.prologue, &mut self.body] {
            steps.retain(|step| !matches!(step, ReadFragments { .. }));
        }
        // The last slice joins the one before it, ahead of the barrier that frees their stage.
        let (mut late, mut slice) = (multiply_in_turn(slices), 0);
        let in_place_of = |step| {
            if !multiplies(&step) {
                return vec![step];
            }
            slice += 1;
            late.by_ref().take(if slice + 1 == slices { 4 } else { 2 }).collect()
        };
        Self { body: self.body.into_iter().flat_map(in_place_of).collect(), sets: 1, ..self }
    }

    /// Steps that go once through the sets of fragments.
    pub const fn turn(&self) -> usize {
        2 * self.sets as usize
    }

    /// How many times `steps` start with the same [`turn`](Self::turn), each `sets` slices further
    /// on. An emitter may write those as a loop.
    pub fn turns(&self, steps: &[Step]) -> u32 {
        let repeats = |(turn, later): &(u32, &[Step])| {
            steps.iter().zip(*later).all(|(&step, &later)| match step {
                ReadFragments { ahead, slice, set } => {
                    later == ReadFragments { ahead, slice: slice + turn * self.sets, set }
                }
                Multiply { .. } => later == step,
                _ => false,
            })
        };
        (0..).zip(steps.chunks_exact(self.turn())).take_while(repeats).count() as u32
    }

    fn basic(slices: u32) -> Self {
        let mut body = [&[LoadGlobal { ahead: 0, slot: 0 }], &store(0, 0)[..], &[Barrier]].concat();
        body.extend(multiply_in_turn(slices).chain([Barrier, Advance]));
        Self { prologue: Vec::new(), body, stages: 1, slots: 1, sets: 1 }
    }

    /// Registers can't be indexed at run time, so the body goes once through all the slots.
    fn prefetch(slices: u32, slots: u32) -> Self {
        let prologue = (0..slots).map(|slot| LoadGlobal { ahead: slot, slot }).collect();
        let one_tile = |slot| {
            (store(0, slot).into_iter())
                .chain([Barrier, LoadGlobal { ahead: slots, slot }])
                .chain(multiply_in_turn(slices))
                .chain([Barrier, Advance])
        };
        Self { prologue, body: (0..slots).flat_map(one_tile).collect(), stages: 1, slots, sets: 1 }
    }

    fn double_buffer(slices: u32) -> Self {
        let first_read = [Barrier, ReadFragments { ahead: 0, slice: 0, set: 0 }];
        let prologue =
            [&[LoadGlobal { ahead: 0, slot: 0 }], &store(0, 0)[..], &first_read].concat();
        let body =
            [vec![LoadGlobal { ahead: 1, slot: 0 }], multiply_ahead(slices, &[], &store(1, 0))]
                .concat();
        Self { prologue, body, stages: 2, slots: 1, sets: 2 }
    }

    /// The waves meet before each slice's products. The last meeting also frees the stage.
    fn interwave(slices: u32) -> Self {
        let one_slice = |slice| {
            let (read, multiply) = (ReadFragments { ahead: 0, slice, set: 0 }, Multiply { set: 0 });
            let meet = if slice + 1 == slices { Barrier } else { Step::Hint(Hint::Meet) };
            [read, meet, Step::Hint(Hint::RaisePriority), multiply, Step::Hint(Hint::LowerPriority)]
        };
        let mut body = [store(0, 0), [Barrier, LoadGlobal { ahead: 1, slot: 0 }]].concat();
        body.extend((0..slices).flat_map(one_slice).chain([Advance]));
        let prologue = vec![LoadGlobal { ahead: 0, slot: 0 }];
        Self { prologue, body, stages: 1, slots: 1, sets: 1 }
    }

    /// A tile's copies are spread among the products, since a wave that starts many at once waits for
    /// their queue. They keep to the first half, so that with two stages they still have time to land.
    fn multistage(slices: u32, stages: u32) -> Self {
        let copy = |ahead, parts| (0..parts).map(move |part| CopyAsync { ahead, part, parts });
        let (fetch, land) = (copy(stages - 1, slices / 2), Wait { pending: stages - 2 });
        let mut prologue: Vec<Step> = (0..stages - 1).flat_map(|ahead| copy(ahead, 1)).collect();
        prologue.extend([land, Barrier, ReadFragments { ahead: 0, slice: 0, set: 0 }]);
        let body = multiply_ahead(slices, &fetch.collect::<Vec<_>>(), &[land]);
        Self { prologue, body, stages, slots: 0, sets: 2 }
    }
}

/// From a slot of registers to the stage of its tile.
const fn store(ahead: u32, slot: u32) -> [Step; 2] {
    [Decode { ahead, slot }, StoreShared { ahead, slot }]
}

/// Reads and multiplies each slice of the current tile.
fn multiply_in_turn(slices: u32) -> impl Iterator<Item = Step> {
    (0..slices).flat_map(|slice| [ReadFragments { ahead: 0, slice, set: 0 }, Multiply { set: 0 }])
}

/// Multiplies each slice while the next is read. Each of the first slices has a step of `fetch`, which
/// asks for a later tile, and `land` puts the next one in shared memory. The barrier comes before the
/// last slice, whose products then hide the first read of the next tile.
fn multiply_ahead(slices: u32, fetch: &[Step], land: &[Step]) -> Vec<Step> {
    let (mut body, mut fetch) = (Vec::new(), fetch.iter());
    for slice in 1..slices {
        body.push(ReadFragments { ahead: 0, slice, set: slice % 2 });
        body.extend(fetch.next());
        body.push(Multiply { set: (slice - 1) % 2 });
    }
    let first_of_next = ReadFragments { ahead: 1, slice: 0, set: 0 };
    body.extend(land);
    body.extend([Barrier, first_of_next, Multiply { set: 1 }, Advance]);
    body
}
