//! Notes the status with which the process exits.
//!
//! If a rank exits with 0 and has not finalised, Hydra kills the others and reports success. So such a rank must end the
//! job itself. It can tell only after the program's own exit handlers, which may still finalise.

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

static IS_ZERO: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    /// Unlike `atexit`, it passes the handler the status.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

pub fn record_status() {
    extern "C" fn record(status: c_int, _: *mut c_void) {
        IS_ZERO.store(status as u8 == 0, Relaxed);
    }
    // SAFETY: the handler lasts as long as the process, since rmpi's libraries are never unloaded.
    unsafe { on_exit(record, std::ptr::null_mut()) };
}

pub fn is_exiting_with_zero() -> bool {
    IS_ZERO.load(Relaxed)
}
