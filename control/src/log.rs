//! Logging to standard error, which `RMPI_LOG` turns on.

use std::sync::OnceLock;

pub use tracing;
use tracing::Dispatch;

/// rmpi's own subscriber. It is not the global one, which belongs to the program.
static SUBSCRIBER: OnceLock<Dispatch> = OnceLock::new();

/// Runs `event` under rmpi's subscriber, if logging is on. [`log!`](crate::log!) calls this.
#[inline]
pub fn emit(event: impl FnOnce()) {
    if let Some(subscriber) = SUBSCRIBER.get() {
        tracing::dispatcher::with_default(subscriber, event);
    }
}

/// Logs a line at a level of `tracing`: `log!(debug, "connected to {address}")`. It is for cold paths.
#[macro_export]
macro_rules! log {
    ($level:ident, $($format:tt)+) => {
        $crate::log::emit(|| $crate::log::tracing::$level!($($format)+))
    };
}
