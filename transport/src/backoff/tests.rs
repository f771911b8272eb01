//! Runs the waiting policy on simulated machines, and the real scheduler on a core that two threads share.

use std::cell::Cell;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use nix::sched::{CpuSet, sched_getcpu, sched_setaffinity};
use nix::unistd::Pid;

use super::*;

/// Who else has the core during a yield.
#[derive(Clone, Copy, Debug, Default)]
enum Neighbour {
    #[default]
    Nobody,
    /// Another waiter, which yields straight back.
    Waiter,
    /// A thread that computes until its time slice ends.
    Computation,
    /// The hypervisor, of which the kernel knows nothing.
    Thief,
}

#[derive(Debug, Default)]
struct Machine {
    system_call: Duration,
    tick: Duration,
    neighbour: Cell<Neighbour>,
    switches: Cell<i64>,
    yields: Cell<u32>,
}

impl Scheduler for Machine {
    fn yield_now(&self) -> Duration {
        let (away, switched) = match self.neighbour.get() {
            Neighbour::Nobody => (Duration::ZERO, false),
            Neighbour::Waiter => (self.system_call, true),
            Neighbour::Computation => (self.tick, true),
            Neighbour::Thief => (3 * self.tick, false),
        };
        self.yields.set(self.yields.get() + 1);
        self.switches.set(self.switches.get() + i64::from(switched));
        self.system_call + away
    }

    fn switches(&self) -> i64 {
        self.switches.get()
    }

    fn tick(&self) -> Duration {
        self.tick
    }
}

/// A process on each mix of system calls from very fast to very slow, and of the kernel's usual ticks.
fn processes() -> impl Iterator<Item = CoreContention<Machine>> {
    let machine = |nanos, millis| Machine {
        system_call: Duration::from_nanos(nanos),
        tick: Duration::from_millis(millis),
        ..Machine::default()
    };
    let machines =
        [40, 400, 1600, 30_000].into_iter().flat_map(move |call| [1, 4, 10].map(|ms| machine(call, ms)));
    machines.map(|scheduler| CoreContention { scheduler, ..CoreContention::default() })
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Waited {
    Spinning,
    Yielding,
    Sleeping,
}

/// How a wait ends whose message comes after `polls` idle polls.
fn wait(process: &CoreContention<Machine>, polls: u32) -> Waited {
    let (mut backoff, before) = (Backoff::default(), process.scheduler.yields.get());
    match (0..polls).all(|_| backoff.snooze(process, false)) {
        false => Waited::Sleeping,
        true if process.scheduler.yields.get() > before => Waited::Yielding,
        true => Waited::Spinning,
    }
}

const SHORT: u32 = 3;
const LONG: u32 = SPINS + 3;

#[test]
fn a_slow_system_call_is_not_taken_for_a_shared_core() {
    for process in processes() {
        for _ in 0..20 {
            assert_eq!(
                [LONG, SHORT].map(|polls| wait(&process, polls)),
                [Waited::Yielding, Waited::Spinning]
            );
        }
        assert_eq!(
            [u32::MAX, SHORT].map(|polls| wait(&process, polls)),
            [Waited::Sleeping, Waited::Spinning]
        );
    }
}

#[test]
fn a_fast_switch_is_not_taken_for_an_idle_core() {
    for process in processes() {
        process.scheduler.neighbour.set(Neighbour::Waiter);
        wait(&process, LONG);
        assert!((0..100).all(|_| wait(&process, SHORT) == Waited::Yielding), "{:?}", process.scheduler);
    }
}

#[test]
fn stolen_time_changes_no_later_wait() {
    for process in processes() {
        process.scheduler.neighbour.set(Neighbour::Thief);
        (0..20).for_each(|_| _ = wait(&process, LONG));
        process.scheduler.neighbour.set(Neighbour::Nobody);
        assert_eq!([SHORT, LONG].map(|polls| wait(&process, polls)), [Waited::Spinning, Waited::Yielding]);
    }
}

#[test]
fn beside_a_computation_few_waits_lose_a_time_slice() {
    for process in processes() {
        process.scheduler.neighbour.set(Neighbour::Computation);
        wait(&process, LONG);
        assert!((0..20_000).all(|_| wait(&process, SHORT) == Waited::Sleeping));
        assert!(process.scheduler.yields.get() < 20, "{:?}", process.scheduler);
    }
}

#[test]
fn a_core_that_is_given_back_is_spun_on_again() {
    let neighbours = [Neighbour::Waiter, Neighbour::Computation, Neighbour::Thief];
    for process in processes() {
        for (neighbour, waits) in neighbours.into_iter().flat_map(|it| [1, 10, 3000].map(|waits| (it, waits)))
        {
            process.scheduler.neighbour.set(neighbour);
            (0..waits).for_each(|nth| _ = wait(&process, if nth == 0 { LONG } else { SHORT }));
            process.scheduler.neighbour.set(Neighbour::Nobody);
            let healed = (0..=LONGEST_BAN + ALONE_AFTER).any(|_| wait(&process, SHORT) == Waited::Spinning);
            assert!(healed, "after {waits} waits beside {neighbour:?} on {:?}", process.scheduler);
            assert_eq!(
                [LONG, SHORT].map(|polls| wait(&process, polls)),
                [Waited::Yielding, Waited::Spinning]
            );
        }
    }
}

#[test]
fn a_program_that_only_tests_finds_out_both_ways() {
    for process in processes() {
        for (neighbour, contended) in [(Neighbour::Computation, true), (Neighbour::Nobody, false)] {
            process.scheduler.neighbour.set(neighbour);
            (0..SPINS).for_each(|_| _ = process.share_core());
            assert_eq!(process.is_contended(), contended);
        }
    }
}

#[test]
fn a_thread_that_runs_briefly_between_yields_does_not_make_the_core_shared() {
    for process in processes() {
        process.scheduler.neighbour.set(Neighbour::Waiter);
        wait(&process, LONG);
        process.scheduler.neighbour.set(Neighbour::Nobody);
        let preempt = || process.scheduler.switches.update(|switches| switches + 1);
        for _ in 0..ALONE_AFTER {
            preempt();
            process.share_core();
        }
        assert!(!process.is_contended());
        preempt();
        assert_eq!([LONG, SHORT].map(|polls| wait(&process, polls)), [Waited::Yielding, Waited::Spinning]);
    }
}

#[test]
fn the_kernel_reports_a_thread_that_shares_the_core() {
    let mut core = CpuSet::new();
    core.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(Pid::from_raw(0), &core).unwrap();
    let (process, done) = (CoreContention::new(false), AtomicBool::new(false));
    let deadline = Instant::now() + Duration::from_secs(60);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !done.load(Relaxed) {
                std::hint::spin_loop()
            }
        });
        while !process.is_contended() && Instant::now() < deadline {
            process.share_core();
        }
        done.store(true, Relaxed);
    });
    assert!(process.is_contended());
}
