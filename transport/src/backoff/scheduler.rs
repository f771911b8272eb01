//! What the waiting policy asks of the kernel's scheduler. Tests put other machines in its place.

use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::time::ClockId;

/// That of `CONFIG_HZ=1000`.
const SHORTEST_TICK: Duration = Duration::from_millis(1);

/// The scheduler, as one thread sees it.
pub trait Scheduler {
    /// Offers the core to other threads. Returns how long that took.
    fn yield_now(&self) -> Duration;

    /// How often another thread has taken this one's core. Time that a hypervisor steals, and a system call that is
    /// merely slow, do not count.
    fn switches(&self) -> i64;

    /// The time between the timer interrupts at which a thread that computes can lose its core.
    fn tick(&self) -> Duration;
}

/// The real scheduler.
pub struct Linux {
    tick: Duration,
}

impl Default for Linux {
    fn default() -> Linux {
        // The coarse clock advances once in each tick. A sandbox may claim a tick that no kernel can be built with.
        let tick = Duration::from(ClockId::CLOCK_MONOTONIC_COARSE.res().expect("Linux has this clock"));
        Linux { tick: tick.max(SHORTEST_TICK) }
    }
}

impl Scheduler for Linux {
    fn yield_now(&self) -> Duration {
        let before = Instant::now();
        std::thread::yield_now();
        before.elapsed()
    }

    fn switches(&self) -> i64 {
        // A yield that runs another thread counts as involuntary, since the caller stays runnable.
        getrusage(UsageWho::RUSAGE_THREAD).map_or(0, |it| it.involuntary_context_switches())
    }

    fn tick(&self) -> Duration {
        self.tick
    }
}
