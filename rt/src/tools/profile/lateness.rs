//! Finds the time in which a call waits for a partner that has not yet made its own call.
//!
//! Whenever a poll finds nothing, the state of the transfers tells which it is: a receive without a message and a send
//! without a match have a late partner, and matched ones only wait for data. So no clock but this process's is needed.
//! The poll that ends a wait may copy much, and never counts.

use std::cell::RefCell;
use std::mem::ManuallyDrop;

use rmpi_proto::Partner;
use rmpi_transport::Peer;

use super::record::now;
use super::span::{self, Call};
use crate::runtime::engine;
use crate::runtime::instrumentation::{IdleObserver, LastPause, SETTINGS};
use crate::runtime::request::Request;
use crate::runtime::stall_watch::WaitReason;

/// A thread is idle this many times as long as it walks the table of requests, which may hold millions.
const IDLE_PER_WALK: u64 = 4;
/// Parts of the names of the functions that test or probe. One-sided calls poll now and then too, for nothing of theirs.
const TESTS: [&str; 5] = ["Test", "test", "probe", "Parrived", "get_status"];

/// What a thread knows of its waits. Times are nanoseconds.
#[derive(Default)]
struct Waits {
    /// The current call's time so far with a late partner.
    late: u64,
    /// Whether the partner is late in the current pause or test.
    is_late: bool,
    /// The current call is a test that has done nothing, so all of it is a pause.
    is_idle_test: bool,
    /// Up to when idle time has been counted.
    counted: u64,
    /// The members of a collective that the current call has waited for, and how many of those waits are over.
    members: Vec<Peer>,
    arrived: usize,
    /// All the time that the thread has been idle, and all that it has walked the requests.
    idle: u64,
    walking: u64,
    /// What the last walk found.
    walked: Option<Partner>,
}

thread_local! {
    static WAITS: RefCell<Waits> = RefCell::default();
}

/// Does nothing in a thread that is ending, whose destructors may still call MPI.
fn with_waits<T: Default>(work: impl FnOnce(&mut Waits) -> T) -> T {
    WAITS.try_with(|waits| work(&mut waits.borrow_mut())).unwrap_or_default()
}

impl Waits {
    /// For a wait that names no one transfer, all that are under way count.
    fn all_partners(&mut self) -> Option<Partner> {
        if self.walking * IDLE_PER_WALK <= self.idle {
            let start = now();
            self.walked = engine::get().lanes.iter().filter_map(|lane| lane.lock().partners()).max();
            self.walking += now() - start;
        }
        self.walked
    }

    /// A collective in shared memory passes bulk data in many steps. Only the first wait for a member is for its call.
    fn is_member_late(&mut self, member: Peer, call: &Call) -> bool {
        let known = self.members.iter().position(|&known| known == member);
        if known.is_none() && call.has_bulk_data() {
            self.members.push(member);
        }
        known.is_none_or(|at| at >= self.arrived)
    }

    fn is_partner_late(&mut self, reason: WaitReason, call: &Call) -> bool {
        let request = match reason {
            WaitReason::Message(_) | WaitReason::Finalize => return true,
            WaitReason::Member(_, member) => return self.is_member_late(member, call),
            WaitReason::Request(request) => Some(ManuallyDrop::new(Request::from_id(request)).innermost()),
            WaitReason::Pending | WaitReason::Futures => None,
        };
        match request.filter(|request| request.is_transfer()) {
            Some(request) => {
                engine::get().lanes[request.lane()].lock().partner_of(request) == Some(Partner::Late)
            }
            // With no transfer at all, the wait is for something else that a process has to do, such as to unlock.
            None => self.all_partners().is_none_or(|partner| partner == Partner::Late),
        }
    }

    fn count_idle(&mut self, nanos: u64) {
        self.idle += nanos;
        self.late += if self.is_late { nanos } else { 0 };
    }
}

/// The observer of idle threads.
pub(crate) struct Lateness;

impl IdleObserver for Lateness {
    fn pause_begins(&self, reason: WaitReason, last: LastPause) {
        let Some(call) = span::current().filter(|_| SETTINGS.profile) else { return };
        with_waits(|waits| {
            if last != LastPause::PreviousPoll {
                waits.counted = now();
            }
            if last == LastPause::Never {
                waits.arrived = waits.members.len();
            }
            waits.is_late = waits.is_partner_late(reason, &call);
        });
    }

    fn pause_ends(&self, reason: WaitReason) {
        let Some(call) = span::current().filter(|_| SETTINGS.profile) else { return };
        with_waits(|waits| {
            // A socket shows that its reader is away only once the last bytes have been acknowledged.
            waits.is_late = waits.is_late || waits.is_partner_late(reason, &call);
            let since = std::mem::replace(&mut waits.counted, now());
            waits.count_idle(waits.counted - since);
        });
    }

    fn test_failed(&self, reason: WaitReason, happened: bool) {
        let is_test = |call: &Call| TESTS.iter().any(|part| call.name.contains(part));
        let Some(call) = span::current().filter(is_test) else { return };
        span::mark_failed();
        // A test may come before a session has started the engine.
        if SETTINGS.profile && !happened && engine::try_get().is_some() {
            with_waits(|waits| {
                (waits.is_idle_test, waits.is_late) = (true, waits.is_partner_late(reason, &call))
            });
        }
    }
}

/// The current call has ended after `duration`. Returns the part of that in which a partner was late.
pub(super) fn take(duration: u64) -> u64 {
    with_waits(|waits| {
        if std::mem::take(&mut waits.is_idle_test) {
            waits.count_idle(duration);
        }
        waits.members.clear();
        std::mem::take(&mut waits.late).min(duration)
    })
}
