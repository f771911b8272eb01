//! The thread that sends the last frames of a burst, which a transport has held back, if the program makes no call.
//!
//! It starts with the first burst that needs it, and sleeps between bursts.

use std::sync::OnceLock;
use std::thread::{self, Thread};
use std::time::Duration;

use rmpi_transport::ofi::{self, TimerNeed};

use crate::base::lock;
use crate::base::threads::without_signals;

/// The longest that a frame is held. Less would interrupt a burst more often.
const HOLD: Duration = Duration::from_micros(200);
/// The longest between two looks at packets that a slow receiver holds up.
const LONGEST_PAUSE: Duration = Duration::from_millis(20);

/// See [`ofi::FlushTimer`]. The caller holds a lane.
pub(super) fn start() -> bool {
    static THREAD: OnceLock<Option<Thread>> = OnceLock::new();
    let thread = THREAD.get_or_init(|| {
        // The new thread sees the locks that this one has taken before.
        lock::engage_for_progress_thread();
        // Like libfabric's own threads, it can end no wait unless something is in transit.
        without_signals(ofi::THREAD_NAME, |builder| builder.spawn(run)).ok().map(|it| it.thread().clone())
    });
    thread.as_ref().inspect(|thread| thread.unpark()).is_some()
}

fn run() {
    let mut pause = HOLD;
    loop {
        thread::park_timeout(pause);
        let needs = super::get().lanes.iter().map(|lane| lane.lock().transport().flush_for_timer());
        pause = match needs.max() {
            Some(TimerNeed::Holding) => HOLD,
            Some(TimerNeed::Draining) => (2 * pause).min(LONGEST_PAUSE),
            Some(TimerNeed::None) | None => {
                thread::park();
                HOLD
            }
        };
    }
}
