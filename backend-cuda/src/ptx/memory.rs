//! Loads, stores and copies.

use std::fmt::{self, Display, Formatter};

use super::{Ptx, Type, Value, vector};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Space {
    Global,
    Shared,
}

/// A place in memory: a register, and a displacement that costs no instruction.
#[derive(Clone, Copy)]
pub struct Address<'k> {
    pub space: Space,
    pub base: Value<'k>,
    pub offset: u32,
}

impl Display for Address<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.offset {
            0 => write!(f, "[{}]", self.base),
            offset => write!(f, "[{}+{offset}]", self.base),
        }
    }
}

impl<'k> Address<'k> {
    pub fn global(base: Value<'k>) -> Self {
        Self { space: Space::Global, base, offset: 0 }
    }

    pub fn shared(base: Value<'k>) -> Self {
        Self { space: Space::Shared, base, offset: 0 }
    }

    pub fn plus(self, bytes: u32) -> Self {
        Self { offset: self.offset + bytes, ..self }
    }

    /// Loads `bytes` into new registers of type `ty`. Where `guard` fails they are zero, and memory
    /// isn't touched. Fewer bytes than a register holds are extended with zeros.
    pub fn load(self, ty: Type, bytes: u32, guard: Value<'k>) -> Vec<Value<'k>> {
        let (ptx, count) = (self.base.ptx, bytes.div_ceil(ty.bytes()));
        let words = if guard.as_constant() == Some(1) {
            ptx.registers(ty, count)
        } else {
            ptx.zeros(ty, count)
        };
        self.load_into(&words, bytes, guard);
        words
    }

    /// Loads `count` words, from an address that is aligned as far as their size is.
    pub fn load_words(self, count: u32, guard: Value<'k>) -> Vec<Value<'k>> {
        let bytes = 4 << (count | 4).trailing_zeros();
        let load = |index| self.plus(index * bytes).load(Type::U32, bytes, guard);
        (0..4 * count / bytes).flat_map(load).map(Value::get).collect()
    }

    /// Loads `bytes` into `words`, which stay as they are where `guard` fails.
    pub fn load_into(self, words: &[Value<'k>], bytes: u32, guard: Value<'k>) {
        for (address, shape, operand) in self.accesses(words, bytes) {
            guard.ptx.emit_if(guard, format_args!("ld.{shape} {operand}, {address}"));
        }
    }

    /// Starts to bring its line of global memory into the L1 cache.
    pub fn prefetch(self) {
        self.base.ptx.emit(format_args!("prefetch.global.L1 {self}"));
    }

    /// Stores the first `bytes` of `words`, where `guard` holds.
    pub fn store(self, words: &[Value<'k>], bytes: u32, guard: Value<'k>) {
        for (address, shape, operand) in self.accesses(words, bytes) {
            guard.ptx.emit_if(guard, format_args!("st.{shape} {address}, {operand}"));
        }
    }

    /// The address, the opcode's suffix and the operand of each access, of at most 16 bytes.
    fn accesses(self, words: &[Value<'k>], bytes: u32) -> Vec<(Self, String, String)> {
        let space = if self.space == Space::Global { "global" } else { "shared" };
        let ty = words[0].ty;
        let access = |(words, index): (&[Value<'k>], u32)| {
            let (shape, operand) = match words {
                [word] => (format!("{space}.b{}", 8 * bytes.min(ty.bytes())), word.to_string()),
                _ => (format!("{space}.v{}.{}", words.len(), ty.bits()), vector(words)),
            };
            (self.plus(16 * index), shape, operand)
        };
        words.chunks(16 / ty.bytes() as usize).zip(0..).map(access).collect()
    }

    /// Reads an 8×8 matrix of 16-bit elements into each register. Lanes 8i to 8i + 7 give the
    /// addresses of matrix i's lines.
    pub fn load_matrices(self, registers: &[Value<'k>], transposed: bool) {
        let (count, transpose) = (registers.len(), if transposed { ".trans" } else { "" });
        let opcode = format!("ldmatrix.sync.aligned.m8n8.x{count}{transpose}.shared.b16");
        self.base.ptx.emit(format_args!("{opcode} {}, {self}", vector(registers)));
    }

    /// The reverse of [`load_matrices`](Self::load_matrices), on Hopper.
    pub fn store_matrices(self, registers: &[Value<'k>], transposed: bool) {
        let (count, transpose) = (registers.len(), if transposed { ".trans" } else { "" });
        let opcode = format!("stmatrix.sync.aligned.m8n8.x{count}{transpose}.shared.b16");
        self.base.ptx.emit(format_args!("{opcode} {self}, {}", vector(registers)));
    }
}

/// A copy of 4, 8 or 16 `bytes` from global to shared memory, in the threads where `guard` holds. Only
/// the first `valid` are read; the rest become zero.
#[derive(Clone, Copy)]
pub struct Transfer<'k> {
    pub to: Address<'k>,
    pub from: Address<'k>,
    pub bytes: u32,
    pub valid: Value<'k>,
    pub guard: Value<'k>,
}

impl Transfer<'_> {
    pub fn start(self) {
        let Self { to, from, bytes, valid, guard } = self;
        // Only a whole vector may pass the L1 cache by.
        let cache = if bytes == 16 { "cg" } else { "ca" };
        let opcode = format!("cp.async.{cache}.shared.global");
        guard.ptx.emit_if(guard, format_args!("{opcode} {to}, {from}, {bytes}, {valid}"));
    }
}

impl Ptx {
    /// The field at `offset` in the kernel's record of arguments.
    pub fn argument(&self, ty: Type, offset: usize, name: &str) -> Value<'_> {
        self.expression(
            ty,
            &format!("ld.param.{}", ty.bits()),
            &format!("[arguments+{offset}] /* {name} */"),
            true,
        )
    }

    /// The address at which the block's shared memory starts.
    pub fn smem(&self) -> Value<'_> {
        self.named(Type::U32, "smem")
    }

    /// Closes the group of this thread's `cp.async` copies.
    pub fn commit_copies(&self) {
        self.emit("cp.async.commit_group");
    }

    /// Waits until at most `pending` of this thread's groups are unfinished.
    pub fn wait_for_copies(&self, pending: u32) {
        self.emit(format_args!("cp.async.wait_group {pending}"));
    }
}
