//! Errors, ids, status, info, handle tables, locks and settings.

pub mod buffer;
pub mod error;
pub(crate) mod generation;
pub mod handle;
pub(crate) mod hash;
pub mod ids;
pub mod info;
pub mod label;
pub mod lock;
pub mod memory;
pub mod settings;
pub mod status;
