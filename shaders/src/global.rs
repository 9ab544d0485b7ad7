//! Matrices in global memory: their bindings, and the functions that load and store them.

use anygemm_core::DType;
use anygemm_core::internal::batch::{BatchSteps, Batching, Routing, narrow_index};
use anygemm_core::internal::index::{Axis, Int};
use anygemm_core::internal::operands::Slot;
use anygemm_core::internal::policy::{Access, Aliasing, Policy};
use anygemm_core::internal::types::Types;

use crate::code::{Code, Index, list, wgsl};
use crate::convert::{Raw, raw_type};
use crate::interface::{Binding, parameter};

/// Whether D is an array of `f16`, which spares the atomics that single narrow elements need.
pub(crate) fn stores_halves(code: &Code, dtype: DType, access: Access, aliasing: Aliasing) -> bool {
    code.casts_halves()
        && aliasing != Aliasing::Any
        && dtype == DType::F16
        && access.vector_bytes.is_none()
}

/// An element of a binding's array, or its last.
fn clamped(name: &str, index: impl std::fmt::Display) -> String {
    format!("{name}[min({index}, arrayLength(&{name}) - 1u)]")
}

/// What a binding is an array of.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Array {
    Vectors,
    Words,
    /// Words that several threads write parts of.
    SharedWords,
    Halves,
}

/// How a kernel finds its matrices.
#[derive(Clone, Copy)]
pub(crate) struct Memory<'a> {
    pub code: &'a Code,
    pub batching: Batching,
    pub routing: Option<Routing>,
    pub aliasing: Aliasing,
}

impl<'a> Memory<'a> {
    pub const fn of(code: &'a Code, policy: &Policy) -> Self {
        Self::with(code, &policy.types, policy.aliasing)
    }

    pub const fn with(code: &'a Code, types: &Types, aliasing: Aliasing) -> Self {
        Self { code, batching: types.batching, routing: types.routing, aliasing }
    }

    pub fn global(self, binding: Binding, dtype: DType, access: Access) -> Global<'a> {
        let batched = self.batching != Batching::Single && binding != Binding::new(Slot::Offsets);
        Global {
            code: self.code,
            binding,
            dtype,
            access,
            aliasing: self.aliasing,
            batched,
            host: None,
        }
    }

    /// A matrix that is read an element at a time.
    pub fn elements(self, binding: Binding, dtype: DType) -> Global<'a> {
        self.global(binding, dtype, Access::elements(Axis::N))
    }

    /// The offsets or what stands in their place, if the kernel has those.
    pub fn offsets(self) -> Option<Global<'a>> {
        let dtype = match (self.routing, self.batching) {
            (Some(Routing::Pairs(dtype)), _) => dtype,
            (_, Batching::Grouped(_)) => DType::I32,
            _ => return None,
        };
        Some(self.elements(Binding::new(Slot::Offsets), dtype))
    }

    /// One of those.
    pub fn index(self, at: [Index<'a>; 2]) -> Index<'a> {
        self.offsets().expect("the kernel has indices").index(at)
    }
}

/// A matrix in global memory. An *item* is what one load brings: a vector, or an element.
#[derive(Clone, Copy)]
pub(crate) struct Global<'a> {
    code: &'a Code,
    pub binding: Binding,
    pub dtype: DType,
    pub access: Access,
    aliasing: Aliasing,
    batched: bool,
    /// If it has no binding of its own: the one that it lies behind, and the words in an item of that.
    host: Option<(Binding, u32)>,
}

impl<'a> Global<'a> {
    /// The same matrix of words, without a binding of its own.
    pub fn behind(self, host: &Self) -> Self {
        Self { host: Some((host.binding, host.pack())), ..self }
    }

    /// An element of i32 or i64, as 32 bits.
    pub fn index(&self, [row, col]: [Index<'a>; 2]) -> Index<'a> {
        let loaded = self.load(self.item(row, col));
        match self.dtype {
            DType::I64 => {
                narrow_index(['x', 'y'].map(|word| self.code.named(format!("{loaded}.{word}"))))
            }
            _ => self.code.named(loaded),
        }
    }

    pub const fn name(&self) -> &'static str {
        self.binding.name()
    }

    pub fn item_bytes(&self) -> u32 {
        self.access.vector_bytes.unwrap_or(self.dtype.size())
    }

    /// Elements in an item.
    pub fn pack(&self) -> u32 {
        self.item_bytes() / self.dtype.size()
    }

    /// The variable `name`, as holding one item.
    pub fn raw(&self, name: impl Into<String>) -> Raw {
        Raw { name: name.into(), bytes: self.item_bytes(), dtype: self.dtype }
    }

    pub fn field(&self, name: &str) -> Index<'a> {
        parameter(self.code, &format!("{}.{name}", self.name()))
    }

    /// Where element (0, 0) of the block's product lies.
    pub fn offset(&self) -> Index<'a> {
        if !self.batched {
            return self.field("offset");
        }
        let [outer, inner] = ["batch.x", "batch.y"].map(|it| self.code.named(it));
        let strides = ["outer_stride", "inner_stride"].map(|it| self.field(it));
        let (repeat, inner) = match self.binding {
            Binding::D => (inner.constant(1), inner),
            _ => (self.field("repeat"), inner + self.field("repeated")),
        };
        self.field("offset") + BatchSteps { strides, repeat }.offset([outer, inner], |it| it)
    }

    /// The item that holds element (`row`, `col`). Vectors must run along the rows.
    pub fn item(&self, row: Index<'a>, col: Index<'a>) -> Index<'a> {
        let along =
            if self.access.vector_bytes.is_some() { col } else { col * self.field("col_stride") };
        (self.offset() + row * self.field("row_stride") + along).over(self.pack())
    }

    fn array(&self) -> Array {
        match self.binding {
            _ if self.access.vector_bytes.is_some() && self.aliasing != Aliasing::Any => {
                Array::Vectors
            }
            Binding::D if stores_halves(self.code, self.dtype, self.access, self.aliasing) => {
                Array::Halves
            }
            Binding::D if self.dtype.size() < 4 => Array::SharedWords,
            _ => Array::Words,
        }
    }

    pub fn declare(&self) {
        if self.host.is_some() {
            return;
        }
        let element = match self.array() {
            Array::Vectors => raw_type(self.item_bytes()),
            Array::Words => "u32".into(),
            Array::SharedWords => "atomic<u32>".into(),
            Array::Halves => "f16".into(),
        };
        declare_array(self.code, self.binding, &element, self.aliasing);
    }

    /// The array's element at `index`, or its last.
    fn clamped(&self, index: impl std::fmt::Display) -> String {
        let element = clamped(self.name(), index);
        if self.array() == Array::SharedWords { format!("atomicLoad(&{element})") } else { element }
    }

    pub fn load(&self, item: Index<'a>) -> String {
        format!("load_{}({item})", self.name())
    }

    /// Declares `load_<name>`. For an index outside the binding, it gives some other item.
    pub fn declare_load(&self) {
        let (name, size) = (self.name(), self.item_bytes());
        let (home, words) = self.host.unwrap_or((self.binding, 1));
        let word = |index: &str| match (self.aliasing, self.host, home.name()) {
            (Aliasing::Any, _, home) => format!("word_{home}({}, {index})", self.field("binding")),
            (_, None, _) => self.clamped(index),
            (_, _, home) if words == 1 => format!("load_{home}({index})"),
            // One word is read. Picking it from a loaded vector would wait for that load.
            (_, _, home) => {
                format!("{}[{index} % {words}u]", clamped(home, format!("{index} / {words}u")))
            }
        };
        let item = match (self.array(), size) {
            (Array::Vectors, _) | (_, 4) => word("i"),
            (Array::Halves, _) => format!("bitcast<u32>(vec2({}))", self.clamped("i")),
            (_, 8..) => {
                let words = (0..size / 4).map(|it| self.code.named("i").times(size / 4).plus(it));
                format!("vec{}({})", size / 4, list(words.map(|it| word(&it.to_string()))))
            }
            _ => format!(
                "{} >> (i % {}u * {}u)",
                word(&format!("i / {}u", 4 / size)),
                4 / size,
                8 * size
            ),
        };
        wgsl!(
            self.code,
            "
            fn load_{name}(i: u32) -> {} {{
                return {item};
            }}",
            raw_type(self.item_bytes())
        );
    }

    /// Stores the item at `index`. A narrow element has zeros above it in `raw`.
    pub fn store(&self, index: Index<'a>, raw: &str) {
        let (code, name, size) = (self.code, self.name(), self.dtype.size());
        match (self.array(), size) {
            (Array::Vectors, _) | (_, 4) => wgsl!(code, "{name}[{index}] = {raw};"),
            (Array::Halves, _) => wgsl!(code, "{name}[{index}] = bitcast<vec2<f16>>({raw}).x;"),
            (Array::Words, _) => {
                let first = index.times(2).bind("word");
                wgsl!(code, "let words = {raw};");
                wgsl!(code, "{name}[{first}] = words.x;\n{name}[{}] = words.y;", first.plus(1));
            }
            (Array::SharedWords, _) => {
                let index = index.bind("element");
                let (word, shift) = (index.over(4 / size), index.modulo(4 / size).times(8 * size));
                wgsl!(
                    code,
                    "atomicAnd(&{name}[{word}], ~({:#x}u << ({shift})));
                    atomicOr(&{name}[{word}], {raw} << ({shift}));",
                    (1 << (8 * size)) - 1
                );
            }
        }
    }
}

pub(crate) fn declare_array(code: &Code, binding: Binding, element: &str, aliasing: Aliasing) {
    let mode = if binding.is_writable(aliasing) { "read_write" } else { "read" };
    let (number, name) = (binding.number(), binding.name());
    wgsl!(code, "@group(0) @binding({number}) var<storage, {mode}> {name}: array<{element}>;");
}

/// Declares `word_<name>`, through which an aliasing kernel reads whichever binding holds a matrix.
pub(crate) fn declare_words(code: &Code, globals: &[Global]) {
    code.lines("\n// Matrices that overlap in one buffer share one binding.");
    let find = |home| globals.iter().find(|global| global.binding == home && global.host.is_none());
    let mut homes = Binding::homes().into_iter().filter_map(find).peekable();
    while let Some(home) = homes.next() {
        code.block(format!("fn word_{}(binding: u32, i: u32) -> u32", home.name()), || {
            if let Some(next) = homes.peek() {
                wgsl!(
                    code,
                    "if binding != {}u {{ return word_{}(binding, i); }}",
                    home.binding.number(),
                    next.name()
                );
            }
            wgsl!(code, "return {};", home.clamped("i"));
        });
    }
}
