//! The host's clock and name. Both can be read before MPI starts.

use std::os::unix::ffi::OsStringExt;
use std::time::Duration;

use nix::time::ClockId;

use crate::{Result, error};

/// One clock for every process of a host.
const CLOCK: ClockId = ClockId::CLOCK_MONOTONIC;

/// Seconds since some fixed moment, which is the same for every process of a host.
pub fn wtime() -> f64 {
    let now = CLOCK.now().expect("Linux has a monotonic clock");
    now.tv_sec() as f64 + now.tv_nsec() as f64 * 1e-9
}

/// The resolution of [`wtime`], in seconds.
pub fn wtick() -> f64 {
    Duration::from(CLOCK.res().expect("Linux has a monotonic clock")).as_secs_f64()
}

/// The name of this host.
pub fn processor_name() -> Result<Vec<u8>> {
    Ok(nix::unistd::gethostname().map_err(|cause| error!(Other, "the host has no name: {cause}"))?.into_vec())
}
