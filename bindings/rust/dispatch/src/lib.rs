//! Takes the calls of the `rmpi` crate to the one runtime of a process. It is internal, and may change in any release.
//!
//! A Rust program holds a copy of `rmpi_rt`, and rmpi's C library holds another. Only one may join the job. So the
//! `rmpi` crate uses a runtime only through the [`functions`] of this crate, which both of them hold:
//!
//! - In a process without the C library, a function is an inlined call of this copy of the runtime.
//! - In a process with it, a function passes its arguments to its twin in the library.
//!
//! The two copies may come from different compilers and releases, and may have different allocators. So arguments cross
//! as rows of scalars, memory is freed by the side that allocated it, and the runtime's objects stay opaque.
//!
//! | module | job |
//! | --- | --- |
//! | [`functions`] | The functions, by subject |
//! | `table` | The macro that declares them, and the calls between the copies |
//! | `marshal` | The forms in which values cross |
//! | `library` | Finding the C library, and being found as it |
//! | `entry` | The check with which every call enters the runtime |
//!
//! A program that was built once must run with later libraries. So add functions, and never change the signature or the
//! meaning of one that has been released, nor the form of a value. A function is looked up by name and signature.

mod entry;
pub mod functions;
mod library;
mod marshal;
mod table;

pub use library::{CInterface, export};
pub use marshal::{Callback, Combiner, Element, Marshal, Shared, Word};
pub use table::Function;
