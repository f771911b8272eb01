//! The C interface of rmpi, in the standard ABI or, with the feature `mpich-abi` or `openmpi-abi`, in that MPI's.
//!
//! Each chapter is a table, `api/CHAPTER.api`, and a module of the same name. The build turns each row into
//! prototypes in `mpi.h` and entry points, which convert the arguments (`kind`), call the chapter's function, and
//! pass its error to rt (`entry`). `api/README.md` says how to add a function.
//!
//! The crate converts representations: handles, integers, strings, pointers and callbacks. It refuses a value that
//! has no conversion, such as a null pointer or a negative count. The rules of MPI are in rt, and those that involve
//! handles and error codes in [`rmpi_rt::init::abi`], to which `objects` gives this ABI's numbers.
//!
//! `archive/` makes the crate a static library, and `scripts/install` links that into the shared one.

#![allow(clippy::unnecessary_cast, reason = "a handle's type differs between the ABIs")]

/// Includes the entry points that the build made from a chapter's table.
macro_rules! entry_points {
    ($chapter:literal) => {
        include!(concat!(env!("OUT_DIR"), "/", $chapter, ".rs"));
    };
}

mod abi;
mod callbacks;
mod entry;
mod kind;
mod objects;
mod rejected;
mod rust;

// The chapters.
mod attributes;
mod collectives;
mod communicators;
mod datatypes;
mod environment;
mod errors;
mod fault_tolerance;
mod files;
mod groups;
mod info;
mod operators;
mod p2p;
mod partitioned;
mod processes;
mod queries;
mod requests;
mod sessions;
mod tools;
mod topologies;
mod windows;
