//! The pass that writes a table of the groups' tiles, so that no block searches for its own.
//!
//! The table has an entry of four words for each row of tiles that the groups can have: the group, its first row,
//! the row at which it ends, and the rows of tiles above it. Entries that are left over have no rows.
//!
//! Given routes, the pass first counts each expert's pairs, and after the table it writes the pairs in the order
//! of their experts. Those of one expert are in no fixed order, on which no sum depends. Pairs that none of its
//! experts has are left out, and in their place the order ends with the number of pairs.
//!
//! The kernel has only integers, so it is written here, once.

use super::batch::{Groups, divide};
use super::index::Int;
use super::source::{Index, Source};
use crate::DType;

pub const ENTRY_WORDS: u32 = 4;
/// The groups that a block takes at a time, one for each of its first threads.
const ROUND: u32 = CLUMP * CLUMP;
/// A scan adds up within clumps of so many values, and then adds up the clumps.
const CLUMP: u32 = 16;
/// The routes whose loads a thread has in flight.
const LOADS: u32 = 8;

/// The first word of each array in shared memory.
const COUNTS: u32 = 0;
const STARTS: u32 = ROUND;
const ENDS: u32 = 2 * ROUND;
const ABOVE: u32 = 3 * ROUND;
const VALUES: u32 = 4 * ROUND;
const CLUMPS: u32 = 5 * ROUND;

/// The threads of a block, as one language has them.
pub trait Threads {
    type Word: Int;

    /// The thread's index in the block, the block's in the grid, and the grid's blocks.
    fn place(&self) -> [Self::Word; 3];

    fn comment(&self, text: &str);

    /// Computes a value now, under a name that nothing else in its scope has.
    fn bind(&self, name: &str, value: Self::Word) -> Self::Word;

    fn variable(&self, name: &str, initial: Self::Word) -> Self::Word;

    fn set(&self, variable: Self::Word, value: Self::Word);

    /// Runs `body` if `value < bound`.
    fn when_below(&self, value: Self::Word, bound: Self::Word, body: &dyn Fn());

    /// Runs `body` for the first of `range`, and then by `step` while that is below the second. It may never run.
    fn count(
        &self,
        name: &str,
        range: [Self::Word; 2],
        step: Self::Word,
        body: &dyn Fn(Self::Word),
    );

    fn barrier(&self);

    fn shared(&self, word: Self::Word) -> Self::Word;

    fn set_shared(&self, word: Self::Word, value: Self::Word);

    /// Adds one to a word of shared memory, atomically. It gives what was there, under this name.
    fn increment(&self, name: &str, word: Self::Word) -> Self::Word;

    /// The offset or the route in this row and column, as [32 bits](super::batch::narrow_index).
    fn read(&self, at: [Self::Word; 2]) -> Self::Word;

    /// Writes a word of the table, or of the order after it.
    fn write(&self, word: Self::Word, value: Self::Word);
}

/// The threads of WGSL and of C++. An emitter declares the functions that these call, and the names of their `place`.
pub struct Written<'a> {
    pub source: &'a Source,
    /// What declares a variable `u32`.
    pub keyword: &'static str,
}

impl<'a> Threads for Written<'a> {
    type Word = Index<'a>;

    fn place(&self) -> [Index<'a>; 3] {
        ["thread_index", "block_index", "blocks"].map(|name| self.source.named(name))
    }

    fn comment(&self, text: &str) {
        self.source.lines(&format!("// {text}"));
    }

    fn bind(&self, name: &str, value: Index<'a>) -> Index<'a> {
        value.bind(name)
    }

    fn variable(&self, name: &str, initial: Index<'a>) -> Index<'a> {
        self.source.lines(&format!("{} {name} = {initial};", self.keyword));
        self.source.named(name)
    }

    fn set(&self, variable: Index<'a>, value: Index<'a>) {
        self.source.lines(&format!("{variable} = {value};"));
    }

    fn when_below(&self, value: Index<'a>, bound: Index<'a>, body: &dyn Fn()) {
        self.source.block(format!("if (({value}) < {bound})"), body);
    }

    fn count(
        &self,
        name: &str,
        [first, end]: [Index<'a>; 2],
        step: Index<'a>,
        body: &dyn Fn(Index<'a>),
    ) {
        let head =
            format!("for ({} {name} = {first}; {name} < {end}; {name} += {step})", self.keyword);
        self.source.block(head, || body(self.source.named(name)));
    }

    fn barrier(&self) {
        self.source.lines("barrier();");
    }

    fn shared(&self, word: Index<'a>) -> Index<'a> {
        self.source.named(format!("get_shared({word})"))
    }

    fn set_shared(&self, word: Index<'a>, value: Index<'a>) {
        self.source.lines(&format!("set_shared({word}, {value});"));
    }

    fn increment(&self, name: &str, word: Index<'a>) -> Index<'a> {
        self.source.named(format!("increment({word})")).bind(name)
    }

    fn read(&self, [row, col]: [Index<'a>; 2]) -> Index<'a> {
        self.source.named(format!("read_index({row}, {col})"))
    }

    fn write(&self, word: Index<'a>, value: Index<'a>) {
        self.source.lines(&format!("write_word({word}, {value});"));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tabulate {
    /// The type of the routes, if it reads those and not offsets.
    pub routes: Option<DType>,
    pub threads: u32,
}

impl Tabulate {
    pub const SMEM_WORDS: u32 = CLUMPS + CLUMP;
    pub const LEAST_THREADS: u32 = ROUND;

    /// Blocks share out the words that a round writes, as one multiprocessor scatters them slowly. Each repeats
    /// the counting, so more rounds are no reason for more blocks.
    pub fn blocks(&self, groups: &Groups<u32>) -> u32 {
        const WORDS_PER_BLOCK: u32 = 2048;
        const MOST_BLOCKS: u32 = 16;
        let pairs = if self.routes.is_some() { groups.pairs() } else { 0 };
        let in_round = (groups.table_words + pairs) / self.steps(groups)[0].max(1);
        (in_round / WORDS_PER_BLOCK).next_power_of_two().min(MOST_BLOCKS)
    }

    /// The rounds of a block, and the turns in which its threads sweep the routes in each.
    pub fn steps(&self, groups: &Groups<u32>) -> [u32; 2] {
        match self.routes {
            Some(_) => [
                (groups.end - groups.first).div_ceil(ROUND),
                2 * apart(groups)[1].div_ceil(self.threads),
            ],
            None => [groups.end.div_ceil(ROUND), 0],
        }
    }

    /// The kernel, for tiles of `tile_rows`.
    pub fn kernel<T: Threads>(&self, threads: &T, groups: Groups<T::Word>, tile_rows: T::Word) {
        let [thread, block, blocks] = threads.place();
        let pass = Pass { threads, groups, width: self.threads, thread, block, blocks };
        let (zero, sorts) = (thread.constant(0), self.routes.is_some());
        let first_row = if sorts {
            zero
        } else {
            groups.row(threads.bind("first_offset", threads.read([zero; 2])))
        };
        let (rows, tiles) = (threads.variable("rows", first_row), threads.variable("tiles", zero));
        // An offset is taken as at least every one before it, even those of other passes.
        let range = [if sorts { groups.first } else { zero }, groups.end];
        threads.count("base", range, zero.constant(ROUND), &|base| {
            let [start, end] =
                if sorts { pass.count_pairs(base, rows) } else { pass.read_offsets(base, rows) };
            let own = (end - start + tile_rows).beyond(zero.constant(1)) / tile_rows;
            let before = threads.bind("before", tiles);
            let own = threads.bind("own_tiles", (base + thread).if_below(groups.first, zero, own));
            let above = pass.scan("above", own, tiles, |x, y| x + y);
            pass.in_round(&|| {
                for (array, value) in
                    [(COUNTS, start), (STARTS, start), (ENDS, end), (ABOVE, above)]
                {
                    threads.set_shared(thread.plus(array), value);
                }
            });
            threads.barrier();
            pass.write_entries(base, [before, tiles]);
            if sorts {
                pass.place_pairs(base);
            }
            threads.barrier();
        });
        threads.comment("What is left over.");
        pass.share_out("spare", [tiles.times(ENTRY_WORDS), groups.table_words], &|word| {
            threads.write(word, zero)
        });
        if sorts {
            let pairs = pass.pairs();
            pass.share_out("last", [rows, pairs], &|place| {
                threads.write(groups.table_words + place, pairs)
            });
        }
    }
}

/// The rows and the pairs from one of a thread's routes to its next. Its routes are all in the same slot, and so
/// share one division, which takes twenty instructions.
fn apart<I: Int>(groups: &Groups<I>) -> [I; 2] {
    let rows = groups.rows.plus(LOADS - 1).over(LOADS);
    [rows, rows * groups.slots]
}

/// One thread's view of the pass.
struct Pass<'t, T: Threads> {
    threads: &'t T,
    groups: Groups<T::Word>,
    /// The threads of a block.
    width: u32,
    thread: T::Word,
    block: T::Word,
    blocks: T::Word,
}

impl<T: Threads> Pass<'_, T> {
    fn pairs(&self) -> T::Word {
        self.groups.rows * self.groups.slots
    }

    /// Runs `body` in the threads that have a group.
    fn in_round(&self, body: &dyn Fn()) {
        self.threads.when_below(self.thread, self.thread.constant(ROUND), body);
    }

    /// Runs `body` on each number in a range, in some thread of the grid.
    fn share_out(&self, name: &str, [first, end]: [T::Word; 2], body: &dyn Fn(T::Word)) {
        let own = first + self.block.times(self.width) + self.thread;
        self.threads.count(name, [own, end], self.blocks.times(self.width), body);
    }

    /// Joins the variable `total` with the `value` of each earlier thread of the round, and then moves it on by
    /// those of all. Joining with zero changes nothing.
    fn scan(
        &self,
        name: &str,
        value: T::Word,
        total: T::Word,
        join: fn(T::Word, T::Word) -> T::Word,
    ) -> T::Word {
        let Self { threads, thread, .. } = *self;
        let (zero, clump) = (thread.constant(0), thread.over(CLUMP));
        // The first so many values from a word on.
        let fold = |part: &str, first: T::Word, count: T::Word| {
            (0..CLUMP).fold(zero, |sum, nth| {
                let term =
                    zero.constant(nth).if_below(count, threads.shared(first.plus(nth)), zero);
                threads.bind(&format!("{name}_{part}{nth}"), join(sum, term))
            })
        };
        let earlier = threads.variable(name, total);
        self.in_round(&|| threads.set_shared(thread.plus(VALUES), value));
        threads.barrier();
        self.in_round(&|| {
            let within = fold("within", clump.times(CLUMP).plus(VALUES), thread.modulo(CLUMP));
            threads.set(earlier, join(earlier, within));
            threads.when_below(zero.constant(CLUMP - 2), thread.modulo(CLUMP), &|| {
                threads.set_shared(clump.plus(CLUMPS), join(within, value));
            });
        });
        threads.barrier();
        threads.set(earlier, join(earlier, fold("clumps", zero.constant(CLUMPS), clump)));
        threads.set(total, join(total, fold("all", zero.constant(CLUMPS), zero.constant(CLUMP))));
        threads.bind(&format!("{name}_own"), earlier)
    }

    /// The rows of the thread's group, from its offset.
    fn read_offsets(&self, base: T::Word, rows: T::Word) -> [T::Word; 2] {
        let Self { threads, groups, thread, .. } = *self;
        let (zero, greater) = (thread.constant(0), |x: T::Word, y: T::Word| x.if_below(y, y, x));
        let offset = threads
            .bind("offset", threads.read([zero, (base + thread).plus(1).at_most(groups.end)]));
        let row = threads.bind("row", groups.row(offset));
        let start = self.scan("start", row, rows, greater);
        [
            start,
            threads.bind("end", (base + thread).if_below(groups.end, greater(start, row), start)),
        ]
    }

    /// The places of the pairs of the thread's expert, in the order.
    fn count_pairs(&self, base: T::Word, rows: T::Word) -> [T::Word; 2] {
        let Self { threads, thread, .. } = *self;
        threads.comment("Count the pairs of each expert.");
        self.in_round(&|| threads.set_shared(thread.plus(COUNTS), thread.constant(0)));
        threads.barrier();
        let all = [base.constant(0), (self.groups.end - base).at_most(base.constant(ROUND))];
        self.each_pair(base, all, &|_, expert| {
            _ = threads.increment("counted", expert.plus(COUNTS))
        });
        threads.barrier();
        let count = threads.bind("count", threads.shared(thread.modulo(ROUND).plus(COUNTS)));
        let start = self.scan("start", count, rows, |x, y| x + y);
        [start, threads.bind("end", start + count)]
    }

    fn place_pairs(&self, base: T::Word) {
        let Self { threads, groups, block, blocks, .. } = *self;
        threads.comment("Place the pairs of this block's experts.");
        // Each block has a run of the experts. A remainder would cost a division for each pair.
        let experts = (groups.end - base).at_most(base.constant(ROUND));
        let [first, end] = [("own_first", block), ("own_end", block.plus(1))]
            .map(|(name, it)| threads.bind(name, it * experts / blocks));
        self.each_pair(base, [first, end], &|pair, expert| {
            let place = threads.increment("place", expert.plus(COUNTS));
            threads.write(groups.table_words + place, pair);
        });
    }

    /// Runs `body` on each pair whose expert's place in the round is in a range, with that place.
    fn each_pair(&self, base: T::Word, [low, high]: [T::Word; 2], body: &dyn Fn(T::Word, T::Word)) {
        let Self { threads, groups, thread, width, .. } = *self;
        let (least, experts, last_row) = (base + low, high - low, groups.rows - base.constant(1));
        let [rows_apart, pairs_apart] = apart(&groups);
        threads.count("first", [thread, pairs_apart], thread.constant(width), &|first| {
            let [top, slot] = divide(first, groups.slots);
            let [top, slot] =
                [("top", top), ("slot", slot)].map(|(name, it)| threads.bind(name, it));
            let row = |nth: u32| top + rows_apart.times(nth);
            let load = |nth: u32| {
                threads
                    .bind(&format!("route{nth}"), threads.read([row(nth).at_most(last_row), slot]))
            };
            for (nth, route) in (0..).zip((0..LOADS).map(load).collect::<Vec<_>>()) {
                // The difference wraps round for an earlier expert.
                let in_range = row(nth).if_below(groups.rows, route - least, experts);
                let in_range = threads.bind(&format!("in_range{nth}"), in_range);
                threads.when_below(in_range, experts, &|| {
                    body(first + pairs_apart.times(nth), low + in_range)
                });
            }
        });
    }

    /// Writes the entries of these rows of tiles, which are the round's.
    fn write_entries(&self, base: T::Word, range: [T::Word; 2]) {
        let threads = self.threads;
        threads.comment("A row of tiles belongs to the last group that doesn't start below it.");
        self.share_out("entry", range, &|entry| {
            let halve = |group: T::Word, bit: u32| {
                let later = group.plus(1 << bit);
                threads.bind(
                    &format!("group{bit}"),
                    entry.if_below(threads.shared(later.plus(ABOVE)), group, later),
                )
            };
            let group = (0..ROUND.ilog2()).rev().fold(entry.constant(0), halve);
            let [start, end, above] =
                [STARTS, ENDS, ABOVE].map(|array| threads.shared(group.plus(array)));
            for (word, value) in (0..).zip([base + group, start, end, above]) {
                threads.write(entry.times(ENTRY_WORDS).plus(word), value);
            }
        });
    }
}
