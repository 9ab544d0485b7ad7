//! A row that a block reads twice: for its largest magnitude, and then to convert it.

use anygemm_core::internal::narrow::KEPT_ELEMENTS;

use crate::ptx::{Address, Value};

const WAVE: u32 = 32;

/// A lane's vectors of the row. It keeps the words of its first round of them, so most rows are read only once.
pub struct Row<'k, L> {
    /// The lane's first position, and the row's end.
    first: Value<'k>,
    end: Value<'k>,
    /// The positions from one of its vectors to the next, and the vectors that it loads at once.
    step: u32,
    round: u32,
    load: L,
    kept: Vec<(Value<'k>, Vec<Value<'k>>)>,
}

impl<'k, L: Fn(Value<'k>) -> Vec<Value<'k>>> Row<'k, L> {
    /// So many `lanes` share the row, in vectors of `pack` elements. `load` gives the words of the vector at a position,
    /// which may lie past the end.
    pub fn read([first, end]: [Value<'k>; 2], [lanes, pack]: [u32; 2], load: L) -> Self {
        let (step, round) = (lanes * pack, KEPT_ELEMENTS / pack);
        let row = Self { first, end, step, round, load, kept: Vec::new() };
        Self { kept: row.round_from(first), ..row }
    }

    fn round_from(&self, first: Value<'k>) -> Vec<(Value<'k>, Vec<Value<'k>>)> {
        let positions = (0..self.round).map(|nth| first + nth * self.step);
        positions.map(|position| (position, (self.load)(position))).collect()
    }

    /// Runs `body` on the position and the words of each vector.
    pub fn each_vector(&self, body: impl Fn(Value<'k>, &[Value<'k>])) {
        let (ptx, round) = (self.end.ptx, self.end.ptx.u32(self.round * self.step));
        let each = |vectors: &[(Value<'k>, Vec<Value<'k>>)]| {
            for (position, words) in vectors {
                ptx.when(position.lt(self.end), || body(*position, words));
            }
        };
        each(&self.kept);
        let later = |done| each(&self.round_from(self.first + done));
        ptx.when(self.end.gt(round), || ptx.count(round, self.end, round, later));
    }

    /// The greatest of the `magnitudes` of all lanes' words: first in each wave, and then among the waves. The block
    /// has so many `threads` and `rows`, and a thread's row is the remainder of its index by that.
    pub fn largest(
        &self,
        [threads, rows]: [u32; 2],
        magnitudes: impl Fn(&[Value<'k>]) -> Vec<Value<'k>>,
    ) -> Value<'k> {
        let (ptx, waves) = (self.end.ptx, threads / WAVE);
        let (own, row) = (ptx.variable(ptx.u32(0)), ptx.thread() % rows);
        self.each_vector(|_, words| own.set(magnitudes(words).into_iter().fold(own, Value::max)));
        let in_wave = ptx.over_lanes(own.get(), rows.ilog2()..WAVE.ilog2(), Value::max);
        let words = ptx.smem() + row * (4 * waves);
        Address::shared(words + ptx.thread() / WAVE * 4).store(&[in_wave], 4, ptx.lane().eq(row));
        ptx.barrier();
        let of_waves = Address::shared(words).load_words(waves, ptx.always());
        of_waves.into_iter().fold(ptx.u32(0), Value::max)
    }
}
