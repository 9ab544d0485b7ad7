//! What core's pass that tabulates groups needs of PTX.

use std::mem::offset_of;

use anygemm_core::DType;
use anygemm_core::internal::arguments::TabulateArguments;
use anygemm_core::internal::batch::Groups;
use anygemm_core::internal::tabulate::{Tabulate, Threads};

use super::global::Matrix;
use super::job::words_from;
use crate::ptx::{Address, Ptx, Type, Value};

pub fn kernel(ptx: &Ptx, tabulate: &Tabulate) {
    let groups = Groups::from_names(words_from(ptx, offset_of!(TabulateArguments, groups)));
    let block = Block {
        ptx,
        from: Matrix::load(ptx, offset_of!(TabulateArguments, from), "from", [ptx.u32(0); 2]),
        dtype: tabulate.routes.unwrap_or(DType::I32),
        to: ptx.argument(Type::U64, offset_of!(TabulateArguments, to), "to"),
    };
    let tile_rows = ptx.argument(Type::U32, offset_of!(TabulateArguments, tile_rows), "tile_rows");
    ptx.admit_next_kernel();
    ptx.wait_for_previous_kernel();
    tabulate.kernel(&block, groups, tile_rows);
}

struct Block<'k> {
    ptx: &'k Ptx,
    from: Matrix<'k>,
    dtype: DType,
    to: Value<'k>,
}

impl<'k> Block<'k> {
    fn in_smem(&self, word: Value<'k>) -> Address<'k> {
        Address::shared(self.ptx.smem() + word * 4)
    }
}

impl<'k> Threads for Block<'k> {
    type Word = Value<'k>;

    fn place(&self) -> [Value<'k>; 3] {
        [self.ptx.thread(), self.ptx.block(), self.ptx.named(Type::U32, "%nctaid.x")]
    }

    fn comment(&self, text: &str) {
        self.ptx.comment(text);
    }

    fn bind(&self, _: &str, value: Value<'k>) -> Value<'k> {
        value + 0
    }

    fn variable(&self, _: &str, initial: Value<'k>) -> Value<'k> {
        self.ptx.variable(initial)
    }

    fn set(&self, variable: Value<'k>, value: Value<'k>) {
        variable.set(value);
    }

    fn when_below(&self, value: Value<'k>, bound: Value<'k>, body: &dyn Fn()) {
        self.ptx.when(value.lt(bound), body);
    }

    fn count(
        &self,
        _: &str,
        [first, end]: [Value<'k>; 2],
        step: Value<'k>,
        body: &dyn Fn(Value<'k>),
    ) {
        self.ptx.when(first.lt(end), || self.ptx.count(first, end, step, body));
    }

    fn barrier(&self) {
        self.ptx.barrier();
    }

    fn shared(&self, word: Value<'k>) -> Value<'k> {
        self.in_smem(word).load_words(1, self.ptx.always())[0]
    }

    fn set_shared(&self, word: Value<'k>, value: Value<'k>) {
        self.in_smem(word).store(&[value.in_register()], 4, self.ptx.always());
    }

    fn increment(&self, _: &str, word: Value<'k>) -> Value<'k> {
        let (before, address) = (self.ptx.register(Type::U32), self.in_smem(word));
        self.ptx.emit(format_args!("atom.shared.add.u32 {before}, {address}, 1"));
        before.get()
    }

    fn read(&self, [row, col]: [Value<'k>; 2]) -> Value<'k> {
        // The column comes first, as a thread's loads share it.
        let zero = self.ptx.u32(0);
        self.from.from([zero, col]).index([row, zero], self.dtype, self.ptx.always())
    }

    fn write(&self, word: Value<'k>, value: Value<'k>) {
        Address::global(self.to + word.wide() * 4).store(
            &[value.in_register()],
            4,
            self.ptx.always(),
        );
    }
}
