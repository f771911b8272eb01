//! Processes, signals and sockets.

pub mod gate;
pub mod link;
pub mod process;
pub mod supervisor;
pub mod topology;
