//! The word behind which a process sleeps.
//!
//! A sleeper arms the doorbell, looks for work once more, and sleeps unless the word has changed. A waker
//! publishes its work, and then looks at the doorbell. Each needs a store-load barrier between its two
//! steps, which [`Host`](crate::host::Host) supplies.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::AtomicU32;

/// Some thread sleeps, or is about to.
const ASLEEP: u32 = 1;
/// It has frames that it could not send.
const WANTS_ROOM: u32 = 2;
/// It may be in `poll`, where a futex does not reach it.
const WATCHES_SOCKETS: u32 = 4;
const FLAGS: u32 = ASLEEP | WANTS_ROOM | WATCHES_SOCKETS;

/// Why a process is woken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Cause {
    /// There is something to read.
    Data = ASLEEP,
    /// There is room to write, which matters only to a process that wants some.
    Room = WANTS_ROOM,
}

/// The flags, below a count of the times that it has rung.
#[derive(Default)]
#[repr(transparent)]
pub struct Doorbell(pub AtomicU32);

impl Doorbell {
    /// Announces a sleep. Returns the value that the word keeps until the doorbell rings.
    pub fn arm(&self, wants_room: bool, watches_sockets: bool) -> u32 {
        let flags =
            ASLEEP | (u32::from(wants_room) * WANTS_ROOM) | (u32::from(watches_sockets) * WATCHES_SOCKETS);
        self.0.fetch_or(flags, SeqCst) | flags
    }

    /// Whether somebody waits for `cause`.
    #[inline(always)]
    pub fn is_armed_for(&self, cause: Cause) -> bool {
        self.0.load(Relaxed) & cause as u32 != 0
    }

    /// Changes the word. The one caller that gets `Some` must wake the sleepers: with a futex, and
    /// with the wakeup socket too if the value is `true`.
    pub fn ring(&self) -> Option<bool> {
        let rung = |word: u32| (word & ASLEEP != 0).then(|| (word | FLAGS).wrapping_add(1));
        self.0.fetch_update(SeqCst, SeqCst, rung).ok().map(|word| word & WATCHES_SOCKETS != 0)
    }
}
