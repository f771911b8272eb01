//! Has the kernel watch a connection that may stay idle for long.
//!
//! The peer's kernel answers the probes, so a process that computes or is stopped does not count as silent.

use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};

/// The kernel counts it in seconds, and in 15 bits.
fn interval(limit: Duration) -> Duration {
    Duration::from_secs((limit.as_secs() / 8).clamp(1, i16::MAX as u64))
}

/// Has a TCP socket probed several times within `limit`, for a caller that judges the answers itself. The kernel gives
/// up only after 127 probes, the most that it allows.
pub fn probe(socket: impl AsFd, limit: Duration) -> io::Result<()> {
    let probes = TcpKeepalive::new().with_time(interval(limit)).with_interval(interval(limit));
    SockRef::from(&socket).set_tcp_keepalive(&probes.with_retries(127))
}

/// Makes a TCP socket fail within `limit` once its peer's host falls silent, or within 2 s if that is longer. So does
/// a peer that leaves its receive buffer full for that long.
pub fn watch(socket: impl AsFd, limit: Duration) -> io::Result<()> {
    probe(&socket, limit)?;
    // It looks at the time only when a probe is due, and its timers may fire late.
    let (least, most) = (interval(limit), Duration::from_millis(i32::MAX as u64));
    SockRef::from(&socket).set_tcp_user_timeout(Some(limit.saturating_sub(2 * least).clamp(least, most)))
}
