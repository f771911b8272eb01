//! All that the `rmpi` crate asks of the runtime, by subject. A function converts values, and holds no rule of MPI.

pub mod collective;
pub mod comm;
pub mod dpm;
pub mod fault_tolerance;
pub mod graph;
pub mod group;
pub mod handles;
pub mod inter;
pub mod io;
pub mod p2p;
pub mod persistent;
pub mod process;
pub mod request;
pub mod rma;
pub mod session;
pub mod tools;
pub(crate) mod twins;

/// The function with this signature, in any subject.
pub(crate) fn find(signature: &str) -> Option<crate::Function> {
    collective::find(signature)
        .or_else(|| comm::find(signature))
        .or_else(|| dpm::find(signature))
        .or_else(|| fault_tolerance::find(signature))
        .or_else(|| graph::find(signature))
        .or_else(|| group::find(signature))
        .or_else(|| handles::find(signature))
        .or_else(|| inter::find(signature))
        .or_else(|| io::find(signature))
        .or_else(|| p2p::find(signature))
        .or_else(|| persistent::find(signature))
        .or_else(|| process::find(signature))
        .or_else(|| request::find(signature))
        .or_else(|| rma::find(signature))
        .or_else(|| session::find(signature))
        .or_else(|| tools::find(signature))
        .or_else(|| twins::find(signature))
}
