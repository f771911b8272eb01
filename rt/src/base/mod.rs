//! Errors, ids, status, info, handle tables, locks and settings.

pub mod alloc_mem;
pub mod buffer;
pub mod call_site;
pub mod error;
pub mod error_codes;
pub(crate) mod generation;
pub mod handle;
pub(crate) mod hash;
pub mod ids;
pub mod info;
pub mod lock;
pub mod memory;
pub mod settings;
pub mod signature;
pub mod status;
pub(crate) mod threads;
