//! The clock, and what the launcher knows of a simulated job.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rmpi_transport::Fault;

use crate::peer_failure::{Relation, Verdict};
use crate::{Environment, Failure};

pub struct JobState {
    pub now: Instant,
    /// Which ranks have entered `MPI_Finalize`.
    pub finalizing: Vec<bool>,
    /// Why a rank has ended the job. A real one would have run no further.
    pub aborted: Option<Failure>,
    /// A connection has been lost, so the launcher ends the job unless all ranks finalise.
    pub loss_reported: bool,
}

#[derive(Clone)]
pub struct Job(Arc<Mutex<JobState>>);

impl Job {
    pub fn new(ranks: usize) -> Job {
        let state = JobState {
            now: Instant::now(),
            finalizing: vec![false; ranks],
            aborted: None,
            loss_reported: false,
        };
        Job(Arc::new(Mutex::new(state)))
    }

    pub fn lock(&self) -> MutexGuard<'_, JobState> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The time. Looking at it takes some, so what a rank times is never instant.
    pub fn now(&self) -> Instant {
        let mut job = self.lock();
        job.now += Duration::from_micros(10);
        job.now
    }

    pub fn is_aborted(&self) -> bool {
        self.lock().aborted.is_some()
    }
}

/// One rank's [`Environment`].
pub struct Process {
    pub job: Job,
    pub me: usize,
}

impl Environment for Process {
    fn now(&self) -> Instant {
        self.job.now()
    }

    fn report(&mut self, failure: Failure) {
        trace!("rank {} reports {failure:?}", self.me);
        let mut job = self.job.lock();
        let verdict = match failure {
            Failure::Transport(Fault::Lost { .. } | Fault::Connect { .. } | Fault::Unreachable { .. }) => {
                Relation { same_job: true, connected: false, finalizing: job.finalizing[self.me] }.verdict()
            }
            _ => Verdict::Fatal,
        };
        match verdict {
            Verdict::Fatal => drop(job.aborted.get_or_insert(failure)),
            Verdict::FatalUnlessAllFinalize => job.loss_reported = true,
            Verdict::Harmless => {}
        }
    }
}
