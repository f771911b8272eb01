//! The world model and sessions: the one place that wires the parts together.

pub mod abi;
mod hooks;
pub mod lifecycle;
pub mod session;
mod users;
