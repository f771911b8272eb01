//! Errors, ids, status, info, handle tables, locks and settings.

pub mod call_site;
pub(crate) mod checksum;
pub mod error;
pub mod error_codes;
pub mod handle;
pub mod info;
pub mod install;
pub mod lock;
pub mod memory;
pub(crate) mod pages;
pub mod settings;
pub mod signature;
pub mod status;
pub(crate) mod suppressions;
pub(crate) mod threads;

pub use rmpi_proto::{buffer, ids};
pub(crate) use rmpi_proto::{generation, hash};
