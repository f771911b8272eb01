//! What goes wrong on the simulated network: resets, damage, and links that drop or refuse everything.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::{Internet, Socket};

/// The host timeout of simulated ranks.
pub const HOST_TIMEOUT: Duration = Duration::from_secs(2);

/// Nothing passes between one rank and the others.
#[derive(Clone, Copy, Debug)]
pub(super) struct Outage {
    rank: usize,
    /// A firewall answers with resets. Otherwise packets just vanish.
    pub refuses: bool,
    /// It spares the ranks' second addresses.
    spares_detour: bool,
    until: Option<Instant>,
}

impl Internet {
    /// Breaks a connection. The caller hears of it, and the other end perhaps only when it next writes.
    pub fn reset(&mut self) -> bool {
        let caller = self.random.below(self.sockets.len()) & !1;
        if self.sockets.get(caller).is_none_or(|socket| socket.closed) {
            return false;
        }
        self.deliver_reset(caller, ErrorKind::ConnectionReset);
        self.sockets[caller + 1].cut = true;
        if self.random.one_in(3) {
            self.deliver_reset(caller + 1, ErrorKind::ConnectionReset);
        }
        true
    }

    /// Flips a bit of some byte that is on its way. Returns whether there was one.
    pub fn damage(&mut self) -> bool {
        let at = self.random.below(self.sockets.len());
        let Some(Socket { unsent, .. }) = self.sockets.get_mut(at).filter(|it| !it.unsent.is_empty()) else {
            return false;
        };
        let at = self.random.below(unsent.len());
        unsent[at] ^= 1 << self.random.below(8);
        true
    }

    /// Cuts a rank off for good. With `spares_detour`, the ranks' second addresses still work.
    pub fn cut_off(&mut self, spares_detour: bool) {
        let (rank, refuses) = (self.random.below(self.hosts.len()), self.random.one_in(2));
        self.outage = Some(Outage { rank, refuses, spares_detour, until: None });
    }

    /// Does one thing that ranks mend if they retransmit and sum. Returns whether there was anything to do it to.
    pub fn misbehave(&mut self, now: Instant) -> bool {
        match self.random.below(8) {
            0..=2 => self.reset(),
            // Two in a row could rightly outlast the timeout.
            3 if !std::mem::replace(&mut self.has_had_outage, true) => {
                let spares_detour = self.random.one_in(2);
                self.cut_off(spares_detour);
                let outage = self.outage.as_mut().unwrap();
                outage.until =
                    (!spares_detour).then(|| now + HOST_TIMEOUT * self.random.below(60) as u32 / 100);
                true
            }
            _ => self.damage(),
        }
    }

    /// The outage that hits a socket.
    pub(super) fn outage_at(&self, at: usize) -> Option<Outage> {
        let ends = [&self.sockets[at], &self.sockets[at ^ 1]];
        let hits = |it: &Outage| {
            ends.iter().any(|end| end.rank == it.rank) && !(it.spares_detour && ends[0].is_detour)
        };
        self.outage.filter(hits)
    }

    /// Ends an outage whose time is over.
    pub fn heal(&mut self, now: Instant) {
        self.outage.take_if(|outage| outage.until.is_some_and(|until| until <= now));
    }

    /// Whether some rank has a socket that carries nothing, and can learn so only as time passes.
    pub fn needs_time(&self) -> bool {
        let is_dead =
            |at: usize| self.sockets[at].cut || self.sockets[at ^ 1].cut || self.outage_at(at).is_some();
        // A listener does not check the sockets that still owe their greeting, whose tokens are the highest.
        let is_held =
            |socket: &Socket| socket.token.is_some_and(|token| token < self.sockets.len()) && !socket.reset;
        (0..self.sockets.len()).any(|at| is_held(&self.sockets[at]) && is_dead(at))
    }
}
