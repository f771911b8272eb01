//! Decides when a socket is dead, when to dial again and where, and when to give the peer up. It does no I/O.
//!
//! It goes by what the peer's *kernel* sends: acknowledgements, and keepalive probes. So a process that computes, or
//! is stopped, stays alive. Every time here is a share of the host timeout.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use super::network::Health;
use super::policy::Policy;

/// Checks of a socket in one timeout.
const CHECKS: u32 = 32;
/// Pauses between dials double up to the time between two checks, and start at this share of that.
const FIRST_PAUSE: u32 = 128;
/// Sockets that may fail in a row at an address that answers, before the next is dialled.
const TRIES: u32 = 8;

/// A time in which the link has got nothing through.
#[derive(Clone, Copy)]
struct Outage {
    since: Instant,
    /// The sockets that have failed in it, and the pauses between them.
    failures: u32,
    pauses: u32,
    /// The peer itself closed the first of them, as a process does when it ends.
    was_closed: bool,
    /// The address that worked last has refused the last dial: its host is there, and nothing listens.
    is_refused: bool,
}

/// What is known of a socket that has failed.
pub struct Failure<'a> {
    pub cause: &'a io::Error,
    /// It had connected, and taken some bytes.
    pub has_written: bool,
    /// Its handshake was complete.
    pub was_open: bool,
    /// The link has got something through since the failure before.
    pub has_progressed: bool,
    /// Nothing but this connection would tell of the peer's end: it is of another job, or this process is leaving.
    pub may_have_left: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    /// Dial at [`Liveness::redial_at`].
    Redial,
    /// The peer's process has ended.
    Gone,
    /// The timeout is over.
    Unreachable,
}

pub struct Liveness {
    policy: Policy,
    /// How many addresses the peer has, the one to dial, and the last that worked.
    addresses: usize,
    pub address: usize,
    good_address: usize,
    /// Some socket has completed a handshake.
    has_been_open: bool,
    /// The socket is one that the peer has dialled.
    is_accepted: bool,
    /// When the socket was made, and when it was last checked.
    opened: Instant,
    checked: Instant,
    health: Option<Health>,
    /// How long the checks have found no sign of life.
    silence: Duration,
    outage: Option<Outage>,
    /// Set while there is no socket.
    pub redial_at: Option<Instant>,
}

impl Liveness {
    pub fn new(policy: Policy, now: Instant) -> Liveness {
        Liveness {
            policy,
            addresses: 1,
            address: 0,
            good_address: 0,
            has_been_open: false,
            is_accepted: false,
            opened: now,
            checked: now,
            health: None,
            silence: Duration::ZERO,
            outage: None,
            redial_at: None,
        }
    }

    pub fn check_interval(&self) -> Duration {
        self.policy.timeout / CHECKS
    }

    /// There is a new socket.
    pub fn restart(&mut self, addresses: usize, now: Instant) {
        (self.opened, self.checked, self.health, self.silence) = (now, now, None, Duration::ZERO);
        (self.addresses, self.redial_at, self.is_accepted) = (addresses, None, false);
    }

    /// The new socket is one that the peer has dialled.
    pub fn on_accepted(&mut self, has_progressed: bool, now: Instant) {
        self.restart(self.addresses, now);
        (self.address, self.is_accepted) = (self.good_address, true);
        self.outage.take_if(|_| has_progressed);
    }

    /// The address that has worked last, unless that is the peer's first.
    pub fn detour(&self, is_open: bool) -> Option<usize> {
        Some(if is_open { self.address } else { self.good_address }).filter(|&address| address > 0)
    }

    /// Takes what the kernel says of the socket, which is nothing if it keeps no counts. Returns why the socket is
    /// dead, if it is.
    pub fn check(&mut self, health: Option<Health>, now: Instant) -> Option<io::Error> {
        // A long gap may be a pause of the whole machine, in which no sign could have come.
        let elapsed = (now - std::mem::replace(&mut self.checked, now)).min(self.policy.timeout / 4);
        let (before, health) = (std::mem::replace(&mut self.health, health), health?);
        let is_alive = health.is_connected
            && before.is_none_or(|before| {
                match before.awaits_acknowledgement && health.awaits_acknowledgement {
                    true => before.bytes_acknowledged != health.bytes_acknowledged,
                    false => before.segments_received != health.segments_received,
                }
            });
        self.silence = if is_alive { Duration::ZERO } else { self.silence + elapsed };
        // What can be tried again is given up early enough for that.
        let limit = match (health.is_connected, self.policy.retransmit) {
            (false, _) => self.policy.timeout / (2 * self.addresses as u32).max(4),
            (true, true) => self.policy.timeout / 2,
            (true, false) => self.policy.longest_outage(),
        };
        let is_over = !health.is_connected && self.outage.is_some_and(|it| self.is_over(it, 1, now));
        (self.silence >= limit || is_over)
            .then(|| io::Error::new(ErrorKind::TimedOut, "its host does not answer"))
    }

    /// Whether an outage has lasted too long, with each address tried. `pending` dials count as failed.
    fn is_over(&self, outage: Outage, pending: u32, now: Instant) -> bool {
        now - outage.since >= self.policy.longest_outage()
            && outage.failures + pending > self.addresses as u32
    }

    /// Says what follows the failure of a socket that another could replace.
    pub fn on_failure(&mut self, failure: Failure, now: Instant) -> Verdict {
        let Failure { cause, has_written, was_open, has_progressed, may_have_left } = failure;
        let is_silent = cause.kind() == ErrorKind::TimedOut;
        let last_sign = now - if is_silent { self.silence } else { Duration::ZERO };
        let was_alive = self.health.is_some_and(|health| health.is_connected);
        let has_lasted =
            was_alive && last_sign.saturating_duration_since(self.opened) >= self.policy.timeout / 2;
        if was_open {
            (self.good_address, self.has_been_open) = (self.address, true);
        }
        let was_closed = was_open && matches!(cause.kind(), ErrorKind::UnexpectedEof | ErrorKind::BrokenPipe);
        let earlier = self.outage.filter(|_| !has_progressed && !has_lasted);
        let mut outage = earlier.unwrap_or(Outage {
            since: last_sign,
            failures: 0,
            pauses: 0,
            was_closed,
            is_refused: false,
        });
        outage.failures += 1;
        if self.address == self.good_address {
            outage.is_refused = cause.kind() == ErrorKind::ConnectionRefused;
        }

        // A firewall refuses too, so a refusal alone proves nothing at once.
        let is_over = self.is_over(outage, 0, now);
        let has_waited = is_over || (!self.has_been_open && now - outage.since >= self.policy.timeout / 8);
        if outage.is_refused && (outage.was_closed || (may_have_left && has_waited)) {
            return Verdict::Gone;
        } else if is_over {
            return Verdict::Unreachable;
        }
        // Another address may be on a slower network, so one that has answered gets several more tries.
        let has_answered = (has_written || self.is_accepted) && !is_silent;
        let moves = !has_answered || outage.failures.is_multiple_of(TRIES);
        self.address = (self.address + usize::from(moves)) % self.addresses;
        // A round of the addresses has no pause in it, so the first is the likeliest to be tried when they all return.
        let pauses = !moves || self.address == 0;
        let pause = self.check_interval() / FIRST_PAUSE * ((1 << outage.pauses.min(FIRST_PAUSE.ilog2())) - 1);
        self.outage = Some(Outage { pauses: outage.pauses + u32::from(pauses), ..outage });
        self.redial_at = Some(now + if pauses { pause } else { Duration::ZERO });
        Verdict::Redial
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    const TIMEOUT: Duration = Duration::from_secs(32);
    const SECOND: Duration = Duration::from_secs(1);

    fn liveness(retransmit: bool, addresses: usize, now: Instant) -> Liveness {
        let mut liveness = Liveness::new(Policy { timeout: TIMEOUT, retransmit, ..Policy::default() }, now);
        liveness.restart(addresses, now);
        liveness
    }

    /// The second in which a socket that is checked every `step` seconds is found dead, if it is within a day.
    fn dies_at(step: u32, health: impl Fn(u32) -> (u32, u64, bool)) -> Option<u32> {
        let start = Instant::now();
        let mut liveness = liveness(false, 1, start);
        (0..86_400).step_by(step as usize).find(|&second| {
            let (segments_received, bytes_acknowledged, awaits_acknowledgement) = health(second);
            let health =
                Health { is_connected: true, segments_received, bytes_acknowledged, awaits_acknowledgement };
            liveness.check(Some(health), start + SECOND * second).is_some()
        })
    }

    #[test]
    fn a_socket_lives_on_keepalive_probes_unless_its_data_is_stuck() {
        assert_eq!(dies_at(1, |second| (second / 4, 0, false)), None);
        assert_eq!(dies_at(1, |second| (second, u64::from(second / 10), true)), None);
        assert_eq!(dies_at(1, |second| (second.min(100), 0, false)), Some(128));
        assert_eq!(dies_at(1, |second| (second, u64::from(second.min(100)), true)), Some(128));
    }

    #[test]
    fn one_long_gap_between_checks_is_no_proof() {
        assert_eq!(dies_at(3600, |second| (second / 7200, 0, false)), None);
        assert_eq!(dies_at(3600, |_| (1, 0, false)), Some(4 * 3600));
    }

    /// Fails an open socket with `first`, if given, and refuses every dial. Returns the verdict and its time.
    fn refuse_all(first: Option<ErrorKind>, may_have_left: bool) -> (Verdict, Duration) {
        let start = Instant::now();
        let (mut liveness, mut now, mut first) = (liveness(true, 3, start), start, first);
        loop {
            let was_open = first.is_some();
            let cause = &first.take().unwrap_or(ErrorKind::ConnectionRefused).into();
            match liveness.on_failure(
                Failure { cause, has_written: was_open, was_open, has_progressed: was_open, may_have_left },
                now,
            ) {
                Verdict::Redial => now = liveness.redial_at.unwrap(),
                verdict => return (verdict, now - start),
            }
            liveness.restart(3, now);
        }
    }

    #[test]
    fn a_link_moves_at_once_only_from_an_address_that_does_not_answer() {
        let failures_before_move = |kind: ErrorKind, has_written| {
            let (now, cause) = (Instant::now(), &kind.into());
            let mut liveness = liveness(true, 2, now);
            (1..100).find(|_| {
                let failure = Failure {
                    cause,
                    has_written,
                    was_open: false,
                    has_progressed: false,
                    may_have_left: false,
                };
                liveness.on_failure(failure, now);
                liveness.address == 1
            })
        };
        assert_eq!(failures_before_move(ErrorKind::ConnectionReset, false), Some(1));
        assert_eq!(failures_before_move(ErrorKind::TimedOut, true), Some(1));
        assert_eq!(failures_before_move(ErrorKind::ConnectionReset, true), Some(TRIES));
    }

    #[test]
    fn refusals_are_outwaited_unless_the_peer_seems_to_have_ended() {
        let is_late = |time: Duration| (TIMEOUT * 7 / 8..TIMEOUT).contains(&time);
        for first in [None, Some(ErrorKind::ConnectionReset)] {
            assert!(matches!(refuse_all(first, false), (Verdict::Unreachable, time) if is_late(time)));
        }
        assert!(
            matches!(refuse_all(Some(ErrorKind::ConnectionReset), true), (Verdict::Gone, time) if is_late(time))
        );
        assert!(matches!(refuse_all(None, true), (Verdict::Gone, time) if time < TIMEOUT / 4));
        assert_eq!(refuse_all(Some(ErrorKind::UnexpectedEof), false), (Verdict::Gone, Duration::ZERO));
    }
}
