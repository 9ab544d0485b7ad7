//! Arrays, as files and other languages have them.

mod stored;

pub use self::stored::Stored;
