//! Processes, signals and sockets.

pub mod connection;
pub mod listen;
pub mod pinning;
pub mod process;
pub mod supervisor;
pub mod topology;
