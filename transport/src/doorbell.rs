//! The word behind which a process sleeps.
//!
//! A sleeper arms the doorbell, looks for work once more, and sleeps unless the word has changed. A waker
//! publishes its work, and then looks at the doorbell. Each needs a store-load fence between its two steps.
//!
//! That fence stalls a sender until the receiver's core has given up the line, so wakers run it only while the doorbell asks them to. Arming asks,
//! and a waker withdraws the request when fences have long been in vain. A waker that has looked just before a new
//! request may go unnoticed until its stores arrive, so [`Host`](crate::host::Host) keeps the next sleeps short.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use crate::sync::AtomicU32;

/// Some thread sleeps, or is about to.
const ASLEEP: u32 = 1;
/// It has frames that it could not send.
const WANTS_ROOM: u32 = 2;
/// It may be in `poll`, where a futex does not reach it.
const WATCHES_SOCKETS: u32 = 4;
/// Wakers must fence. This is set whenever `ASLEEP` is, and outlasts it.
const WANTS_FENCES: u32 = 8;
/// What each ring adds to the word.
const RUNG: u32 = 16;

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

/// What arming a doorbell has done.
pub struct Armed {
    /// The value that the word keeps until the doorbell rings.
    pub word: u32,
    /// Wakers were not fencing until now.
    pub has_asked_for_fences: bool,
}

impl Doorbell {
    /// Announces a sleep.
    pub fn arm(&self, wants_room: bool, watches_sockets: bool) -> Armed {
        let wishes = (u32::from(wants_room) * WANTS_ROOM) | (u32::from(watches_sockets) * WATCHES_SOCKETS);
        let flags = ASLEEP | WANTS_FENCES | wishes;
        let before = self.0.fetch_or(flags, SeqCst);
        Armed { word: before | flags, has_asked_for_fences: before & WANTS_FENCES == 0 }
    }

    /// Asks for fences with no sleep, before there is any waker.
    pub fn ask_for_fences(&self) {
        self.0.fetch_or(WANTS_FENCES, Relaxed);
    }

    /// Whether a waker must fence, and then ask [`is_armed_for`](Self::is_armed_for).
    #[inline(always)]
    pub fn wants_fences(&self) -> bool {
        self.0.load(Relaxed) & WANTS_FENCES != 0
    }

    /// Withdraws the request for fences, unless somebody sleeps.
    pub fn waive_fences(&self) {
        let waived = |word: u32| (word & ASLEEP == 0).then_some(word & !WANTS_FENCES);
        let _ = self.0.fetch_update(SeqCst, SeqCst, waived);
    }

    /// Whether somebody waits for `cause`.
    #[inline(always)]
    pub fn is_armed_for(&self, cause: Cause) -> bool {
        self.0.load(Relaxed) & cause as u32 != 0
    }

    /// Changes the word. The one caller that gets `Some` must wake the sleepers: with a futex, and
    /// with the wakeup socket too if the value is `true`.
    pub fn ring(&self) -> Option<bool> {
        let awake = |word: u32| word & !(ASLEEP | WANTS_ROOM | WATCHES_SOCKETS);
        let rung = |word: u32| (word & ASLEEP != 0).then(|| awake(word).wrapping_add(RUNG));
        self.0.fetch_update(SeqCst, SeqCst, rung).ok().map(|word| word & WATCHES_SOCKETS != 0)
    }
}
