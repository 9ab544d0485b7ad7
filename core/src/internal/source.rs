//! Source text, and the integers that index arithmetic turns into it.

use std::cell::{Cell, RefCell};
use std::fmt::{self, Display};
use std::ops::{Add, BitXor, Div, Mul, Rem, Sub};

use super::index::Int;

/// Source that is being written, in a language of braces such as WGSL or C++. They decide its
/// indentation. The language must have `min(x, y)` and `select(otherwise, then, condition)`.
pub struct Source {
    /// What declares a constant `u32`.
    keyword: &'static str,
    text: RefCell<String>,
    depth: Cell<usize>,
    nodes: RefCell<Vec<Node>>,
}

/// An expression of type `u32`, and the number of expressions that are built on it.
#[derive(Clone)]
struct Node {
    form: Form,
    uses: u32,
}

#[derive(Clone)]
enum Form {
    Constant(u32),
    Named(String),
    Binary(char, [usize; 2]),
    Min([usize; 2]),
    IfBelow([usize; 4]),
}

impl Form {
    fn operands(&self) -> &[usize] {
        match self {
            Self::Constant(_) | Self::Named(_) => &[],
            Self::Binary(_, operands) | Self::Min(operands) => operands,
            Self::IfBelow(operands) => operands,
        }
    }
}

impl Source {
    pub fn new(keyword: &'static str) -> Self {
        Self { keyword, text: RefCell::default(), depth: Cell::new(0), nodes: RefCell::default() }
    }

    pub fn lines(&self, lines: &str) {
        let mut text = self.text.borrow_mut();
        for line in lines.split('\n').map(str::trim) {
            self.depth.set(self.depth.get() - usize::from(line.starts_with('}')));
            let indent = if line.is_empty() { 0 } else { 4 * self.depth.get() };
            text.extend([&" ".repeat(indent), line, "\n"]);
            self.depth.set(self.depth.get() + usize::from(line.ends_with('{')));
        }
    }

    /// Appends text as it is.
    pub fn verbatim(&self, text: &str) {
        self.text.borrow_mut().push_str(text);
    }

    /// Writes `head { body }`.
    pub fn block(&self, head: impl Display, body: impl FnOnce()) {
        self.lines(&format!("{head} {{"));
        body();
        self.lines("}");
    }

    /// The `u32` that is called `name` in the kernel.
    pub fn named(&self, name: impl Into<String>) -> Index<'_> {
        self.node(Form::Named(name.into()))
    }

    pub fn constant(&self, value: u32) -> Index<'_> {
        self.node(Form::Constant(value))
    }

    pub fn finish(self) -> String {
        self.text.into_inner()
    }

    fn node(&self, form: Form) -> Index<'_> {
        let mut nodes = self.nodes.borrow_mut();
        form.operands().iter().for_each(|&operand| nodes[operand].uses += 1);
        nodes.push(Node { form, uses: 0 });
        Index { source: self, id: nodes.len() - 1 }
    }
}

/// A `u32` in a kernel. It prints as its expression, with constants folded.
#[derive(Clone, Copy)]
pub struct Index<'a> {
    source: &'a Source,
    id: usize,
}

impl<'a> Index<'a> {
    /// Declares the value, after those of its parts that are used more than once.
    pub fn bind(self, name: impl Display) -> Self {
        if self.known().is_some() {
            return self;
        }
        let name = name.to_string();
        self.bind_shared_parts(&name, &mut 0);
        self.source.lines(&format!("{} {name} = {self};", self.source.keyword));
        self.source.named(name)
    }

    fn bind_shared_parts(self, name: &str, count: &mut u32) {
        for &id in self.node().form.operands() {
            let part = Self { id, ..self };
            part.bind_shared_parts(name, count);
            let Node { form, uses } = part.node();
            if uses > 1 && !form.operands().is_empty() {
                *count += 1;
                self.source.lines(&format!("{} {name}_{count} = {part};", self.source.keyword));
                self.source.nodes.borrow_mut()[id].form = Form::Named(format!("{name}_{count}"));
            }
        }
    }

    fn node(self) -> Node {
        self.source.nodes.borrow()[self.id].clone()
    }

    fn known(self) -> Option<u32> {
        if let Form::Constant(value) = self.node().form { Some(value) } else { None }
    }

    fn binary(self, operator: char, other: Self, fold: fn(u32, u32) -> u32) -> Self {
        match (self.known(), operator, other.known()) {
            (Some(left), _, Some(right)) => self.constant(fold(left, right)),
            (_, '+' | '-' | '^', Some(0)) | (_, '*' | '/', Some(1)) => self,
            (Some(0), '+' | '^', _) | (Some(1), '*', _) => other,
            (Some(0), '*' | '/' | '%', _) | (_, '*', Some(0)) | (_, '%', Some(1)) => {
                self.constant(0)
            }
            _ => self.source.node(Form::Binary(operator, [self.id, other.id])),
        }
    }

    /// The value as an operand of `outer`, in parentheses unless it plainly binds tighter.
    fn within(self, outer: char, on_the_left: bool) -> String {
        let bare = match self.node().form {
            Form::Binary('*' | '/' | '%', _) => matches!(outer, '+' | '-'),
            Form::Binary('+' | '-', _) => matches!(outer, '+' | '-') && on_the_left,
            Form::Binary(..) => false,
            _ => true,
        };
        if bare { self.to_string() } else { format!("({self})") }
    }
}

impl Display for Index<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = |id| Self { id, ..*self };
        match self.node().form {
            Form::Constant(value) => write!(f, "{value}u"),
            Form::Named(name) => f.write_str(&name),
            Form::Binary(operator, [left, right]) => {
                let (left, right) =
                    (at(left).within(operator, true), at(right).within(operator, false));
                write!(f, "{left} {operator} {right}")
            }
            Form::Min([left, right]) => write!(f, "min({}, {})", at(left), at(right)),
            Form::IfBelow(operands) => {
                let [value, bound, then, otherwise] = operands.map(at);
                let (value, bound) = (value.within('+', true), bound.within('+', true));
                write!(f, "select({otherwise}, {then}, {value} < {bound})")
            }
        }
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $symbol:literal),+) => {$(
        impl $trait for Index<'_> {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                self.binary($symbol, other, u32::$method)
            }
        }
    )+};
}
operators!(Add add '+', Sub sub '-', Mul mul '*', Div div '/', Rem rem '%', BitXor bitxor '^');

impl Int for Index<'_> {
    fn constant(self, value: u32) -> Self {
        self.source.constant(value)
    }

    fn if_below(self, bound: Self, then: Self, otherwise: Self) -> Self {
        match (self.known(), bound.known()) {
            (Some(value), Some(bound)) if value < bound => then,
            (Some(_), Some(_)) | (_, Some(0)) => otherwise,
            _ if (then.id, otherwise.id) == (self.id, bound.id) => {
                self.source.node(Form::Min([self.id, bound.id]))
            }
            _ => self.source.node(Form::IfBelow([self.id, bound.id, then.id, otherwise.id])),
        }
    }
}

/// The items, with commas between them.
pub fn list(items: impl IntoIterator<Item = String>) -> String {
    items.into_iter().collect::<Vec<_>>().join(", ")
}
