//! Has the kernel watch a control connection that may stay idle for long.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// Makes a TCP socket fail within `limit` once its peer's host falls silent, or within 2 s if that is longer. The
/// peer's kernel answers the probes, so a process that computes or is stopped does not count as silent.
pub fn watch(socket: impl AsFd, limit: Duration) -> io::Result<()> {
    // The kernel counts these intervals in seconds, and in 15 bits.
    let interval = Duration::from_secs((limit.as_secs() / 8).clamp(1, i16::MAX as u64));
    let socket = SockRef::from(&socket);
    socket.set_tcp_keepalive(&TcpKeepalive::new().with_time(interval).with_interval(interval))?;
    // It looks at the time only when a probe is due, and its timers may fire late.
    let patience = limit.saturating_sub(2 * interval).clamp(interval, Duration::from_millis(i32::MAX as u64));
    socket.set_tcp_user_timeout(Some(patience))
}
