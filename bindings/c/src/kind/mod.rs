//! The kinds of parameter: how each is checked and translated. `api/README.md` lists them.
//!
//! Entry points make these values with unsafe constructors, whose contracts are what MPI requires of the program's
//! pointers. A value lasts for that one call, so its methods are safe.

#![allow(
    dead_code,
    unused_imports,
    reason = "the kinds cover the whole standard, and a chapter uses some of each"
)]

mod buffer;
mod handle;
mod indirect;
mod integer;
mod io;
mod message;
mod request;
mod status;
mod text;

use rmpi_rt::{Error, Result, error};

pub use self::{
    buffer::*, handle::*, indirect::*, integer::*, io::*, message::*, request::*, status::*, text::*,
};

/// Any pointer parameter, before it is translated.
pub type Pointer = *mut u8;

/// A parameter's name, for messages.
pub type Name = &'static str;

/// A kind that fits in one C value.
pub trait Kind {
    /// The value as C holds it.
    type Raw: Copy;
}

/// The C value of a kind.
pub type Raw<K> = <K as Kind>::Raw;

/// A kind that can be an input.
pub trait Read: Kind {
    /// What chapters see.
    type Value;
    /// Checks and translates an argument.
    fn read(raw: Self::Raw, name: Name) -> Result<Self::Value>;
}

/// A kind that can be an output made from a `V`.
pub trait Write<V>: Kind {
    /// Translates a result.
    fn write(value: V, name: Name) -> Result<Self::Raw>;
}

/// `double`.
pub struct Double;

impl Kind for Double {
    type Raw = f64;
}

#[inline(always)]
fn non_null<T>(pointer: Pointer, name: Name) -> Result<*mut T> {
    if pointer.is_null() { Err(null(name)) } else { Ok(pointer.cast()) }
}

#[cold]
#[inline(never)]
fn null(name: Name) -> Error {
    error!(Arg, "{name} is a null pointer")
}
