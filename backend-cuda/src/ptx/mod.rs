//! A small typed builder for PTX.
//!
//! A [`Value`] is a register or a constant, and its operators write instructions. Constants fold, and
//! an expression that was already computed in an enclosing block is reused, so kernel code can say
//! what it means without keeping its own temporaries. ptxas allocates the registers.

mod control;
mod convert;
mod hopper;
mod memory;
mod real;
mod value;

use std::cell::RefCell;
use std::collections::HashMap;
use std::fmt::{Display, Write};
use std::ops::Range;

use anygemm_core::internal::target::Capabilities;

pub use self::convert::{ORIGIN, element, join, singles, split};
pub use self::hopper::Mbarrier;
pub use self::memory::{Address, Transfer};
use self::value::Form;
pub use self::value::{Type, Value};

/// The body of one kernel, as it is being written.
pub struct Ptx {
    pub can: Capabilities,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    text: String,
    /// How many registers of each of [`Type::CLASSES`] there are.
    registers: [u32; 4],
    labels: u32,
    /// For each open block, the register that holds each expression computed in it.
    blocks: Vec<HashMap<String, u32>>,
}

impl Ptx {
    pub fn new(can: Capabilities) -> Self {
        Self {
            can,
            state: RefCell::new(State { blocks: vec![HashMap::new()], ..State::default() }),
        }
    }

    /// The declarations of the registers, and then the instructions.
    pub fn finish(self) -> String {
        let State { text, registers, .. } = self.state.into_inner();
        let classes = Type::CLASSES.into_iter().zip(registers).filter(|&(_, count)| count > 0);
        let declarations =
            classes.map(|((bits, prefix), count)| format!("  .reg .{bits} {prefix}<{count}>;\n"));
        declarations.chain([text]).collect()
    }

    /// Writes an instruction.
    pub fn emit(&self, instruction: impl Display) {
        self.line(format_args!("{instruction};"));
    }

    /// Writes an instruction that runs only in threads where `guard` holds.
    pub fn emit_if(&self, guard: Value<'_>, instruction: impl Display) {
        match guard.as_constant() {
            Some(0) => {}
            Some(_) => self.emit(instruction),
            None => self.emit(format_args!("@{guard} {instruction}")),
        }
    }

    /// Starts a paragraph of the kernel.
    pub fn comment(&self, text: impl Display) {
        self.state.borrow_mut().text.push('\n');
        self.line(format_args!("// {text}"));
    }

    fn line(&self, line: impl Display) {
        let State { text, blocks, .. } = &mut *self.state.borrow_mut();
        let indent = 2 * blocks.len();
        // Writing to a string can't fail.
        let _ = writeln!(text, "{:indent$}{line}", "");
    }

    /// A new register, which may be assigned any number of times.
    pub fn register(&self, ty: Type) -> Value<'_> {
        Value { ptx: self, ty, form: Form::Variable(self.next_register(ty)) }
    }

    pub fn registers(&self, ty: Type, count: u32) -> Vec<Value<'_>> {
        (0..count).map(|_| self.register(ty)).collect()
    }

    /// A new register that starts as `initial`.
    pub fn variable<'k>(&'k self, initial: Value<'k>) -> Value<'k> {
        let variable = self.register(initial.ty);
        variable.set(initial);
        variable
    }

    /// New registers that start as zeros.
    pub fn zeros(&self, ty: Type, count: u32) -> Vec<Value<'_>> {
        (0..count).map(|_| self.variable(self.constant(ty, 0))).collect()
    }

    fn next_register(&self, ty: Type) -> u32 {
        let count = &mut self.state.borrow_mut().registers[ty.class()];
        *count += 1;
        *count - 1
    }

    pub fn constant(&self, ty: Type, bits: u64) -> Value<'_> {
        Value { ptx: self, ty, form: Form::Constant(bits) }
    }

    pub fn u32(&self, value: u32) -> Value<'_> {
        self.constant(Type::U32, value.into())
    }

    pub fn f32(&self, value: f32) -> Value<'_> {
        self.constant(Type::F32, value.to_bits().into())
    }

    /// A constant that stays in a register. An instruction has room for one constant, and ptxas would
    /// move a second into a register anew before each use. It can't know that a grid has one row.
    pub fn resident(&self, value: u32) -> Value<'_> {
        (self.lane() & self.named(Type::U32, "%ctaid.y")) | value
    }

    /// The same in several registers, which ptxas can't tell to be equal, and so leaves side by side.
    pub fn residents(&self, value: u32, count: u32) -> Vec<Value<'_>> {
        let zero = self.named(Type::U32, "%ctaid.y");
        (0..count).map(|nth| ((self.lane() + nth) & zero) | value).collect()
    }

    /// The guard that always holds.
    pub fn always(&self) -> Value<'_> {
        self.constant(Type::Pred, 1)
    }

    /// The result of an instruction that has no side effect, and depends on `operands` alone.
    pub fn compute(&self, ty: Type, opcode: impl Display, operands: &[Value<'_>]) -> Value<'_> {
        let settled = !operands.iter().any(|operand| matches!(operand.form, Form::Variable(_)));
        self.expression(ty, &opcode.to_string(), &list(operands), settled)
    }

    /// The value of a special register such as `%tid.x`, or the address of a symbol.
    pub fn named(&self, ty: Type, name: &str) -> Value<'_> {
        self.expression(ty, &format!("mov.{ty}"), name, true)
    }

    /// `opcode` applied to `operands`. If they are `settled`, an earlier result may be reused.
    fn expression(&self, ty: Type, opcode: &str, operands: &str, settled: bool) -> Value<'_> {
        let key = format!("{opcode} {operands}");
        let known = self.state.borrow().blocks.iter().find_map(|block| block.get(&key).copied());
        let index = known.unwrap_or_else(|| self.next_register(ty));
        let result = Value { ptx: self, ty, form: Form::Result(index) };
        if known.is_none() {
            self.emit(format_args!("{opcode} {result}, {operands}"));
            if let Some(block) = self.state.borrow_mut().blocks.last_mut().filter(|_| settled) {
                block.insert(key, index);
            }
        }
        result
    }

    pub fn thread(&self) -> Value<'_> {
        self.named(Type::U32, "%tid.x")
    }

    pub fn block(&self) -> Value<'_> {
        self.named(Type::U32, "%ctaid.x")
    }

    /// `value` as the wave's first lane has it. ptxas knows that this is the same in all lanes, so
    /// what depends on it can go to the uniform registers.
    pub fn first_lane<'k>(&'k self, value: Value<'k>) -> Value<'k> {
        self.of_lane(value, self.u32(0))
    }

    /// The word that a `lane` of the wave has. Every lane must come here.
    pub fn of_lane(&self, value: Value<'_>, lane: Value<'_>) -> Value<'_> {
        self.compute(Type::U32, "shfl.sync.idx.b32", &[value, lane, self.u32(31), self.u32(!0)])
    }

    /// `value` as the lane has it whose index differs from this one's by `mask`.
    pub fn lane_xor<'k>(&'k self, value: Value<'k>, mask: u32) -> Value<'k> {
        let word = |word| {
            self.compute(
                Type::U32,
                "shfl.sync.bfly.b32",
                &[word, self.u32(mask), self.u32(31), self.u32(!0)],
            )
        };
        if value.ty.bytes() == 4 {
            return word(value).cast(value.ty);
        }
        let bits = value.cast(Type::U64);
        let [low, high] = [bits, bits >> 32].map(|half| word(half.resize(Type::U32)).wide());
        (low | (high << 32)).cast(value.ty)
    }

    /// `value` combined with that of every lane whose index differs from this one's only in `bits`.
    pub fn over_lanes<'k>(
        &'k self,
        value: Value<'k>,
        bits: Range<u32>,
        combine: impl Fn(Value<'k>, Value<'k>) -> Value<'k>,
    ) -> Value<'k> {
        bits.fold(value, |value, bit| combine(value, self.lane_xor(value, 1 << bit)))
    }

    pub fn wave(&self) -> Value<'_> {
        self.first_lane(self.thread() >> 5)
    }

    pub fn lane(&self) -> Value<'_> {
        self.thread() & 31
    }
}

/// Operands, with commas between them.
pub fn list(values: &[Value<'_>]) -> String {
    values.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")
}

/// A vector operand.
pub fn vector(values: &[Value<'_>]) -> String {
    format!("{{{}}}", list(values))
}
