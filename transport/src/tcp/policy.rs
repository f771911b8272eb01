//! What the user has asked of the connection between two processes.

use std::time::Duration;

use rmpi_control::variables::DEFAULT_HOST_TIMEOUT;
use serde::{Deserialize, Serialize};

/// How a pair's connection is watched and protected. Both ends have the same.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    /// The host timeout: a link that gets nothing through is given up within this time.
    pub timeout: Duration,
    /// A connection that fails is made again, and what was lost is sent again.
    pub retransmit: bool,
    /// Frames carry checksums. With `retransmit`, damage then counts as a failure of the connection.
    pub checksum: bool,
    /// All bytes are encrypted and authenticated.
    pub encrypt: bool,
    /// The most bytes that are kept for sending again.
    pub window: usize,
}

impl Default for Policy {
    fn default() -> Policy {
        // The window is several times what the fastest networks hold in flight.
        let (timeout, window) = (DEFAULT_HOST_TIMEOUT, 4 << 20);
        Policy { timeout, retransmit: false, checksum: false, encrypt: false, window }
    }
}

impl Policy {
    /// The policy between two jobs: all that either has asked for, and the longer timeout.
    pub fn join(self, other: Policy) -> Policy {
        Policy {
            timeout: self.timeout.max(other.timeout),
            retransmit: self.retransmit || other.retransmit,
            checksum: self.checksum || other.checksum,
            encrypt: self.encrypt || other.encrypt,
            window: self.window.min(other.window),
        }
    }

    /// The option that only TCP can honour, if one is on. The bytes then travel in records.
    pub fn tcp_only_option(self) -> Option<&'static str> {
        self.encrypt.then_some("--encrypt").or(self.retransmit.then_some("--retransmit"))
    }

    /// How long a link may get nothing through. The rest of the timeout is left for noticing that and ending the job.
    pub(crate) fn longest_outage(self) -> Duration {
        self.timeout * 7 / 8
    }
}
