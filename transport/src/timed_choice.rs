//! Chooses between two ways to copy, by timing them now and then on the job's own data.
//!
//! A *trial* times two copies in a row, one each way, and casts a vote. So no time is ever compared with a constant or
//! with one from long ago, an interrupt spoils one vote at most, and a choice that has gone stale is outvoted.

use std::sync::atomic::{Ordering::SeqCst, fence};
use std::time::Instant;

/// Copies between trials. Both are primes, so that trials do not keep to one place in a program's loop.
const SELDOM: u8 = 127;
const SOON: u8 = 7;
/// The lead that a way can have. More outlasts more noise, and follows a change later.
const MOST_VOTES: i8 = 3;

/// Which of the two ways has been the faster.
#[derive(Clone, Copy, Debug)]
pub(crate) struct TimedChoice {
    /// Copies until the end of the next trial, which takes the last two.
    countdown: u8,
    /// Above zero, the second way is used.
    votes: i8,
    /// The way that goes first in the next trial.
    opener: bool,
    /// The cost of that copy.
    opening_cost: f32,
}

impl TimedChoice {
    pub const fn new() -> TimedChoice {
        TimedChoice { countdown: SOON, votes: 0, opener: false, opening_cost: 0.0 }
    }

    /// Calls `copy`, which moves `len` bytes, with `true` for the second way. That way is preferred only while it
    /// is more than `handicap` times as fast.
    #[inline(always)]
    pub fn run<T>(&mut self, len: usize, handicap: f32, copy: impl FnOnce(bool) -> T) -> T {
        let (way, timed) = self.next();
        let began = timed.then(Instant::now);
        let result = copy(way);
        if let Some(began) = began {
            // A copy is not over until its stores have left the core.
            fence(SeqCst);
            let cost = began.elapsed().as_secs_f32() / len as f32;
            self.record(if way { cost * handicap } else { cost });
        }
        result
    }

    /// The way of the next copy, and whether its cost must be recorded.
    #[inline(always)]
    fn next(&mut self) -> (bool, bool) {
        self.countdown -= 1;
        match self.countdown {
            0 => (!self.opener, true),
            1 => (self.opener, true),
            _ => (self.votes > 0, false),
        }
    }

    fn record(&mut self, cost: f32) {
        if self.countdown > 0 {
            self.opening_cost = cost;
            return;
        }
        let winner = if self.opening_cost < cost { self.opener } else { !self.opener };
        let is_clear = self.opening_cost.max(cost) > 1.5 * self.opening_cost.min(cost);
        let is_upset = is_clear && winner != (self.votes > 0);
        self.votes = (self.votes + if winner { 1 } else { -1 }).clamp(-MOST_VOTES, MOST_VOTES);
        (self.countdown, self.opener) = (if is_upset { SOON } else { SELDOM }, !self.opener);
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    /// How many of `copies` take the second way, if `cost` gives the time of the nth copy in a way.
    fn second_way(choice: &mut TimedChoice, copies: usize, cost: impl Fn(usize, bool) -> f32) -> usize {
        let copy = |&nth: &usize| {
            let (way, timed) = choice.next();
            if timed {
                choice.record(cost(nth, way));
            }
            way
        };
        (0..copies).filter(copy).count()
    }

    #[test]
    fn it_follows_the_faster_way_on_fast_and_slow_machines() {
        for scale in [1e-3, 1.0, 1e6] {
            let mut choice = TimedChoice::new();
            for (second, ratio) in [(true, 5.0), (false, 2.0), (true, 1.1), (false, 1.1)] {
                let cost = |_, way| if way == second { scale } else { scale * ratio };
                second_way(&mut choice, if ratio < 1.5 { 600 } else { 160 }, cost);
                let taken = second_way(&mut choice, 1000, cost);
                assert!(if second { taken > 985 } else { taken < 15 }, "{taken} at a ratio of {ratio}");
            }
        }
    }

    #[test]
    fn an_interrupt_does_not_change_the_choice() {
        let mut choice = TimedChoice::new();
        let usual = |way| if way { 2.0 } else { 1.0 };
        second_way(&mut choice, 1000, |_, way| usual(way));
        let interrupted = |nth, way: bool| if !way && nth % 5 == 0 { 1e5 } else { usual(way) };
        assert!(second_way(&mut choice, 10_000, interrupted) < 150);
    }
}
