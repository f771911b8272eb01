//! The thread that polls the lanes while the program makes no call, if some connection retransmits or encrypts.
//!
//! Such a connection needs both ends: for its handshake, and to send again what a completed send has lost.

use std::io;
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use crate::base::lock;
use crate::base::threads::without_signals;
use crate::runtime::stall_watch::{self, ExternalWakeup};

/// Its pauses, just after it has found work and at the longest. Shorter ones would disturb a computation more.
const PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(100));

/// Starts the thread, unless it runs. The caller is the one thread in MPI, or locks are engaged, and it holds no lock.
pub(crate) fn start() -> io::Result<()> {
    static IS_RUNNING: Mutex<bool> = Mutex::new(false);
    let mut is_running = lock::hold(&IS_RUNNING);
    if !*is_running {
        lock::engage_for_progress_thread();
        without_signals("rmpi-links", |builder| builder.spawn(run))?;
        stall_watch::ignore_thread();
        *is_running = true;
    }
    Ok(())
}

fn run() {
    let lanes = &super::get().lanes;
    let (mut pause, mut polls) = (PAUSES.1, vec![0; lanes.len()]);
    loop {
        thread::sleep(pause);
        let mut happened = false;
        // A thread that sleeps in a wait wakes for every event.
        for (lane, polls) in lanes.iter().zip(&mut polls).filter(|_| !stall_watch::has_waiters()) {
            if let Some(mut lane) = lane.try_lock()
                && std::mem::replace(polls, lane.polls()) == *polls
            {
                happened |= lane.poll(true);
            }
        }
        if happened {
            // A wait that has just begun must not take this process for one in which nothing moves.
            drop(ExternalWakeup::default());
        }
        pause = if happened { PAUSES.0 } else { (2 * pause).min(PAUSES.1) };
    }
}
