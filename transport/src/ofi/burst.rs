//! Lets a burst of short sends to one peer share packets.
//!
//! A nonblocking send's frame waits for the next poll, which its caller must make. A blocking one has no such call
//! to come, so it waits only if a timer will flush it. That is worth a thread only where each packet costs a
//! system call.

use std::time::{Duration, Instant};

use super::Ofi;
use crate::Peer;

/// Nonblocking sends in a row, after which the next ones may wait. Fewer would hold a halo exchange back.
const NONBLOCKING_BURST: u32 = 8;
/// The same for blocking sends. That many take about as long as the timer can delay the last.
const BLOCKING_BURST: u32 = 32;
/// Sends are no burst if the pause between them is more than this many times what it took to post one.
const BURST_GAP: u32 = 4;

/// Has [`Port::flush_for_timer`](crate::Port::flush_for_timer) called soon, and again for as long as that asks for it.
/// Returns `false` if it cannot.
pub type FlushTimer = fn() -> bool;

/// Why the timer should go off again, from the least urgent cause on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum TimerNeed {
    /// It need not, until it is started anew.
    None,
    /// The provider has yet to send some packet.
    Draining,
    /// A burst may be going on.
    Holding,
}

/// Tells a burst from a program that computes or waits between its sends.
#[derive(Default)]
pub struct Burst {
    to: Option<Peer>,
    sends: u32,
    has_polled: bool,
    /// When the last send began.
    last: Option<Instant>,
    /// What it took to post the packet of one of its first sends.
    pub post_time: Duration,
}

/// The state of the lane's timer.
#[derive(Default)]
pub struct Timer {
    start: Option<FlushTimer>,
    is_running: bool,
    /// It answers for the frame that is about to be sent, and for the one before.
    covers_next: bool,
    covers_last: bool,
    /// A send has relied on it since it last went off.
    was_needed: bool,
}

impl Timer {
    #[inline]
    pub fn note_frame(&mut self) {
        self.covers_last = std::mem::take(&mut self.covers_next);
    }

    /// Whether the open packet leaves with no poll.
    #[inline]
    pub fn covers_last_frame(&self) -> bool {
        self.covers_last
    }
}

impl Burst {
    /// Counts a send. Returns whether it is at least the `least`-th of a burst.
    #[inline]
    fn count(&mut self, to: Peer, least: u32) -> bool {
        if self.to.replace(to) != Some(to) {
            *self = Burst { to: Some(to), ..Burst::default() };
        }
        (self.sends, self.has_polled) = (self.sends.saturating_add(1), false);
        if self.sends < NONBLOCKING_BURST {
            return false;
        }
        let now = Instant::now();
        if self.last.replace(now).is_some_and(|last| now - last > self.post_time * (BURST_GAP + 1)) {
            self.to = None;
        }
        self.to.is_some() && self.sends > least
    }

    /// Whether the next packet is the one to time.
    #[inline]
    pub fn wants_post_time(&self) -> bool {
        self.to.is_some() && self.sends == NONBLOCKING_BURST
    }

    /// One poll between two sends may be for the first one's completion. More, or an arrival, end the burst.
    #[inline]
    pub fn note_poll(&mut self, has_frames: bool) {
        if std::mem::replace(&mut self.has_polled, true) || has_frames {
            self.to = None;
        }
    }
}

impl Ofi {
    /// See [`Transport::continues_burst`](crate::Transport::continues_burst).
    pub(super) fn may_hold(&mut self, to: Peer, is_blocking: bool) -> bool {
        if !is_blocking {
            return self.burst.count(to, NONBLOCKING_BURST);
        }
        let Some(start) = self.timer.start else { return false };
        if !self.burst.count(to, BLOCKING_BURST) || self.link(to).is_foreign || self.is_leaving {
            return false;
        }
        self.timer.is_running = self.timer.is_running || start();
        (self.timer.covers_next, self.timer.was_needed) = (self.timer.is_running, true);
        self.timer.is_running
    }

    pub(crate) fn set_flush_timer(&mut self, start: FlushTimer) {
        self.timer.start = self.domain.uses_sockets().then_some(start);
    }

    /// Posts the open packet, and drives the provider, which may need several calls to send a long one.
    pub(crate) fn flush_for_timer(&mut self) -> TimerNeed {
        self.timer.is_running = std::mem::take(&mut self.timer.was_needed);
        self.post_open();
        if self.is_sending() {
            self.reap();
            self.post_pending();
        }
        match self.timer.is_running {
            true => TimerNeed::Holding,
            false if self.is_sending() => TimerNeed::Draining,
            false => TimerNeed::None,
        }
    }

    fn is_sending(&self) -> bool {
        let links = || self.watch.active().iter().map(|&peer| &self.links[peer]);
        links().any(|link| link.failure.is_none() && (link.sends > 0 || link.is_blocked()))
    }
}
