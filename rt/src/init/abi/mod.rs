//! The rules for languages that name objects by handle and report errors by code: C and Fortran.
//!
//! An ABI is data. Its binding fills an [`Abi`] with its own constants, and converts its arguments to the plain
//! numbers that these modules take.
//!
//! | module | rules |
//! | --- | --- |
//! | `handles` | When a handle is valid, and what returning and freeing one do |
//! | `objects` | How the kinds of object differ in those, and the predefined objects |
//! | `errors` | Which error handler takes an error, and what calling it does |
//! | `attributes` | The values of the predefined attributes |
//! | [`rejected`] | What a collective call does when the binding has rejected one of its arguments |

mod attributes;
mod errors;
mod handles;
mod objects;
pub mod rejected;
#[cfg(test)]
mod tests;

pub use attributes::{AttributeValue, CommAttribute};
pub use errors::ErrorTarget;
pub use handles::{HandleValues, Handles};
pub use objects::Object;

use crate::Result;
use crate::base::error_codes::ErrorCodes;
use crate::comm::Comm;
use crate::init::lifecycle;
use crate::io::File;
use crate::rma::Win;
use crate::runtime::process::ThreadLevel;
use crate::tools::check::leaks;

/// An ABI's error codes, and the handles of the objects to which a request may belong.
pub struct Abi {
    /// Its error codes.
    pub codes: &'static ErrorCodes,
    /// Its communicators.
    pub comms: &'static Handles<Comm>,
    /// Its windows.
    pub wins: &'static Handles<Win>,
    /// Its files.
    pub files: &'static Handles<File>,
}

impl Abi {
    /// `MPI_Init_thread`, which also completes `MPI_INFO_ENV`.
    pub fn init(&self, level: ThreadLevel) -> Result<()> {
        lifecycle::init(level)?;
        objects::INFO_ENV.merge(&lifecycle::settled_environment());
        Ok(())
    }

    /// `MPI_Finalize`. Afterwards only the communicators of sessions have valid handles.
    pub fn finalize(&self) -> Result<()> {
        lifecycle::finalize()?;
        leaks::report();
        self.comms.table.abandon(|comm| comm.group().session().is_none());
        Ok(())
    }
}
