//! Processes, signals and sockets.

pub mod link;
pub mod listen;
pub mod process;
pub mod supervisor;
pub mod topology;
