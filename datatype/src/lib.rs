//! MPI's datatypes and reductions as a library of their own. It needs no MPI and no initialisation,
//! and any number of threads may use it.
//!
//! A [`Datatype`] says where the values of one element lie in memory. Packing copies them, in order,
//! into a stream with no gaps; unpacking is the reverse, and never touches a gap. A [`Convertor`]
//! does both on slices, from any byte of the stream. A [`Kernel`] combines two arrays of one
//! [`Primitive`] with an [`Operator`].
//!
//! ```
//! use rmpi_datatype::{Convertor, Datatype, Primitive};
//!
//! // The second column of a 3 x 4 matrix of bytes.
//! let column = Datatype::vector(3, 1, 4, &Datatype::primitive(Primitive::U8))?;
//! let matrix = [0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23];
//! let mut packed = [0; 3];
//! Convertor::new(&column, 1)?.pack(&matrix[1..], &mut packed)?;
//! assert_eq!(packed, [1, 11, 21]);
//! # Ok::<(), rmpi_datatype::Error>(())
//! ```
//!
//! A type is a tree of constructor calls. Its first use compiles it to a small loop program, whose
//! innermost loops run as one kernel for the widest vector unit that the processor has. The environment
//! variable `RMPI_SIMD` caps that: `baseline`, `neon`, `avx2`, `avx512` or `avx512vbmi`.

mod array;
mod construct;
mod convertor;
mod datatype;
mod error;
mod external;
mod kernel;
mod layout;
mod level;
mod memory;
mod node_ref;
mod primitive;
mod sequence;
mod serial;
mod shape;
#[cfg(test)]
mod tests;
mod transfer;

pub use array::{Distribution, Order};
pub use convertor::Convertor;
pub use datatype::{Datatype, MAX_DEPTH};
pub use error::{Error, Result};
pub use kernel::{Kernel, KernelFn, Operator};
pub use level::simd_level;
pub use primitive::Primitive;
pub use transfer::Segment;
