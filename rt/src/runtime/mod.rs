//! The process, its lanes, progress, requests and tasks.

pub(crate) mod cards;
pub(crate) mod connected_jobs;
pub(crate) mod engine;
pub mod job;
pub mod process;
pub mod progress;
pub mod request;
pub(crate) mod task;
