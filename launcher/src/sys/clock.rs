//! The time of day.

use std::ffi::CStr;
use std::time::{SystemTime, UNIX_EPOCH};

/// `time` in the local zone, as `strftime` writes it for a short `format`.
pub fn format_local(time: SystemTime, format: &CStr) -> Vec<u8> {
    let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as libc::time_t;
    let mut text = [0; 64];
    // SAFETY: `tm` is plain data, for which zeros are valid. `strftime` writes at most the size that it is given.
    let size = unsafe {
        let mut parts = std::mem::zeroed::<libc::tm>();
        libc::localtime_r(&raw const seconds, &raw mut parts);
        libc::strftime(text.as_mut_ptr().cast(), text.len(), format.as_ptr(), &raw const parts)
    };
    text[..size].to_vec()
}
