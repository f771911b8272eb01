//! The time of day.

use std::ffi::CStr;
use std::time::{SystemTime, UNIX_EPOCH};

/// Whose time of day it is.
#[derive(Clone, Copy)]
pub enum Zone {
    /// That of `TZ`, or else the host's.
    Local,
    /// Coordinated Universal Time.
    Utc,
}

/// `time` in a `zone`, as `strftime` writes it for a short `format`.
pub fn format(time: SystemTime, zone: Zone, format: &CStr) -> Vec<u8> {
    let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as libc::time_t;
    let mut text = [0; 64];
    // SAFETY: `tm` is plain data, for which zeros are valid. `strftime` writes at most the size that it is given.
    let size = unsafe {
        let mut parts = std::mem::zeroed::<libc::tm>();
        match zone {
            Zone::Local => libc::localtime_r(&raw const seconds, &raw mut parts),
            Zone::Utc => libc::gmtime_r(&raw const seconds, &raw mut parts),
        };
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &raw const parts)
    };
    text[..size].to_vec()
}
